"""Runs the one Codex process that all conversations share, and restarts it when it exits."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

from ...prompting.templates import PromptTemplates
from ...types.agent import AgentError, Down, Ready
from ...types.agent_base import Reports
from ...utils import limits
from ...utils.clock import Clock, backoff
from ...utils.errors import LastwordError
from ...utils.tasks import Tasks
from ..process import ProcessExited, RpcError
from ..thread_index import ThreadIndex
from . import diagnostics, schema
from . import server as servers
from .release_hook import ReleaseHook
from .sandbox import CodexSandbox
from .schema import Json
from .server import AppServer

log = logging.getLogger(__name__)

STABLE_AFTER_S = 3  # the restart back-off is reset once Codex has run for this long
QUARANTINE_S = 60  # the longest that a run waits for its turn in `quarantine`

# Takes Codex's config and account, and returns the thread config that routes through the relay.
Reroute = Callable[[Json, schema.GetAccountResponse | None], Json]


class CodexSupervisor:
    def __init__(
        self,
        sandbox: CodexSandbox,
        hook: ReleaseHook,
        index: ThreadIndex,
        templates: PromptTemplates,
        clock: Clock,
        stall_timeout_s: float,
        tasks: Tasks,
        reroute: Reroute | None = None,
    ) -> None:
        self.hook = hook
        self.index = index
        self.tasks = tasks
        self.templates = templates
        self.stall_timeout_s = stall_timeout_s
        self.sandbox = sandbox
        self.clock = clock
        self._reroute = reroute
        self._server: AppServer | None = None
        self._replaced = asyncio.Condition()
        self._quarantine = asyncio.Lock()

    @property
    def up(self) -> bool:
        return self._server is not None and not self._server.rpc.gone

    @property
    def pid(self) -> int | None:
        return self._server.rpc.pid if self._server and self.up else None

    async def run(self, reports: Reports) -> None:
        """Keep Codex running until cancelled.

        Raises `LastwordError` if Codex is unusable at its first start, for example with no login.
        """
        self.hook.reset()
        with self.hook.responses.listening():
            await self._keep_running(reports)

    async def _keep_running(self, reports: Reports) -> None:
        failures = 0
        while True:
            began = self.clock.monotonic()
            try:
                await self._serve(reports)
                log.warning("Codex exited. Starting it again.")
            except (ProcessExited, servers.KilledAtStart):
                log.warning("Codex exited as it started. Starting it again.")
            except LastwordError as error:
                if not self._server:
                    raise
                log.error("%s", error)
                reports.send(Down(str(error)))
            failures = 1 if self.clock.monotonic() - began > STABLE_AFTER_S else failures + 1
            await self.clock.sleep(backoff(failures, first=0.05))

    async def _serve(self, reports: Reports) -> None:
        foreign = partial(self.templates, "results.foreign")
        async with AppServer.start(self.sandbox, self.hook, foreign) as server:
            account = await diagnostics.require_login(server, self.sandbox)
            if not self._server:
                await diagnostics.require_sandbox(server, self.sandbox)
            if not server.hook_trust:
                log.warning("Codex runs no hook of ours, so a release may cost a model request.")
            server.relay_config = self._reroute(server.config, account) if self._reroute else {}
            async with self._replaced:
                self._server = server
                self._replaced.notify_all()
            reports.send(Ready())
            try:
                await asyncio.shield(server.reading)
            finally:
                reports.send(Down())

    async def connected(self) -> AppServer:
        """Return the running Codex, waiting for as long as a restart takes. Raises `RpcError`."""
        if problem := self.sandbox.moved_folder_problem():  # Codex stays down until that is fixed
            raise RpcError(problem)
        if self.up and (server := self._server) and server.has_old_login:
            await server.spare.wait()
            if server.idle and not server.rpc.gone:
                log.info("Codex has a new login, so it is restarted.")
                server.rpc.gone = True
                self.tasks.spawn(server.rpc.close())
        async with self._replaced:
            await self._replaced.wait_for(lambda: self.up)
        assert self._server
        return self._server

    async def reachable(self) -> AppServer:
        """Like `connected`, but raise `AgentError` if Codex is not back within a few seconds."""
        try:
            async with self.clock.timeout(servers.RESPONSE_TIMEOUT_S):
                return await self.connected()
        except RpcError as error:
            raise AgentError(str(error)) from None
        except TimeoutError:
            raise AgentError("Codex is not running just now. Please try again shortly.") from None

    @asynccontextmanager
    async def quarantine(self, deaths: int) -> AsyncIterator[None]:
        """Run last recovery attempts one at a time, so that input that crashes Codex fails alone.

        `deaths` is how often Codex has died during the conversation's latest runs.
        """
        async with AsyncExitStack() as held:
            if deaths >= limits.RECOVERIES:
                with suppress(TimeoutError):
                    async with self.clock.timeout(QUARANTINE_S):
                        await held.enter_async_context(self._quarantine)
            yield
