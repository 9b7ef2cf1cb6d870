"""The one place where the parts are built and joined."""

import asyncio
import shutil
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from typing import TYPE_CHECKING, Any

from runtime.agents.codex.agent import Codex
from runtime.agents.codex.release_hook import ReleaseHook
from runtime.conversation.asks import Asks
from runtime.conversation.engine import Engine
from runtime.conversation.services import Services
from runtime.events.bell import answer_bell
from runtime.events.cap import Cap
from runtime.housekeeping import keep_house
from runtime.outbox.outbox import Outbox
from runtime.outbox.presence import Presence
from runtime.prompting.briefing import Briefing
from runtime.prompting.wording import Wording
from runtime.protocols.agent import Toolbox
from runtime.protocols.channel import Channel
from runtime.protocols.messages import Inbound
from runtime.store import restart, schema
from runtime.store.store import Store
from runtime.store.writer import Writer
from runtime.support import limits
from runtime.support.clock import Clock
from runtime.support.home import Home
from runtime.support.tasks import Tasks
from runtime.workspace.attachments import Attachments
from runtime.workspace.staging import Staging

from . import sandboxing, vetting
from .channels import BUILT_IN
from .front import Front, Intake
from .settings import Settings

if TYPE_CHECKING:
    from runtime.events.mcp import Sources

LAST_COMMIT_S = 3


class App:
    """`env` is what Codex and the sources inherit. `front` is where people chat."""

    agent: Codex
    engine: Engine

    def __init__(
        self,
        settings: Settings,
        home: Home,
        front: Front,
        *,
        env: Mapping[str, str],
        clock: Clock | None = None,
    ) -> None:
        self.ready = asyncio.Event()
        self._settings = settings
        self._home = home
        self._clock = clock or Clock()
        self._front = front
        self._sandbox = sandboxing.build(settings, home, env)
        self._env = env
        self._stopping = asyncio.Event()

    async def accept(self, inbounds: Sequence[Inbound]) -> None:
        await self.engine.accept(inbounds)

    def stop(self) -> None:
        self._stopping.set()

    async def run(self) -> None:
        """Until `stop`. Cancelling it is a crash: what is not committed is lost."""
        vetting.check(self._settings, self._sandbox.policy, self._home, self._env)
        async with AsyncExitStack() as stack:
            stack.enter_context(self._home.locked())
            await asyncio.to_thread(schema.migrate, self._home.database)
            writer = Writer(self._home.database)
            stack.push_async_callback(writer.close)
            # Three groups, since they stop in this order: input, the work on it, and Codex.
            inlets, work, codex = Tasks(), Tasks(), Tasks()
            await self._build(stack, writer, inlets, work, codex)
            stopping: asyncio.Future[Any] = inlets.spawn(self._stopping.wait())
            ends = [stopping, inlets.failure, work.failure, codex.failure, writer.ended]
            done, _ = await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            await inlets.close()
            if not work.failure.done():  # a bug counts as a crash, so that it cannot loop
                await self.engine.drain()
                await work.close()
                with suppress(TimeoutError):
                    await asyncio.wait_for(writer.call(lambda db: None), LAST_COMMIT_S)
            for each in done:
                each.result()

    async def _build(
        self, stack: AsyncExitStack, writer: Writer, inlets: Tasks, work: Tasks, codex: Tasks
    ) -> None:
        settings, clock, name = self._settings, self._clock, self._front.name
        wording = Wording(settings.agent.prompts)
        found = await writer.call(lambda db: restart.read(db, name, clock.now()))
        store = Store(writer, name, found, clock)
        channel, intake = await stack.enter_async_context(
            self._front.open(store.memos, self.accept, clock)
        )
        self.agent = await self._codex(stack, wording, work)
        for tasks in (codex, work, inlets):
            stack.push_async_callback(tasks.close)
        codex.spawn(self.agent.run())

        sources = self._sources(store, wording, channel)
        services = self._services(store, found, channel, sources, wording, work)
        self.engine = Engine(services)
        self.engine.start(found)
        await self._serve_http(stack, channel, intake, services)
        inlets.spawn(self._take_in(inlets, intake, sources))
        inlets.spawn(keep_house(self._home, settings.store.retention_days, services, clock))
        if settings.schedules:
            from runtime.events.schedules import Schedules

            schedules = vetting.resolved("schedules", settings.schedules, channel)
            inlets.spawn(
                Schedules(schedules, settings.owner, self.accept, store.memos, clock).run()
            )

    async def _codex(self, stack: AsyncExitStack, wording: Wording, work: Tasks) -> Codex:
        reroute = None
        if (mode := self._settings.relay.late_outputs) != "off":
            from runtime.agents.codex.relay.server import Relay

            reroute = (await stack.enter_async_context(Relay(mode))).reroute
        stack.callback(shutil.rmtree, self._sandbox.policy.temp, ignore_errors=True)
        hook, stall_s = ReleaseHook(self._home.released), self._settings.agent.stall_timeout_s
        return Codex(self._sandbox, hook, wording, self._clock, work, stall_s, reroute)

    def _sources(self, store: Store, wording: Wording, channel: Channel) -> "Sources | None":
        if not self._settings.sources:
            return None
        from runtime.events.mcp import Sources

        options, owner = (
            vetting.resolved("sources", self._settings.sources, channel),
            self._settings.owner,
        )
        env = self._sandbox.env  # a source that saw the bot's token might poll with it
        return Sources(
            options, owner, self.accept, store.memos, self._clock, env, wording, channels=BUILT_IN
        )

    def _services(
        self,
        store: Store,
        found: restart.Found,
        channel: Channel,
        toolbox: Toolbox | None,
        wording: Wording,
        tasks: Tasks,
    ) -> Services:
        settings, options, clock = self._settings, self._settings.agent, self._clock
        outbox = Outbox(channel, store, clock, tasks)
        assert options.workspace
        return Services(
            clock=clock,
            options=options,
            default_workspace=options.workspace,
            projects=settings.projects,
            channel=channel,
            agent=self.agent,
            toolbox=toolbox,
            store=store,
            outbox=outbox,
            presence=Presence(outbox, store.memos, options.status_after_s, tasks),
            asks=Asks(outbox, store, options.approval_timeout_s, tasks),
            attachments=Attachments(channel, settings.voice, wording),
            staging=Staging(self._home.outgoing, self._sandbox.policy),
            cap=Cap(settings.events.turns_per_hour, found.handovers, store.memos, clock),
            briefing=Briefing(options.delivery, wording, toolbox, store),
            wording=wording,
            tasks=tasks,
        )

    async def _serve_http(
        self, stack: AsyncExitStack, channel: Channel, intake: Intake, services: Services
    ) -> None:
        if not (options := self._settings.http):
            return
        from aiohttp import web

        from .web import events, health, server

        def problems() -> dict[str, str | None]:
            return {
                "intake": intake.problem(),
                "codex": None if self.agent.up else "Codex is not running.",
                "outbox": services.outbox.problem(),
                "store": services.store.writer.problem,
            }

        token = options.token.get_secret_value() if options.token else ""
        app = web.Application(client_max_size=limits.BODY_BYTES)
        app.add_routes(intake.routes())
        app.add_routes(events.routes(token, self.accept, channel.resolve, self._settings.owner))
        app.add_routes(health.routes(token, problems, self._home.database))
        fix = "Change http.port or http.host."
        await stack.enter_async_context(server.listening(app, options.host, options.port, fix))

    async def _take_in(self, inlets: Tasks, intake: Intake, sources: "Sources | None") -> None:
        if sources:
            inlets.spawn(sources.run())
            await sources.ready()
        inlets.spawn(intake.run())
        inlets.spawn(answer_bell(self._home, self.accept))
        await self.agent.connected()
        self.ready.set()
