"""Represents one running `codex app-server`, and routes its messages to the loaded threads."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from ...types.agent import Setup, ToolResult, Usage
from ...utils.errors import LastwordError
from ...utils.text import one_line_error
from ..process import ProcessExited, RpcError
from . import assistant, auth, history, launch, methods, schema, thread_params, translate
from .release_hook import ReleaseHook
from .rpc import CodexRpc
from .sandbox import CodexSandbox
from .schema import Json
from .spare import SpareSlot
from .thread_params import ThreadParams

RESPONSE_TIMEOUT_S = 10.0  # for requests that Codex normally answers at once
_TURNS_KEPT = 64


class KilledAtStart(LastwordError):
    """Codex was killed as it started. Unlike an exit, that does not mean a wrong setup."""


@dataclass(eq=False)
class CodexThread:
    """The state of a thread that Codex has loaded, for a conversation or a sub-agent."""

    id: str
    on_message: Callable[["CodexThread", methods.Message], None]
    params: ThreadParams
    model: str = ""
    effort: str | None = None
    active: str | None = None  # The id of the turn under way.
    roots: dict[str, str] = field(default_factory=dict)  # The top-level turn of each recent turn.
    # The fingerprints of recent inputs in the history, by id.
    inputs: dict[int, str] = field(default_factory=dict)
    texts_without_id: list[str] = field(default_factory=list)  # Until a run has matched them.
    seed: str = ""  # Text to put before the first message, until the history holds it.
    plain: bool = False  # Its tools have no namespaces.
    examples: tuple[str, ...] = ()  # The ids of the example items that its history holds.
    inherited: bool = False  # It began with a copy of another thread's history.
    file: Path = Path()
    title: str = ""
    # Receives the end of a turn that has no run, such as a compaction.
    next_ending: asyncio.Future[schema.Turn] | None = None
    tokens: int = 0  # The total that Codex last reported.
    tokens_before_compaction: int = 0
    is_sub_agent: bool = False
    scripts_link: Path | None = None  # A former spare has this on its PATH, for `params.scripts`.

    def update_from(self, opened: schema.ThreadStartResponse) -> None:
        self.model, self.effort = opened["model"], opened["reasoningEffort"]
        self.file = Path(opened["thread"]["path"])
        self.title = opened["thread"]["name"] or ""

    def started(self, turn: schema.Turn) -> None:
        self.active = turn["id"]
        self.roots[turn["id"]] = turn.get("rootTurnId") or turn["id"]
        if len(self.roots) > _TURNS_KEPT:
            del self.roots[next(iter(self.roots))]

    def ends_with(self, turn: str | None) -> bool:
        """Return whether this turn's completion ends the thread's active turn.

        A review starts under the reviewer's turn id, and completes under that of its top-level
        turn.
        """
        return self.active is not None and turn in (self.active, self.roots[self.active])

    def ended(self, turn: schema.Turn) -> None:
        self.active = None
        if self.next_ending and not self.next_ending.done():
            self.next_ending.set_result(turn)

    def new_usage(self, update: methods.TokensUsed) -> Usage | None:
        """Return the usage in an update, or None for a repeat, as after a resume or compaction."""
        total, last = update.params["tokenUsage"]["total"], update.params["tokenUsage"]["last"]
        previous, self.tokens = self.tokens, total["inputTokens"] + total["outputTokens"]
        if update.turn not in self.roots or self.tokens <= previous:
            return None
        return history.clamped_usage(
            last["inputTokens"], last["cachedInputTokens"], last["outputTokens"]
        )


def _find(models: list[schema.Model], name: str | None) -> schema.Model | None:
    """Return the model of that name, or without a name the default one."""
    return next((m for m in models if (m["id"] == name if name else m["isDefault"])), None)


class AppServer:
    """One Codex process, with its config, its model list and its loaded threads."""

    def __init__(
        self, rpc: CodexRpc, sandbox: CodexSandbox, foreign_result: Callable[[], str]
    ) -> None:
        self.rpc = rpc
        self.threads: dict[str, CodexThread] = {}
        self.spare = SpareSlot(rpc, sandbox.codex_home)
        self.config: Json = {}  # This holds credentials, so never log it.
        self.hook_trust: Json = {}  # Empty if Codex is set up to run no hook of ours.
        self.relay_config: Json = {}  # The thread config that routes requests through the relay.
        self._login = auth.read_login_stamp(sandbox.codex_home)
        self.reading = asyncio.create_task(rpc.read(self._on_message))
        self.codex_home = sandbox.codex_home
        self._sandbox = sandbox
        self._foreign_result = foreign_result
        self._models: list[schema.Model] = []
        self._listing: asyncio.Task[Json] | None = None

    @classmethod
    @asynccontextmanager
    async def start(
        cls,
        sandbox: CodexSandbox,
        hook: ReleaseHook | None = None,
        foreign_result: Callable[[], str] = str,
    ) -> AsyncIterator[Self]:
        """Start and initialize Codex, and stop it when the block ends. Raises `LastwordError`.

        `foreign_result` returns the text with which to refuse a tool call that belongs to no run.
        """
        env, more = sandbox.prepare(), hook.overrides() if hook else []
        if not sandbox.options.connectors:
            more += (f"{feature}=false" for feature in launch.NO_CONNECTORS)
        if sandbox.policy.assistant:
            more += assistant.PROCESS_OVERRIDES
        try:
            rpc = await CodexRpc.spawn(launch.command(*more), env)
        except OSError as error:
            raise LastwordError(f"Codex cannot be started: {error}.") from None
        server = cls(rpc, sandbox, foreign_result)
        try:
            await server._initialize(hook)
            yield server
        finally:
            server.spare.clear()
            await rpc.close()
            server.reading.cancel()
            # Its background commands have ended too. The snapshots may be old by now, so a
            # full repair could undo what the user has done since.
            for thread in server.threads.values():
                for repository in thread.params.access.guarded:
                    repository.remove_commondir_file()

    async def _initialize(self, hook: ReleaseHook | None) -> None:
        try:
            await self.rpc.call("initialize", launch.HELLO)
            self.rpc.write({"method": "initialized"})
            self.config = (await self.rpc.call(methods.CONFIG_READ, {}))["config"]
            self._sandbox.learn_secrets(self.config)
            if hook:
                self.hook_trust = hook.trusted_hashes(
                    await self.rpc.call(methods.HOOKS_LIST, {"cwds": ["/"]})
                )
        except (ProcessExited, RpcError) as error:
            await self.rpc.close()
            if isinstance(error, ProcessExited) and self.rpc.killed:
                raise KilledAtStart("Codex was killed as it started. Is memory short?") from None
            cause = str(error) or self.rpc.stderr_tail.rpartition("Error:")[2] or "it exited"
            raise LastwordError(
                f"Codex did not start: {one_line_error(cause)}\n"
                f"Check its config, {self._sandbox.codex_home / 'config.toml'}."
            ) from None

    @property
    def has_old_login(self) -> bool:
        """Whether `lastword login` has run since this process started."""
        return auth.read_login_stamp(self.codex_home) not in (None, self._login)

    @property
    def idle(self) -> bool:
        return self.rpc.idle and not any(thread.active for thread in self.threads.values())

    @property
    def wants_spare(self) -> bool:
        """Whether to open a spare thread now. It must not start a program or load a project."""
        options = self._sandbox.options
        has_servers = options.mcp_servers and self.config.get("mcp_servers")
        loads_more = has_servers or options.connectors or options.trust_projects
        is_harmless = self._sandbox.policy.assistant or not loads_more
        return is_harmless and self.spare.empty and self.idle and not self.rpc.gone

    async def thread_params(self, setup: Setup, loaded: CodexThread | None) -> ThreadParams:
        """Return the parameters with which to load a thread for this setup.

        Raises `RpcError`, as Codex itself does for a thread that it cannot open.
        """
        previous = loaded.params if loaded and loaded.params.workspace == setup.workspace else None
        try:
            if setup.assistant:
                config = await self._assistant_config()
                return thread_params.for_assistant(self._sandbox, config, setup)
            params = await asyncio.to_thread(
                thread_params.build, self._sandbox, self.config, setup, previous
            )
        except LastwordError as error:
            raise RpcError(str(error)) from None
        # A plan keeps the tools for sub-agents if it safely can, so that the cached prompt holds.
        if setup.planning and loaded and self._has_sub_agent_that_writes(loaded):
            return replace(params, config=params.config | launch.NO_SUB_AGENTS)
        return params

    def _has_sub_agent_that_writes(self, parent: CodexThread) -> bool:
        """Return whether a sub-agent of this conversation is loaded with a sandbox for writing."""
        return any(
            thread.is_sub_agent and thread.on_message == parent.on_message
            for thread in self.threads.values()
            if not thread.params.planning
        )

    async def _assistant_config(self) -> Json:
        """Return an assistant's thread config. Turns that start together share one listing."""
        assistant.refuse_global_instructions(self.codex_home)
        if not self._listing or self._listing.done():
            self._listing = asyncio.create_task(assistant.thread_config(self.rpc, self.hook_trust))
        return await asyncio.shield(self._listing)

    async def models(self, *, fresh: bool = False) -> list[schema.Model]:
        """Return Codex's models, including the hidden ones.

        Until Codex has fetched the account's list, it gives a bundled one. Asking may make it wait
        for the provider, so the last answer is reused unless the caller needs a `fresh` one.
        """
        if fresh or not self._models:
            listing = await self.rpc.call(methods.MODEL_LIST, {"limit": 200, "includeHidden": True})
            self._models = listing["data"]
        return self._models

    async def skills(self, workspace: Path) -> list[schema.SkillMetadata]:
        """Return the enabled skills for a workspace.

        Codex reads skills outside the sandbox, so one that links to a hidden file is left out.
        """
        listing = await self.rpc.call(
            methods.SKILLS_LIST, {"cwds": [str(workspace)], "forceReload": True}
        )
        found = (
            skill for entry in listing["data"] for skill in entry["skills"] if skill["enabled"]
        )
        return [skill for skill in found if not self._sandbox.hides(Path(skill["path"]).resolve())]

    async def tool_form(self, model: str | None) -> str:
        """Return how to offer this model its tools: "namespaced", "plain" or "guided".

        The guided form is the plain one with examples (`guidance.py`). It suits a model that Codex
        does not list, which may be small, and whose server tends to drop or refuse namespaces.
        """
        if (choice := self._sandbox.options.tools) != "auto":
            return choice
        model = model or self.config.get("model")
        is_unlisted = model and all(listed["id"] != model for listed in await self.models())
        return "guided" if is_unlisted else "namespaced"

    async def choose(
        self, model: str | None, effort: str | None, current: str = ""
    ) -> tuple[str, str | None]:
        """Return the model and effort for a turn, with Codex's defaults filled in.

        Without them, a thread would keep its last choice. `current` is the thread's model. Only a
        fresh model list may move the thread to another default.
        """
        if not model:
            model = self.config.get("model")
            effort = self.config.get("model_reasoning_effort")
        if model and effort:
            return model, effort
        found = _find(await self.models(), model)
        if not model and current and found and found["id"] != current:
            found = _find(await self.models(fresh=True), None)
        if found:
            return found["id"], effort or found["defaultReasoningEffort"]
        return model or "", effort

    async def probe(self) -> None:
        """Check that Codex still answers. If it does not, it is killed and then replaced."""
        try:
            await self.rpc.call("thread/loaded/list", {"limit": 1}, RESPONSE_TIMEOUT_S)
        except (ProcessExited, RpcError):
            return

    def reject(self, message: methods.Message) -> None:
        """Refuse a request that belongs to no active run. A notification is ignored."""
        if isinstance(message, methods.ToolCall):
            self.rpc.answer(
                message, translate.tool_result(ToolResult(False, self._foreign_result()))
            )
        elif message.id is not None:
            self.rpc.refuse(message, "This is not part of the turn under way.")

    def _on_message(self, message: methods.Message) -> None:
        thread = self.threads.get(message.thread)
        if not thread and isinstance(message, methods.TurnStarted):
            thread = self._adopt(message)
        if thread:
            # These events come between commands.
            if isinstance(message, methods.HookStarted | methods.ItemCompleted):
                self._sandbox.repair(thread.params.access)
                if self._sandbox.moved_folder_problem():
                    self.rpc.kill("a hidden folder has been moved")
            thread.on_message(thread, message)
        else:
            self.reject(message)

    def _adopt(self, started: methods.TurnStarted) -> CodexThread | None:
        """Register a sub-agent's new thread under the conversation whose turn started it."""
        root, name = started.params["turn"].get("rootTurnId"), started.thread
        parent = next((thread for thread in self.threads.values() if root in thread.roots), None)
        if not parent:
            return None
        thread = CodexThread(name, parent.on_message, parent.params, is_sub_agent=True)
        return self.threads.setdefault(name, thread)
