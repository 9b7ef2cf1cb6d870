"""Runs one Claude Code process for one thread, and routes its output to the current run.

Claude Code also starts turns by itself, as when a background command ends. Those are blocked.
"""

import asyncio
import glob
import logging
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ...prompting.templates import PromptTemplates
from ...types.agent import BackgroundUsage, Setup, StepOutput, Toolset
from ...types.agent_base import Reports
from ...utils.clock import Clock
from ...utils.errors import LastwordError
from ...utils.tasks import Tasks
from ...utils.text import one_line_error
from ...workspace.isolation.hosts import HostAccess
from ...workspace.isolation.network import is_isolated
from ...workspace.isolation.scripts import LaunchScripts
from ...workspace.isolation.wrapper import OWN_NETWORK
from ...workspace.policy import Policy
from ..process import Json, ProcessExited, RpcError
from ..reporting import LIVE_EVERY_S, live_tail
from . import handlers, launch, sandbox, tool_permissions, translate
from .background import BackgroundTasks, read_output
from .environment import IGNORE_FILE, ClaudeEnvironment
from .handlers import RequestHandler
from .history import ClaudeHistory
from .process import ClaudeProcess
from .run import ClaudeRun
from .tool_permissions import ToolGuard

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ProcessParams:
    """Everything that is fixed when a process starts. A change needs a new process."""

    policy: Policy
    workspace: Path
    instructions: str
    toolsets: tuple[Toolset, ...]
    model: str
    effort: str | None
    scripts: LaunchScripts
    hosts: HostAccess

    @classmethod
    def of(
        cls, setup: Setup, environment: ClaudeEnvironment, templates: PromptTemplates
    ) -> "ProcessParams":
        policy = environment.policy_for(setup)
        if policy.assistant:
            setup = replace(setup, workspace=Path("/"), read_only=False)
            project_texts, own_toolsets = [], []
        else:
            project_texts = launch.project_instructions(policy, setup.workspace, templates)
            own_toolsets = [tool_permissions.toolset(templates)]
        return cls(
            policy,
            setup.workspace,
            "\n\n".join([setup.instructions, *project_texts]),
            (*setup.toolsets, *own_toolsets),
            setup.model or environment.env.get("ANTHROPIC_MODEL") or "default",
            setup.effort,
            environment.network.scripts(policy, setup),
            environment.network.hosts(policy, setup),
        )


class ClaudeSession:
    """One Claude Code process and the thread that it works on.

    If `origin` is given, the process resumes that saved thread, or a fork of it.
    """

    process: ClaudeProcess

    def __init__(
        self,
        conversation: str,
        params: ProcessParams,
        history: ClaudeHistory,
        origin: str | None,
        *,
        environment: ClaudeEnvironment,
        reports: Reports,
        templates: PromptTemplates,
        clock: Clock,
        tasks: Tasks,
    ) -> None:
        self.conversation = conversation
        self.params = params
        self.history = history
        self.background = BackgroundTasks(conversation, reports)
        self.run: ClaudeRun | None = None
        self.used_at = clock.monotonic()
        self.closing = False
        self._origin = origin
        self._environment = environment
        self._reports = reports
        self._templates = templates
        self._clock = clock
        self._tasks = tasks
        self._answering: dict[str, asyncio.Task[None]] = {}
        self._started = asyncio.Event()
        self._start_error = ""
        self.main_task = tasks.spawn(self._main())

    async def initialize(self) -> Json:
        """Wait for the process to start, register the hooks, and return its response.

        Call this once, before any run. Raises `LastwordError` if the process says why it failed.
        """
        await self._started.wait()
        # The assistant's instructions replace Claude Code's coding prompt.
        key = "systemPrompt" if self.params.policy.assistant else "appendSystemPrompt"
        with suppress(ProcessExited):
            if not self.main_task.done():
                try:
                    prompt = {key: self.params.instructions}
                    return await self.process.call("initialize", hooks=handlers.HOOKS, **prompt)
                except RpcError as error:
                    self._start_error = str(error)
                    self.close()
        await asyncio.wait([self.main_task])
        if self._start_error:
            raise LastwordError(f"Claude Code cannot start: {one_line_error(self._start_error)}")
        raise ProcessExited

    @asynccontextmanager
    async def bind(self, run: ClaudeRun, setup: Setup) -> AsyncIterator[None]:
        """Route the process's output and its requests for hosts to `run` while the block lasts."""
        self._guard.begin(setup)
        await self._guard.apply_default_early()
        self.run = run
        try:
            with self._environment.command_network(setup, run.line.approve):
                yield
        finally:
            self.run, self.used_at = None, self._clock.monotonic()
            self.background.report()

    def close(self) -> None:
        if not self.closing:
            self.closing = True
            self.main_task.cancel()

    async def _main(self) -> None:
        scratch = None
        try:
            scratch = self._environment.new_scratch(self.params.policy, self.params.workspace)
            await self._serve(scratch)
            self._start_error = self._start_error or (scratch / "log").read_text(errors="replace")
        except (OSError, LastwordError) as error:
            self._start_error = str(error)
        finally:
            self.closing = True
            self._started.set()
            for task in self._answering.values():
                task.cancel()
            if self.run:
                self.run.exited()
            self.background.report_lost()
            if scratch:
                shutil.rmtree(scratch, ignore_errors=True)
                launch.preamble_file(self._environment.config, scratch).unlink(missing_ok=True)

    async def _serve(self, scratch: Path) -> None:
        self._scratch = scratch
        params, environment, thread = self.params, self._environment, self.history.thread
        env = launch.environment(
            params.policy, environment.env, environment.outside_env, environment.config, scratch
        )
        if is_isolated(params.policy):
            env |= {"PATH": f"{params.scripts.folder}:{env['PATH']}", OWN_NETWORK: "1"}
        secret = launch.withheld(params.policy, environment.env) & env.keys()
        settings = sandbox.at_start(params.policy, sorted(secret), [scratch / IGNORE_FILE])
        servers = [toolset.namespace for toolset in params.toolsets]
        tools = launch.built_in_tools(params.policy)
        command = launch.command(settings, tools, servers, params.model, params.effort)
        if self._origin:
            command.append(f"--resume={self._origin}")
        if self._origin != thread:
            command += [f"--session-id={thread}", *(["--fork-session"] if self._origin else [])]
        starting = ClaudeProcess.start(command, env, params.workspace, scratch / "log", self._clock)
        async with starting as process:
            self.process = process
            self._guard = ToolGuard(
                process, params.policy, settings, params.workspace, params.hosts, self._templates
            )
            self._requests = RequestHandler(params.toolsets, self._guard, self._templates)
            self._started.set()
            try:
                await process.read(self._on_frame)
            except Exception:  # This ends one process, and no other conversation's run.
                log.exception("Could not handle a frame from Claude Code.")
            finally:
                self.closing = True
                self._guard.finished()

    # Frames from Claude Code

    def _on_frame(self, frame: Json) -> None:
        run = self.run
        match frame:
            case {"type": "control_request", "request": {"callback_id": handlers.PROMPT_HOOK}}:
                self._on_prompt_hook(frame["request_id"], frame["request"]["input"]["prompt"])
            case {"type": "control_request", "request_id": id, "request": request}:
                work = self._answer(id, request, run if run and run.owns_turn else None)
                self._answering[id] = self._tasks.spawn(work)
            case {"type": "control_cancel_request", "request_id": id}:
                if task := self._answering.pop(id, None):
                    task.cancel()
            case {"type": "user", "message": {"content": [*blocks]}}:
                for id in filter(None, (block.get("tool_use_id") for block in blocks)):
                    self._guard.finished(id)
            case {"subtype": "task_started", "task_type": "local_bash", "is_backgrounded": True}:
                self._on_background_start(frame["task_id"], frame.get("tool_use_id") or "")
            case {"subtype": "task_started", "task_type": "local_bash", "tool_use_id": call} if run:
                self._tasks.spawn(self._follow_output(run, frame["task_id"], call))
            case {"subtype": "task_notification"}:
                self.background.ended(frame)
                if not (run and run.owns_turn):
                    self.background.report()
            case {"type": "result"}:
                self._requests.turn_ended()
                self._start_error = " ".join(frame.get("errors") or ())
                if rest := translate.unreported(frame, run.take_usage() if run else ()):
                    self._reports.send(BackgroundUsage(self.conversation, rest))
        match frame:  # A command that took too long has been moved to the background.
            case {"type": "user", "tool_use_result": {"backgroundTaskId": str(task_id)}}:
                self._on_background_start(task_id, frame["message"]["content"][0]["tool_use_id"])
        if run:
            run.on_frame(frame)

    def _on_prompt_hook(self, request: str, prompt: str) -> None:
        """Block a turn that Claude Code started by itself, before it makes any request.

        The engine reports the event that caused the turn instead.
        """
        if wanted := bool(self.run and self.run.wants_prompt):
            self.background.dismiss_mentioned(prompt)
        self.process.answer(request, {} if wanted else {"decision": "block"})

    def _on_background_start(self, task: str, call: str) -> None:
        if (run := self.run) and run.turn is not None and (step := run.step(call)):
            self.background.started(task, step, run.turn)

    async def _follow_output(self, run: ClaudeRun, task: str, call: str) -> None:
        """Report a command's output while it runs. Claude Code only writes that to a file."""
        pattern, reported = f"claude-*/*/*/tasks/{glob.escape(task)}.output", ""
        while run is self.run and run.step(call) and not run.is_over:
            path = next(self._scratch.glob(pattern), None)
            if path and (text := live_tail(read_output(path))) != reported:
                run.line.tell(StepOutput(call, reported := text))
            await self._clock.wait(LIVE_EVERY_S)

    async def _answer(self, id: str, request: Json, run: ClaudeRun | None) -> None:
        try:
            self.process.answer(id, await self._requests.answer(request, run))
        except Exception:
            log.exception("A request of Claude Code's could not be answered.")
            self.process.kill()
        finally:
            self._answering.pop(id, None)
