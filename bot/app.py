"""The one place where a bot's parts are built, started and stopped."""

import asyncio
import logging
import signal
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import event_targets
from .bootstrap.agents import build_agents, configure_agents
from .bootstrap.sandbox import Sandbox
from .channels.terminal.channel import TerminalChannel
from .config import validation
from .config.reload import Reloader
from .config.settings import Settings
from .registry import Extensions, reserved_source_names
from .runtime.access.invitations import InvitationService
from .runtime.access.roles import AccessControl
from .runtime.channels import ChannelManager
from .runtime.commands.registry import command_menu
from .runtime.engine import Engine, EngineConfig
from .runtime.events.intake import watch_wakeup_fifo
from .runtime.jobs.schedules import Schedule
from .runtime.maintenance import index_loop, prune_loop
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
from .runtime.workspace.git import Git
from .runtime.workspace.policy import Policy
from .runtime.workspace.projects import Projects
from .runtime.workspace.router import WorkspaceRouter
from .runtime.workspace.staging import Staging

if TYPE_CHECKING:
    from .runtime.mcp.manager import McpManager
    from .runtime.workers.server.server import WorkerServer

log = logging.getLogger(__name__)

LAST_COMMIT_S = 3


class App:
    """One life of a bot. It serves the terminal beside `channels`.

    `env` is what Codex and the sources inherit. `workspace` stands in for the configured one.
    `read` gives the settings as they are now, for a reload.
    """

    engine: Engine
    worker_server: "WorkerServer | None" = None
    _store: Store
    _projects: Projects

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
        self._configured = workspace in (None, settings.agent.workspace)
        settings = _working_in(workspace, settings)
        self._read = lambda: _working_in(workspace, read())
        self.ready = asyncio.Event()
        self._settings = settings
        self._home = home
        self._clock = clock = clock or Clock()
        self.terminal = TerminalChannel(home.socket, self, alone=not channels)
        self._channels = ChannelManager([*channels, self.terminal], clock)
        self._extensions = extensions
        self._sandbox = Sandbox(settings, home, env)
        self._templates = PromptTemplates(settings.agent.prompts)
        self._agents = build_agents(
            settings, extensions, home, self._sandbox, self._templates, clock
        )
        self._env = env
        self._built = asyncio.Event()
        self._stopping = asyncio.Event()
        self._closed = False

    @property
    def policy(self) -> Policy:
        return self._sandbox.policy

    async def accept(self, inbounds: Sequence[Inbound]) -> None:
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

    def admit(self, folder: Path | None) -> tuple[Path, list[str]]:
        """The workspace for a terminal, with any warnings about it. Raises `LastwordError`."""
        folder, policy = folder or self._projects.default, self._sandbox.policy
        validation.check_workspace(folder, policy.hidden, "give another --workspace")
        if folder in policy.workspaces:
            return folder, []
        warnings = self._sandbox.add_workspace(folder, self._settings)
        self._projects.admitted.add(folder)
        return folder, warnings

    async def reload(self) -> None:
        """The log says what came of it."""
        await self._built.wait()
        if not self._closed:
            self._reloader()

    def stop(self) -> None:
        self._stopping.set()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Beside other work. What ends it early is logged at once, and raised on the way out."""
        life, ready = asyncio.create_task(self.run()), asyncio.create_task(self.ready.wait())
        try:
            await asyncio.wait([life, ready], return_when=asyncio.FIRST_COMPLETED)
            if life.done():
                life.result()
            life.add_done_callback(_log_early_end)
            yield
        finally:
            ready.cancel()
            self.stop()
            await life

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
        """Until `stop`. Cancelling it is a crash: what is not committed is lost."""
        async with AsyncExitStack() as stack:
            stack.callback(self._close)
            validation.check(self._settings, self._sandbox)
            validation.check_workers(self._settings)
            configure_agents(self._agents, self._settings)
            stack.enter_context(self._home.locked())
            stack.callback(self.policy.remove_temp)
            await asyncio.to_thread(schema.migrate, self._home.database)
            writer = Writer(self._home.database)
            stack.push_async_callback(writer.close)
            stack.push_async_callback(self._channels.close)
            # Two groups, since input stops before the work on it does.
            inlets, work = Tasks(self._clock), Tasks(self._clock)
            stack.push_async_callback(work.close)
            stack.push_async_callback(inlets.close)
            await self._start(stack, writer, inlets, work)
            stopping: asyncio.Future[Any] = inlets.spawn(self._stopping.wait())
            ends = [stopping, inlets.failure, work.failure, writer.ended]
            done, _ = await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            await inlets.close()
            self._close()
            if not work.failure.done():  # a bug counts as a crash, so that it cannot loop
                await self.engine.drain()
                await work.close()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._store.commit(), LAST_COMMIT_S)
            for each in done:
                each.result()

    def _close(self) -> None:
        self._closed = True
        self._built.set()  # so that nobody waits for it in vain

    async def _start(
        self, stack: AsyncExitStack, writer: Writer, inlets: Tasks, work: Tasks
    ) -> None:
        settings, clock, channels = self._settings, self._clock, self._channels
        found = await writer.call(lambda db: recovery.read(db, clock.now()))
        store = self._store = Store(writer, found, clock)
        commands = command_menu(self._extensions.commands.values())
        roster = self._roster = AccessControl(channels, settings.access, store.access, clock)
        door = InvitationService(
            roster, store.access, clock, allows="allow" not in self._extensions.commands
        )
        channels.attach(Host(self.accept, commands, store.memos, clock, door))
        for warning in roster.apply_settings():
            log.warning("%s", warning)
        sources = self._sources()
        bot = self._blueprint(door, self._machines(work), sources)
        engine = self.engine = Engine(bot, store, found, clock, work)
        for name, link in engine.agents.items():
            work.spawn(link.run(essential=name == self._essential))
        for channel in channels:
            work.spawn(channels.open(channel))
        self._reloader = Reloader(
            settings=settings,
            read=self._read,
            prepare=self._prepare,
            home=self._home,
            env=self._env,
            sandbox=self._sandbox,
            channels=channels,
            roster=roster,
            projects=self._projects,
            templates=self._templates,
        )
        stack.callback(self._home.running.unlink, missing_ok=True)
        engine.start(found)
        self._built.set()
        await self._serve_http(stack)
        inlets.spawn(self._take_in(inlets, sources))
        retention_days = settings.store.retention_days
        inlets.spawn(
            prune_loop(self._home, retention_days, bot.machines.staging, engine.outbox, clock)
        )
        self._prepare(self._settings)()

    def _prepare(self, settings: Settings) -> Callable[[], None]:
        """Gives the step that puts them in force. Raises `LastwordError` for a wrong schedule."""
        configured = event_targets.resolve_targets("schedules", settings.schedules, self._channels)
        schedules = [
            Schedule(name, options, self._channels.default_target, self._clock.now())
            for name, options in configured.items()
        ]

        def hand_over() -> None:
            self._settings = settings
            self.engine.briefing.extra_instructions = settings.agent.instructions
            self.engine.scheduler.set_schedules(schedules)

        return hand_over

    def _blueprint(
        self, door: InvitationService, machines: WorkspaceRouter, sources: "McpManager | None"
    ) -> EngineConfig:
        settings, own = self._settings, self._extensions
        assert settings.agent.workspace
        self._projects = Projects(
            settings.agent.workspace,
            settings.projects,
            self._sandbox.policy.branches,
            self._configured,
            on_workers=settings.workers.projects if settings.workers else (),
        )
        return EngineConfig(
            options=settings.agent,
            events=settings.events,
            voice=settings.voice,
            projects=self._projects,
            templates=self._templates,
            policy=self._sandbox.policy,
            machines=machines,
            channels=self._channels,
            roster=self._roster,
            door=door,
            agents=list(self._agents.values()),
            tools=list(own.tools.values()),
            commands=list(own.commands.values()),
            sources=sources,
            reload=lambda: self._reloader(),
        )

    def _machines(self, work: Tasks) -> WorkspaceRouter:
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
        return WorkspaceRouter(Git(policy, home.git, self._env), staging, self.worker_server)

    def _sources(self) -> "McpManager | None":
        if not self._settings.sources:
            return None
        from .runtime.mcp.manager import McpManager

        return McpManager(
            event_targets.resolve_targets("sources", self._settings.sources, self._channels),
            self._channels.default_target,
            self.accept,
            self._store.memos,
            self._clock,
            self._sandbox.outside_env,  # a source that saw the bot's token might poll with it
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
        app.add_routes(health.routes(token, self._problems, self._home.database))
        if self.worker_server and self._settings.workers:
            from .web import workers

            app.add_routes(
                workers.routes(self._settings.workers.token.get_secret_value(), self.worker_server)
            )
        fix = "Change http.port or http.host."
        await stack.enter_async_context(server.listening(app, options.host, options.port, fix))

    def _problems(self) -> dict[str, str | None]:
        agents = {
            name: None if link.up else f"{link.agent.title} is not running."
            for name, link in self.engine.agents.items()
            if link.started
        }
        return {
            "intake": self._channels.problem(),
            **agents,
            **({"temporal": self.worker_server.scheduler.problem} if self.worker_server else {}),
            "outbox": self.engine.outbox.problem(),
            "store": self._store.writer.problem,
        }

    async def _take_in(self, inlets: Tasks, sources: "McpManager | None") -> None:
        if sources:
            inlets.spawn(sources.run())
            await sources.ready()
        for channel in self._channels:
            # With no other way in, a bot whose token is rejected had better say so and end.
            inlets.spawn(self._channels.keep_running(channel, essential=self._is_only(channel)))
        inlets.spawn(self.engine.scheduler.run())
        inlets.spawn(watch_wakeup_fifo(self._home, self.accept))
        inlets.spawn(index_loop(self._home, self._clock))
        if self._essential:
            await self.engine.agents[self._essential].was_ready.wait()
        self.ready.set()

    @property
    def _essential(self) -> str | None:
        """The agent that it cannot start without. A bot with workers may well have no login."""
        return None if self._settings.workers else self._settings.agent.name

    def _is_only(self, channel: Channel) -> bool:
        return all(each in (channel, self.terminal) for each in self._channels)


def _working_in(workspace: Path | None, settings: Settings) -> Settings:
    agent = settings.agent.model_copy(update={"workspace": workspace})
    return settings.model_copy(update={"agent": agent}) if workspace else settings


def _log_early_end(life: asyncio.Task[None]) -> None:
    if not life.cancelled() and (error := life.exception()):
        is_bug = not isinstance(error, LastwordError)
        log.error("The bot has stopped: %s", error, exc_info=error if is_bug else None)
