"""Builds and starts the parts of a bot that need its database: the store, the engine and intake.

Importing this module takes half of a start, so `app.py` does that while the bot connects.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from . import event_targets
from .bootstrap.sandbox import Sandbox
from .config import validation
from .config.reload import Reloader
from .config.settings import Settings
from .inspect.why import explain_turn
from .registry import TERMINAL, Extensions, reserved_source_names
from .runtime.access.invitations import InvitationService
from .runtime.access.roles import AccessControl
from .runtime.agents.supervisor import AgentHandle
from .runtime.channels import ChannelManager
from .runtime.commands.registry import all_commands, help_lines, visitor_commands
from .runtime.engine import Engine, EngineConfig
from .runtime.events.intake import watch_wakeup_fifo
from .runtime.jobs.schedules import Schedule
from .runtime.maintenance import index_loop, prune_loop
from .runtime.monitor import Monitor
from .runtime.prompting.templates import PromptTemplates
from .runtime.store import recovery, schema
from .runtime.store.recovery import RecoveredState
from .runtime.store.store import Store
from .runtime.store.writer import Writer
from .runtime.types.channel import Accept, Channel, Host
from .runtime.utils import limits
from .runtime.utils.clock import Clock
from .runtime.utils.home import Home
from .runtime.utils.tasks import Tasks
from .runtime.workspace.checkpoints import Checkpoints
from .runtime.workspace.conversation_files import ConversationFiles
from .runtime.workspace.git import Git
from .runtime.workspace.projects import Projects
from .runtime.workspace.router import WorkspaceRouter
from .runtime.workspace.staging import Staging

if TYPE_CHECKING:
    from .runtime.mcp.manager import McpManager
    from .runtime.workers.server.server import WorkerServer

log = logging.getLogger(__name__)

LAST_COMMIT_S = 3  # how long a stopping bot waits for its final commit


class Assembly:
    """The store and the engine of one run of a bot, with the tasks that serve them.

    `accept` and `notify` are those of the `App`, which refuses input once the bot stops.
    """

    # These are set by `open_store` and `start_engine`.
    store: Store
    engine: Engine
    monitor: Monitor
    reloader: Reloader
    worker_server: "WorkerServer | None" = None
    _projects: Projects
    _router: WorkspaceRouter
    _sources: "McpManager | None"

    def __init__(
        self,
        *,
        settings: Settings,
        read: Callable[[], Settings],
        home: Home,
        env: Mapping[str, str],
        extensions: Extensions,
        sandbox: Sandbox,
        templates: PromptTemplates,
        channels: ChannelManager,
        agents: Mapping[str, AgentHandle],
        checkpoints: Checkpoints,
        accept: Accept,
        notify: Callable[[str, str, str | None, str | None], Awaitable[None]],
        clock: Clock,
    ) -> None:
        self._settings = settings
        self._read = read
        self._home = home
        self._env = env
        self._extensions = extensions
        self._sandbox = sandbox
        self._templates = templates
        self._channels = channels
        self._agents = agents
        self._checkpoints = checkpoints
        self._accept = accept
        self._notify = notify
        self._clock = clock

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

    async def open_store(self, stack: AsyncExitStack) -> RecoveredState:
        """Migrate and open the database until `stack` closes, and return its stored state."""
        await asyncio.to_thread(schema.migrate, self._home.database)
        writer = Writer(self._home.database)
        stack.push_async_callback(writer.close)
        recovered = await writer.call(lambda db: recovery.read(db, self._clock.now()))
        self.store = Store(writer, recovered, self._clock)
        return recovered

    def start_engine(self, recovered: RecoveredState, stack: AsyncExitStack, work: Tasks) -> None:
        """Build the engine, open the channels for sending, and continue the recovered work."""
        settings, clock, channels, store = self._settings, self._clock, self._channels, self.store
        custom_commands = self._extensions.commands
        access = AccessControl(channels, settings.access, store.access, clock)
        invitations = InvitationService(
            access, store.access, clock, handles_allow="allow" not in custom_commands
        )
        channels.attach(self._build_host(access, invitations))
        for warning in access.apply_settings():
            log.warning("%s", warning)
        self._sources = self._build_sources()
        self._router = self._build_workspace_router(work)
        self._projects = self._build_projects()
        stack.callback(self._home.running.unlink, missing_ok=True)
        self.reloader = Reloader(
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
            policy=self._sandbox.policy,
            workspaces=self._router,
            channels=channels,
            access=access,
            invitations=invitations,
            agents=self._agents,
            tools=list(self._extensions.tools.values()),
            commands=list(custom_commands.values()),
            instructions=self._extensions.instructions,
            mcp_tools=self._sources,
            reload=self.reloader.reload,
            explain_turn=partial(explain_turn, self._home.database),
        )
        engine = self.engine = Engine(config, store, recovered, clock, work)
        self.monitor = Monitor(
            engine, store, channels, self._home, self._projects, self._temporal_problem, clock
        )
        for channel in channels:
            work.spawn(channels.open(channel))
        engine.start(recovered)
        work.spawn(engine.erasures.run())

    async def start_services(self, stack: AsyncExitStack, ingress: Tasks) -> None:
        """Start the HTTP port, the monitor and the pruning, and put the schedules in force."""
        await self._serve_http(stack)
        ingress.spawn(self.monitor.run())
        days, router = self._settings.store.retention_days, self._router
        ingress.spawn(prune_loop(self._home, days, router, self.engine.outbox, self._clock))
        ingress.spawn(self._checkpoints.prune_loop(days))
        apply_settings = self._prepare_settings(self._settings)
        apply_settings()

    async def drain(self, work: Tasks) -> None:
        """End the work in order, and make the final commit."""
        await self.engine.drain()
        await work.close()
        with suppress(TimeoutError):
            await asyncio.wait_for(self.store.commit(), LAST_COMMIT_S)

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
            self._accept,
            help_lines(all_commands(custom, assistant=assistant)),
            self.store.memos,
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
            self._sandbox.policy.branches,
            only_default=settings.agent.is_assistant,
            on_workers=settings.workers.projects if settings.workers else (),
        )

    def _build_workspace_router(self, work: Tasks) -> WorkspaceRouter:
        """Return the router to local and remote workspaces, starting the workers' server."""
        home, policy = self._home, self._sandbox.policy
        staging = Staging(home.outgoing, policy)
        if options := self._settings.workers:
            from .runtime.workers.server.server import WorkerServer

            memos = self.store.memos
            self.worker_server = WorkerServer(
                options, self._env, home.incoming, staging, memos, self._clock, work
            )
            work.spawn(self.worker_server.scheduler.run())
            work.spawn(self.worker_server.prune_attachments_loop())
        git, files = Git(policy, home.git, self._env), ConversationFiles(home.files, staging)
        return WorkspaceRouter(git, self._checkpoints, staging, files, self.worker_server)

    def _build_sources(self) -> "McpManager | None":
        if not self._settings.sources:
            return None
        from .runtime.mcp.manager import McpManager

        return McpManager(
            event_targets.resolve_targets("sources", self._settings.sources, self._channels),
            self._channels.default_target,
            self._accept,
            self.store.memos,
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
        app.add_routes(events.routes(token, self._notify))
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
            "store": self.store.writer.problem,
        }

    def _temporal_problem(self) -> str | None:
        return self.worker_server.scheduler.problem if self.worker_server else None

    async def start_intake(self, ingress: Tasks) -> None:
        """Start everything that produces input."""
        if sources := self._sources:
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

    async def _read_outside_changes(self) -> None:
        """Take up what `lastword notify` and `lastword forget` have stored."""
        self.engine.erasures.wake()
        await self._accept([])

    def _is_only_channel(self, channel: Channel) -> bool:
        """Return whether the bot has no other channel, apart from the terminal."""
        return all(other.name in (channel.name, TERMINAL) for other in self._channels)
