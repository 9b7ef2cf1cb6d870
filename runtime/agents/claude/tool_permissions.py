"""Enforces the sandbox policy on each of Claude Code's built-in tools, just before it runs."""

import asyncio
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...prompting.templates import PromptTemplates
from ...types.agent import Setup, Tool, Toolset
from ...types.approval import Approval, Grant
from ...utils.errors import LastwordError
from ...workspace.effective_policy import EffectivePolicy, resolve_policy
from ...workspace.isolation.hosts import HostAccess
from ...workspace.policy import Policy
from ..process import Json, RpcError
from ..run_context import Line
from . import approvals, sandbox
from .process import ClaudeProcess
from .sandbox import ExtraAccess

NAMESPACE = "lastword_sandbox"

FILE_TOOLS = ("Read", "Write", "Edit")
_SCHEMA = {
    "type": "object",
    "properties": {
        "command": {"type": "string"},
        "read": {"type": "array", "items": {"type": "string"}},
        "write": {"type": "array", "items": {"type": "string"}},
        "network": {"type": "boolean"},
        "reason": {"type": "string"},
    },
    "required": ["command", "reason"],
}

_TIMESTAMP_STEP_NS = 20_000_000  # A second change within this time may get the same timestamp.


@dataclass(frozen=True, slots=True)
class PathWatch:
    """Detects a link that a command swaps in while a file tool is being authorized.

    File tools run outside the sandbox. Claude Code resolves a tool's path when it checks
    permissions, and refuses to open a path that resolves differently later. Our hook resolves the
    path before that. The two results are the same if no folder on the way has changed in between.
    """

    path: Path
    change_times: dict[Path, int]

    @classmethod
    async def begin(cls, path: Path, can_write: Callable[[Path], bool]) -> "PathWatch":
        """Start to watch the folders above a real path in which a command can write."""
        times = {folder: _change_time(folder) for folder in filter(can_write, path.parents)}
        if time.time_ns() - max(times.values(), default=0) < _TIMESTAMP_STEP_NS:
            await asyncio.sleep(_TIMESTAMP_STEP_NS / 1e9)
        return cls(path, times)

    def is_unchanged(self) -> bool:
        is_real = os.path.realpath(self.path) == str(self.path)
        return is_real and all(_change_time(p) == then for p, then in self.change_times.items())


def _change_time(folder: Path) -> int:
    try:
        return folder.lstat().st_ctime_ns
    except OSError:
        return 0


class ToolDenied(Exception):
    """A tool call is not allowed. The model is given the message."""


def toolset(templates: PromptTemplates) -> Toolset:
    """Return the toolset with `request_access`, by which the model asks for a wider sandbox."""
    return Toolset(NAMESPACE, "", (Tool("request_access", templates("claude.access"), _SCHEMA),))


class ToolGuard:
    """Authorizes the tool calls of one process, and sets its sandbox for each command.

    `start_settings` are the settings with which the process was started.
    """

    def __init__(
        self,
        process: ClaudeProcess,
        policy: Policy,
        start_settings: Json,
        workspace: Path,
        hosts: HostAccess,
        templates: PromptTemplates,
    ) -> None:
        self._hosts = hosts
        self._process = process
        self._policy = policy
        self._start_settings = start_settings
        self._workspace = workspace
        self._templates = templates
        self._grants: tuple[Grant, ...] = ()
        self._last_policy: EffectivePolicy | None = None
        # The access or the denial that `request_access` gave, by command.
        self._permits: dict[str, ExtraAccess | ToolDenied] = {}
        self._watches: dict[str, PathWatch] = {}  # By the id of a file tool's call.
        self._applied: Json | None = None
        # The settings to restore after a command with a wider sandbox.
        self._default_settings: Json | None = None
        self._running: set[str] = set()
        self._none_running = asyncio.Event()
        self._sandbox_lock = asyncio.Lock()

    def begin(self, setup: Setup) -> None:
        """Take a new run's grants, and forget what earlier runs were permitted."""
        self._grants, self._permits, self._watches = setup.grants, {}, {}

    async def apply_default_early(self) -> None:
        """Give a new process its default sandbox before its first request.

        Claude Code adds its whole description of the sandbox to the history after each change. If
        the first command made this change, the model would be sent that long text twice.
        """
        if self._last_policy or self._policy.assistant or self._policy.mode == "off":
            return
        with suppress(LastwordError, RpcError):  # The first command meets the error and reports it.
            default = await self._settings(ExtraAccess())
            await self._process.call("apply_flag_settings", settings=default)
            self._applied = default

    async def hosts_answered(self) -> None:
        await self._hosts.wait_for_answers()

    async def authorize(self, id: str, tool: str, tool_input: Json, line: Line) -> Json:
        """Check a tool call, asking a person if necessary, and return the input to run it with.

        Raises `ToolDenied` or `LastwordError`.
        """
        if self._policy.assistant:  # The model was offered no such tool.
            raise ToolDenied(self._templates("results.unknown_tool"))
        if tool == "Agent":
            # A worktree of its own would be made outside the sandbox, and the result of a
            # sub-agent that outlived the turn would reach nobody.
            return {k: v for k, v in tool_input.items() if k != "isolation"} | {
                "run_in_background": False
            }
        if self._policy.mode == "off":
            return tool_input
        if tool == "Bash":
            await self._apply_sandbox(id, tool_input["command"])
        elif tool in FILE_TOOLS:
            path = self._resolve(tool_input["file_path"])
            if sandbox.is_out_of_reach(self._policy, path):
                raise ToolDenied(self._templates("claude.hidden", path=path))
            access = await self._access()
            if tool == "Read":
                if not access.reading.allows(path):
                    await self._approve(approvals.for_file_read(path, self._policy), line)
            elif not sandbox.may_write(self._workspace, access, path):
                await self._approve(approvals.for_file_change(path, tool_input), line)
            self._watches[id] = await PathWatch.begin(path, self._policy.can_write)
            return tool_input | {"file_path": str(path)}
        return tool_input

    def confirm(self, id: str) -> None:
        """Raise `ToolDenied` if an authorized file tool's path may now lead somewhere else."""
        if (watch := self._watches.pop(id, None)) and not watch.is_unchanged():
            raise ToolDenied(self._templates("claude.path_changed"))

    def finished(self, id: str | None = None) -> None:
        """Repair `.git` and restore the default sandbox after one command, or with None all."""
        if not (self._running and (id is None or id in self._running)):
            return
        self._running = self._running - {id} if id else set()
        if self._last_policy:
            self._last_policy.repair_repositories()
        if not self._running:
            self._none_running.set()
            # Background commands share the wider network, so close it now.
            if self._default_settings:
                self._process.call_nowait("apply_flag_settings", settings=self._default_settings)
                self._applied = self._default_settings = None

    async def request_access(self, arguments: Any, line: Line) -> str:
        """Carry out the model's `request_access` call, and return the text of its result.

        Raises `ToolDenied` or `LastwordError`.
        """
        match {"read": [], "write": [], "network": False} | arguments:
            case {
                "command": str(command),
                "reason": str(reason),
                "read": [*to_read],
                "write": [*to_write],
                "network": bool(network),
            } if all(isinstance(name, str) for name in (*to_read, *to_write)):
                pass
            case _:
                raise ToolDenied(self._templates("claude.invalid"))
        if self._policy.mode == "off":
            return self._templates("claude.allowed")
        policy = self._policy
        read = [*map(self._resolve, to_read)]
        write = [*map(self._resolve, to_write)]
        for path in filter(policy.hides, (*read, *write)):
            raise ToolDenied(self._templates("claude.hidden", path=path))
        access = await self._access()
        denied = sandbox.denied(policy, self._workspace, access)
        extra = approvals.extra_access(read, write, network and not policy.network, access, denied)
        if extra != ExtraAccess():
            self._permits[command] = ToolDenied(self._templates("claude.denied"))
            hosts = approvals.named_hosts(
                command, extra, policy, access.repository_containing(self._workspace)
            )
            approval = approvals.for_command(
                command, reason, extra, policy, self._workspace, access
            )
            try:
                await self._approve(approval, line)
            except ToolDenied as refusal:
                self._permits[command] = refusal
                raise
            self._permits[command] = extra
            self._hosts.allow(hosts)
        return self._templates("claude.allowed")

    async def _apply_sandbox(self, id: str, command: str) -> None:
        """Give the process the sandbox that this command was permitted.

        A process has one sandbox at a time, so commands with different access run one after
        another.
        """
        if isinstance(extra := self._permits.pop(command, ExtraAccess()), ToolDenied):
            raise extra
        self._policy.prepare()
        async with self._sandbox_lock:
            default = await self._settings(ExtraAccess())
            wanted = default if extra == ExtraAccess() else await self._settings(extra)
            if wanted != self._applied:
                while self._running:
                    self._none_running.clear()
                    await self._none_running.wait()
                self._applied, self._default_settings = None, None if wanted == default else default
                # This gets the sandbox restored even if the turn ends right now.
                self._running.add(id)
                await self._process.call("apply_flag_settings", settings=wanted)
                self._applied = wanted
            self._running.add(id)

    async def _settings(self, extra: ExtraAccess) -> Json:
        access = await self._access(extra.grants)
        return sandbox.for_command(
            self._start_settings, self._policy, self._workspace, access, extra
        )

    async def _approve(self, approval: Approval, line: Line) -> None:
        reply = await line.request_approval(approval)
        if not reply.ok:
            raise ToolDenied(reply.text or self._templates("claude.denied"))
        if reply.granted:
            self._grants += (approval.grant,)

    async def _access(self, more: Sequence[Grant] = ()) -> EffectivePolicy:
        grants = (*self._grants, *more)
        self._last_policy = await asyncio.to_thread(
            resolve_policy, self._policy, self._workspace, grants, self._last_policy
        )
        return self._last_policy

    def _resolve(self, name: str) -> Path:
        try:
            path = os.path.realpath(self._workspace / Path(name.strip()).expanduser())
        except (ValueError, RuntimeError):
            raise ToolDenied(self._templates("claude.hidden", path=name)) from None
        if path != path.strip():  # Claude Code would trim the name, and so open another file.
            raise ToolDenied(self._templates("claude.hidden", path=name))
        return Path(path)
