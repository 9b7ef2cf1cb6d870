"""Checks a bot's settings, starts its parts in order, and stops them again.

Most of a start is spent importing SQLAlchemy and the engine. Only `assembly.py` needs them, and it
is imported in a thread, while the default agent starts and the channels fetch their first input.
Nothing is acknowledged or sent until the database has been checked and the engine is running.
"""

import asyncio
import logging
import signal
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import event_targets
from .bootstrap.agents import build_agents, configure_agents
from .bootstrap.sandbox import Sandbox
from .channels.terminal.channel import TerminalChannel
from .config import validation
from .config.settings import Settings
from .registry import Extensions
from .runtime.agents.checkpointing import CheckpointingHandle
from .runtime.agents.supervisor import AgentHandle
from .runtime.channels import ChannelManager
from .runtime.prompting.templates import PromptTemplates
from .runtime.types.channel import Channel, PrefetchingChannel
from .runtime.types.messages import Address, Inbound
from .runtime.utils.clock import Clock
from .runtime.utils.errors import LastwordError, Stopped
from .runtime.utils.home import Home
from .runtime.utils.tasks import Tasks
from .runtime.workspace.checkpoints import Checkpoints
from .runtime.workspace.policy import Policy

if TYPE_CHECKING:
    from .assembly import Assembly
    from .runtime.engine import Engine

log = logging.getLogger(__name__)


class App:
    """One run of a bot, from its start to its stop. It serves `channels` and the terminal.

    The agents and the sources inherit `env`. `read` returns the current settings, for a reload.
    `workspace` overrides the configured workspace.
    """

    assembly: "Assembly"  # set by `run`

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
        self._sandbox = Sandbox(settings, home, env, extra_hidden=extensions.hidden)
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
    def engine(self) -> "Engine":
        return self.assembly.engine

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
        return self.assembly.admit(folder)

    async def reload(self) -> None:
        """Reread the settings and apply them. The result is only logged."""
        await self._built.wait()
        if not self._closed:
            self.assembly.reloader.reload()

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
            storage = await stack.enter_async_context(AsyncExitStack())  # closed after its users
            for channel in self._channels:
                if isinstance(channel, PrefetchingChannel):
                    await stack.enter_async_context(channel.prefetching())
            stack.push_async_callback(self._channels.close)
            # There are two groups of tasks, because input must stop before the work on it does.
            ingress, work = Tasks(self._clock), Tasks(self._clock)
            stack.push_async_callback(work.close)
            stack.push_async_callback(ingress.close)
            await self._start(stack, storage, ingress, work)
            stopping: asyncio.Future[Any] = ingress.spawn(self._stopping.wait())
            ends = [stopping, ingress.failure, work.failure, self.assembly.store.writer.ended]
            done, _ = await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            await ingress.close()
            self._refuse_input()
            # A bug gets no orderly shutdown. It must count as a crash, or it could repeat forever.
            if not work.failure.done():
                await self.assembly.drain(work)
            for future in done:
                future.result()

    def _refuse_input(self) -> None:
        self._closed = True
        self._built.set()

    async def _start(
        self, stack: AsyncExitStack, storage: AsyncExitStack, ingress: Tasks, work: Tasks
    ) -> None:
        """Start the agents, then the engine, and then everything that produces input."""
        checkpoints = Checkpoints(self._home, lambda: self.policy, self._clock)
        agents = {
            name: CheckpointingHandle(agent, checkpoints, self._clock, work)
            for name, agent in self._agents.items()
        }
        # A bot with workers needs no agent of its own.
        essential = None if self._settings.workers else agents[self._settings.agent.name]
        for handle in agents.values():
            work.spawn(self._run_agent(handle, essential=handle is essential))
        assembly = self.assembly = await self._load_assembly(agents, checkpoints)
        assembly.start_engine(await assembly.open_store(storage), stack, work)
        self._built.set()
        await assembly.start_services(stack, ingress)
        ingress.spawn(self._become_ready(ingress, essential))

    async def _load_assembly(
        self, agents: Mapping[str, AgentHandle], checkpoints: Checkpoints
    ) -> "Assembly":
        await asyncio.to_thread(import_module, ".assembly", __package__)
        from .assembly import Assembly

        return Assembly(
            settings=self._settings,
            read=self._read,
            home=self._home,
            env=self._env,
            extensions=self._extensions,
            sandbox=self._sandbox,
            templates=self._templates,
            channels=self._channels,
            agents=agents,
            checkpoints=checkpoints,
            accept=self.accept,
            notify=self.notify,
            clock=self._clock,
        )

    async def _run_agent(self, handle: AgentHandle, *, essential: bool) -> None:
        """Run an agent. If the bot must exit because it cannot start, alert the owners first."""
        try:
            await handle.run(essential=essential)
        except LastwordError as error:
            await self._built.wait()
            await self.assembly.monitor.report_failed_start(handle, error)
            raise

    async def _become_ready(self, ingress: Tasks, essential: AgentHandle | None) -> None:
        await self.assembly.start_intake(ingress)
        if essential:
            await essential.was_ready.wait()
        self.ready.set()


def _with_workspace(workspace: Path | None, settings: Settings) -> Settings:
    """Return the settings with `agent.workspace` overridden, if a workspace is given."""
    agent = settings.agent.model_copy(update={"workspace": workspace})
    return settings.model_copy(update={"agent": agent}) if workspace else settings


def _log_early_end(main_task: asyncio.Task[None]) -> None:
    if not main_task.cancelled() and (error := main_task.exception()):
        is_bug = not isinstance(error, LastwordError)
        log.error("The bot has stopped: %s", error, exc_info=error if is_bug else None)
