"""Assembles a bot from its settings, starts its parts in order, and stops them again."""

import asyncio
import logging
import signal
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import event_targets
from .bootstrap.agents import build_agents, configure_agents
from .bootstrap.sandbox import Sandbox
from .channels.terminal.channel import TerminalChannel
from .config import validation
from .config.reload import Reloader
from .config.settings import Settings
from .inspect.why import explain_turn
from .registry import Extensions, reserved_source_names
from .runtime.access.invitations import InvitationService
from .runtime.access.roles import AccessControl
from .runtime.channels import ChannelManager
from .runtime.commands.registry import all_commands, help_lines, visitor_commands
from .runtime.engine import Engine, EngineConfig
from .runtime.events.intake import watch_wakeup_fifo
from .runtime.jobs.schedules import Schedule
from .runtime.maintenance import index_loop, prune_loop
from .runtime.monitor import Monitor
from .runtime.prompting.templates import PromptTemplates
from .runtime.store import recovery, schema
from .runtime.store.store import Store
from .runtime.store.writer import Writer
from .runtime.types.channel import Channel, Host
from .runtime.types.messages import Address, Inbound
from .runtime.utils import limits
from .runtime.utils.clock import Clock
from .runtime.utils.errors import LastwordError, Stopped
from .runtime.utils.home import Home
from .runtime.utils.tasks import Tasks
from .runtime.workspace.checkpoints import Checkpoints
from .runtime.workspace.conversation_files import ConversationFiles
from .runtime.workspace.git import Git
from .runtime.workspace.policy import Policy
from .runtime.workspace.projects import Projects
from .runtime.workspace.router import WorkspaceRouter
from .runtime.workspace.staging import Staging

if TYPE_CHECKING:
    from .runtime.mcp.manager import McpManager
    from .runtime.workers.server.server import WorkerServer

log = logging.getLogger(__name__)

LAST_COMMIT_S = 3  # how long a stopping bot waits for its final commit


class App:
    """One run of a bot, from its start to its stop. It serves `channels` and the terminal.

    The agents and the sources inherit `env`. `read` returns the current settings, for a reload.
    `workspace` overrides the configured workspace.
    """

    engine: Engine
    monitor: Monitor
    worker_server: "WorkerServer | None" = None
    _store: Store
    _projects: Projects
    _reloader: Reloader

    def __init__(
        self,
        settings: Settings,
        home: Home,
        channels: Sequence[Channel],
        extensions: Extensions,
        *,
        env: Mapping[str, str],
        read: Callable[[], Settings],
        clock: Clock | None = None,
        workspace: Path | None = None,
    ) -> None:
        if settings.agent.is_assistant:
            workspace = home.files
        settings = _with_workspace(workspace, settings)
        self._read = lambda: _with_workspace(workspace, read())
        self.ready = asyncio.Event()
        self._settings = settings
        self._home = home
        self._clock = clock = clock or Clock()
        self.terminal = TerminalChannel(home.socket, self, alone=not channels)
        self._channels = ChannelManager([*channels, self.terminal], clock)
        self._extensions = extensions
        self._sandbox = Sandbox(settings, home, env)
        self._templates = PromptTemplates(
            settings.agent.prompts, assistant=settings.agent.is_assistant
        )
        self._agents = build_agents(
            settings, extensions, home, self._sandbox, self._templates, clock
        )
        self._env = env
        self._built = asyncio.Event()  # set once the engine exists, or never will
        self._stopping = asyncio.Event()
        self._closed = False

    @property
    def policy(self) -> Policy:
        return self._sandbox.policy

    async def accept(self, inbounds: Sequence[Inbound]) -> None:
        """Commit input to the inbox, waiting for the start if need be. Raises `Stopped`."""
        await self._built.wait()
        if self._closed:
            raise Stopped
        await self.engine.inbox.accept(inbounds)

    async def notify(self, text: str, source: str, target: str | None, id: str | None) -> None:
        await self._built.wait()
        await self.accept([event_targets.build_event(text, source, target, id, self._channels)])

    def is_idle(self, conversation: Address) -> bool:
        return self.engine.is_idle(conversation)

    def is_asking(self, conversation: Address) -> bool:
        return self.engine.is_asking(conversation)

    def admit(self, folder: Path | None) -> tuple[Path | None, list[str]]:
        """Allow the workspace that a terminal asks for, and return it with any warnings.

        Raises `LastwordError` if the folder is unusable, or the sandbox cannot guard it.
        """
        if self._settings.agent.is_assistant:
            return None, []  # It works in no folder.
        folder, policy = folder or self._projects.default, self._sandbox.policy
        validation.check_workspace(folder, policy.hidden, "give another --workspace")
        if folder in policy.workspaces:
            return folder, []
        warnings = self._sandbox.add_workspace(folder, self._settings)
        self._projects.admitted.add(folder)
        return folder, warnings

    async def reload(self) -> None:
        """Reread the settings and apply them. The result is only logged."""
        await self._built.wait()
        if not self._closed:
            self._reloader.reload()

    def stop(self) -> None:
        """Ask `run` to shut the bot down in order, and return without waiting."""
        self._stopping.set()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Run the bot in the background for the duration of the block.

        An error that stops it early is logged at once, and raised when the block ends.
        """
        main_task, ready = asyncio.create_task(self.run()), asyncio.create_task(self.ready.wait())
        try:
            await asyncio.wait([main_task, ready], return_when=asyncio.FIRST_COMPLETED)
            if main_task.done():
                main_task.result()
            main_task.add_done_callback(_log_early_end)
            yield
        finally:
            ready.cancel()
            self.stop()
            await main_task

    async def run_until_signal(self) -> None:
        """Run the bot as a process's only job: SIGINT and SIGTERM stop it, and SIGHUP reloads."""
        loop, reloads = asyncio.get_running_loop(), Tasks()
        loop.add_signal_handler(signal.SIGINT, self.stop)
        loop.add_signal_handler(signal.SIGTERM, self.stop)
        loop.add_signal_handler(signal.SIGHUP, lambda: reloads.spawn(self.reload()))
        try:
            await self.run()
        finally:
            await reloads.close()

    async def run(self) -> None:
        """Run the bot until `stop` is called. Cancelling acts as a crash, with no last commit."""
        async with AsyncExitStack() as stack:
            stack.callback(self._refuse_input)
            validation.check(self._settings, self._sandbox)
            validation.check_workers(self._settings)
            configure_agents(self._agents, self._settings)
            stack.enter_context(self._home.locked())
            self._home.files.mkdir(exist_ok=True)
            stack.callback(self.policy.remove_temp)
            await asyncio.to_thread(schema.migrate, self._home.database)
            writer = Writer(self._home.database)
            stack.push_async_callback(writer.close)
            stack.push_async_callback(self._channels.close)
            # There are two groups of tasks, because input must stop before the work on it does.
            ingress, work = Tasks(self._clock), Tasks(self._clock)
            stack.push_async_callback(work.close)
            stack.push_async_callback(ingress.close)
            await self._start(stack, writer, ingress, work)
            stopping: asyncio.Future[Any] = ingress.spawn(self._stopping.wait())
            ends = [stopping, ingress.failure, work.failure, writer.ended]
            done, _ = await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            await ingress.close()
            self._refuse_input()
            # A bug gets no orderly shutdown. It must count as a crash, or it could repeat forever.
            if not work.failure.done():
                await self.engine.drain()
                await work.close()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._store.commit(), LAST_COMMIT_S)
            for future in done:
                future.result()

    def _refuse_input(self) -> None:
        self._closed = True
        self._built.set()

    async def _start(
        self, stack: AsyncExitStack, writer: Writer, ingress: Tasks, work: Tasks
    ) -> None:
        """Recover the stored state, build the engine, and spawn the long-running tasks."""
        settings, clock, channels = self._settings, self._clock, self._channels
        recovered = await writer.call(lambda db: recovery.read(db, clock.now()))
        store = self._store = Store(writer, recovered, clock)
        custom_commands = self._extensions.commands
        access = AccessControl(channels, settings.access, store.access, clock)
        invitations = InvitationService(
            access, store.access, clock, handles_allow="allow" not in custom_commands
        )
        channels.attach(self._build_host(access, invitations))
        for warning in access.apply_settings():
            log.warning("%s", warning)
        sources = self._build_sources()
        router = self._build_workspace_router(work)
        self._projects = self._build_projects()
        stack.callback(self._home.running.unlink, missing_ok=True)
        self._reloader = Reloader(
            settings=settings,
            read=self._read,
            prepare=self._prepare_settings,
            home=self._home,
            env=self._env,
            sandbox=self._sandbox,
            channels=channels,
            access=access,
            projects=self._projects,
            templates=self._templates,
        )
        config = EngineConfig(
            options=settings.agent,
            events=settings.events,
            voice=settings.voice,
            home=self._home,
            projects=self._projects,
            templates=self._templates,
            policy=self.policy,
            workspaces=router,
            channels=channels,
            access=access,
            invitations=invitations,
            agents=list(self._agents.values()),
            tools=list(self._extensions.tools.values()),
            commands=list(custom_commands.values()),
            instructions=self._extensions.instructions,
            mcp_tools=sources,
            reload=self._reloader.reload,
            explain_turn=partial(explain_turn, self._home.database),
        )
        engine = self.engine = Engine(config, store, recovered, clock, work)
        monitor = self.monitor = Monitor(
            engine, store, channels, self._home, self._projects, self._temporal_problem, clock
        )
        for name, handle in engine.agents.items():
            work.spawn(monitor.run_agent(handle, essential=name == self._essential_agent))
        for channel in channels:
            work.spawn(channels.open(channel))
        engine.start(recovered)
        work.spawn(engine.erasures.run())
        self._built.set()
        await self._serve_http(stack)
        ingress.spawn(self._start_ingress(ingress, sources))
        ingress.spawn(monitor.run())
        retention_days = settings.store.retention_days
        ingress.spawn(prune_loop(self._home, retention_days, router, engine.outbox, clock))
        ingress.spawn(router.local_checkpoints.prune_loop(retention_days))
        apply_settings = self._prepare_settings(self._settings)
        apply_settings()

    def _prepare_settings(self, settings: Settings) -> Callable[[], None]:
        """Validate the schedules, and return a function that puts the settings in force."""
        configured = event_targets.resolve_targets("schedules", settings.schedules, self._channels)
        schedules = [
            Schedule(name, options, self._channels.default_target, self._clock.now())
            for name, options in configured.items()
        ]

        def apply() -> None:
            self._settings = settings
            self.engine.prompts.extra_instructions = settings.agent.instructions
            self.engine.scheduler.set_schedules(schedules)

        return apply

    def _build_host(self, access: AccessControl, invitations: InvitationService) -> Host:
        custom, assistant = self._extensions.commands.values(), self._settings.agent.is_assistant
        for_visitors = help_lines(visitor_commands(custom))
        return Host(
            self.accept,
            help_lines(all_commands(custom, assistant=assistant)),
            self._store.memos,
            self._clock,
            invitations,
            lambda: for_visitors if access.options.open else None,
        )

    def _build_projects(self) -> Projects:
        settings = self._settings
        assert settings.agent.workspace
        return Projects(
            settings.agent.workspace,
            settings.projects,
            self.policy.branches,
            only_default=settings.agent.is_assistant,
            on_workers=settings.workers.projects if settings.workers else (),
        )

    def _build_workspace_router(self, work: Tasks) -> WorkspaceRouter:
        """Return the router to local and remote workspaces, starting the workers' server."""
        home, policy = self._home, self._sandbox.policy
        staging = Staging(home.outgoing, policy)
        if options := self._settings.workers:
            from .runtime.workers.server.server import WorkerServer

            memos = self._store.memos
            self.worker_server = WorkerServer(
                options, self._env, home.incoming, staging, memos, self._clock, work
            )
            work.spawn(self.worker_server.scheduler.run())
            work.spawn(self.worker_server.prune_attachments_loop())
        git, files = Git(policy, home.git, self._env), ConversationFiles(home.files, staging)
        checkpoints = Checkpoints(home, lambda: self.policy, self._clock)
        return WorkspaceRouter(git, checkpoints, staging, files, self.worker_server)

    def _build_sources(self) -> "McpManager | None":
        if not self._settings.sources:
            return None
        from .runtime.mcp.manager import McpManager

        return McpManager(
            event_targets.resolve_targets("sources", self._settings.sources, self._channels),
            self._channels.default_target,
            self.accept,
            self._store.memos,
            self._clock,
            self._sandbox.outside_env,  # A source that saw the bot's token might poll with it.
            self._templates,
            channels=reserved_source_names(channel.name for channel in self._channels),
        )

    async def _serve_http(self, stack: AsyncExitStack) -> None:
        if not (options := self._settings.http):
            return
        from aiohttp import web

        from .web import events, health, server

        token = options.token.get_secret_value() if options.token else ""
        app = web.Application(client_max_size=limits.BODY_BYTES)
        for channel in self._channels:
            app.add_routes(channel.routes())
        app.add_routes(events.routes(token, self.notify))
        app.add_routes(
            health.routes(
                token,
                self._problems,
                self.monitor.faults,
                self.engine.count_loaded,
                self._home.database,
            )
        )
        if self.worker_server and self._settings.workers:
            from .web import workers

            app.add_routes(
                workers.routes(self._settings.workers.token.get_secret_value(), self.worker_server)
            )
        fix = "Change http.port or http.host."
        await stack.enter_async_context(server.listening(app, options.host, options.port, fix))

    def _problems(self) -> dict[str, str | None]:
        """Return what is wrong with each part of the bot, or None, for `/healthz`."""
        agents = {
            name: None if handle.up else f"{handle.agent.title} is not running."
            for name, handle in self.engine.agents.items()
            if handle.started
        }
        return {
            "intake": self._channels.problem(),
            **agents,
            **({"temporal": self._temporal_problem()} if self.worker_server else {}),
            "outbox": self.engine.outbox.problem(),
            "store": self._store.writer.problem,
        }

    def _temporal_problem(self) -> str | None:
        return self.worker_server.scheduler.problem if self.worker_server else None

    async def _start_ingress(self, ingress: Tasks, sources: "McpManager | None") -> None:
        """Start everything that produces input, and then mark the bot as ready."""
        if sources:
            ingress.spawn(sources.run())
            await sources.ready()
        for channel in self._channels:
            # If the only channel's token is rejected, the bot exits with that error.
            ingress.spawn(
                self._channels.keep_running(channel, essential=self._is_only_channel(channel))
            )
        ingress.spawn(self.engine.scheduler.run())
        ingress.spawn(watch_wakeup_fifo(self._home, self._read_outside_changes))
        ingress.spawn(index_loop(self._home, self._clock))
        if self._essential_agent:
            await self.engine.agents[self._essential_agent].was_ready.wait()
        self.ready.set()

    async def _read_outside_changes(self) -> None:
        """Take up what `lastword notify` and `lastword forget` have stored."""
        self.engine.erasures.wake()
        await self.accept([])

    @property
    def _essential_agent(self) -> str | None:
        """Return the agent that must start for the bot to. A bot with workers needs none."""
        return None if self._settings.workers else self._settings.agent.name

    def _is_only_channel(self, channel: Channel) -> bool:
        """Return whether the bot has no other channel, apart from the terminal."""
        return all(other in (channel, self.terminal) for other in self._channels)


def _with_workspace(workspace: Path | None, settings: Settings) -> Settings:
    """Return the settings with `agent.workspace` overridden, if a workspace is given."""
    agent = settings.agent.model_copy(update={"workspace": workspace})
    return settings.model_copy(update={"agent": agent}) if workspace else settings


def _log_early_end(main_task: asyncio.Task[None]) -> None:
    if not main_task.cancelled() and (error := main_task.exception()):
        is_bug = not isinstance(error, LastwordError)
        log.error("The bot has stopped: %s", error, exc_info=error if is_bug else None)
