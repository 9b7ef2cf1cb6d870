"""Keeps the configured MCP servers connected, takes in what they push, and offers their tools."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress

import anyio
from mcp.shared.exceptions import ConnectionClosedError, MCPError, RequestTimeoutError

from runtime.events import event, tools, transport
from runtime.events.connection import Connection
from runtime.events.handover import hand_over
from runtime.events.pushes import Push
from runtime.prompting.envelope import defuse
from runtime.prompting.wording import Wording
from runtime.protocols.agent import ToolCall, ToolResult, Toolset
from runtime.protocols.channel import Accept
from runtime.protocols.messages import Address, Inbound
from runtime.support.clock import Clock, backoff
from runtime.support.errors import LastwordError
from runtime.support.memos import Memos
from runtime.support.options import SourceOptions
from runtime.support.secrets import scrub

log = logging.getLogger(__name__)

READY_S = 8
STEADY_S = 30  # a connection that lasted this long starts the back-off afresh
BATCH = 100  # events in one commit
QUEUED = 1_000  # events not yet committed; then the server has to wait


class Sources:
    def __init__(
        self,
        options: Mapping[str, SourceOptions],
        default_target: Address | None,
        accept: Accept,
        memos: Memos,
        clock: Clock,
        env: Mapping[str, str],
        wording: Wording,
    ) -> None:
        self._wording = wording
        self._sources = {
            namespace: _Source(name, options[name], default_target, accept, memos, clock, env)
            for namespace, name in tools.safe_names(sorted(options), "source_").items()
        }

    async def run(self) -> None:
        """Until cancelled."""
        # Under anyio's cancellation, unlike asyncio's, the SDK finishes stopping its children.
        async with anyio.create_task_group() as tasks:
            for source in self._sources.values():
                tasks.start_soon(source.stay_connected)
                tasks.start_soon(source.take_in)
            await anyio.sleep_forever()

    async def ready(self) -> None:
        """Waits a little, so that the first turn starts with the tools that it will keep."""
        with suppress(TimeoutError):
            async with asyncio.timeout(READY_S):
                for source in self._sources.values():
                    await source.tried.wait()

    def toolsets(self) -> Sequence[Toolset]:
        return [
            tools.toolset(namespace, source.name, source.listing, self._wording)
            for namespace, source in self._sources.items()
            if source.listing["tools"]  # Codex refuses an empty namespace
        ]

    async def call(self, call: ToolCall) -> ToolResult:
        source = self._sources.get(call.namespace)
        tool = tools.tool_names(source.listing).get(call.name) if source else None
        if source is None or tool is None:
            return self._failure("unknown", name=call.name)
        if not isinstance(call.arguments, dict | None):
            return self._failure("arguments")
        if not source.connection.up:
            return self._failure("down", source=source.name)
        try:
            reply = await source.connection.call(tool, call.arguments or {})
        except (ConnectionClosedError, RequestTimeoutError):
            return self._failure("unanswered", source=source.name)
        except (MCPError, ValueError, RuntimeError) as error:  # refused, or a malformed reply
            return self._failure("failed", reason=defuse(_reason(error)))
        return tools.result(reply, self._wording)

    def _failure(self, key: str, **slots: str) -> ToolResult:
        return ToolResult(False, self._wording(f"sources.{key}", **slots))


class _Source:
    def __init__(
        self,
        name: str,
        options: SourceOptions,
        default_target: Address | None,
        accept: Accept,
        memos: Memos,
        clock: Clock,
        env: Mapping[str, str],
    ) -> None:
        self.name = event.source_name(name)
        self._target = (options.target or default_target) if options.surface_notifications else None
        if options.surface_notifications and not self._target:
            raise LastwordError(
                f"sources.{name} has nowhere to send its events. "
                "Set its target, or add a user to telegram.allow_users."
            )
        self._options = options
        self._accept = accept
        self._memos = memos
        self._clock = clock
        self._env = env
        # Events wait here, so that a full inbox does not hold up the answers to tool calls.
        self._waiting = asyncio.Queue[Inbound](QUEUED)
        self._hinted = False
        self.tried = asyncio.Event()  # the latest attempt has listed the tools, or failed
        self.connection = Connection(self.name, self._pushed, self._listed)

    @property
    def listing(self) -> tools.Listing:
        """It outlasts an outage and a restart, since a change of tools starts a new thread."""
        return self._memos.get(f"source:{self.name}") or tools.listing(None, [])

    async def stay_connected(self) -> None:
        loop = asyncio.get_running_loop()
        failures = 0
        while True:
            began = loop.time()
            self.tried.clear()
            try:
                await self.connection.run(transport.connect(self.name, self._options, self._env))
            except Exception as error:
                failures = 1 if loop.time() - began > STEADY_S else failures + 1
                log.warning(
                    "Source %s is not connected: %s. Trying again in %.0f s.",
                    self.name,
                    _reason(error).rstrip("."),
                    backoff(failures),
                )
            self.tried.set()
            await self._clock.sleep(backoff(failures))

    async def take_in(self) -> None:
        while True:
            batch = [await self._waiting.get()]
            await self.tried.wait()  # a turn that began before the listing could not answer
            while len(batch) < BATCH and not self._waiting.empty():
                batch.append(self._waiting.get_nowait())
            await hand_over(self._accept, batch)

    async def _pushed(self, push: Push) -> None:
        if self._target:
            if self._waiting.full():
                self.tried.set()  # the listing is behind this burst, and cannot be waited for
            await self._waiting.put(event.pushed(self.name, self._target, push.text, push.meta))
        elif not self._hinted:
            self._hinted = True
            log.info(
                "Source %s pushes events. To pass them on, set its surface_notifications = true.",
                self.name,
            )

    def _listed(self, listing: tools.Listing) -> None:
        log.info("Source %s is connected. Its tools: %d.", self.name, len(listing["tools"]))
        if listing != self.listing:
            self._memos.set(f"source:{self.name}", listing)
        self.tried.set()


def _reason(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return " ".join(scrub(str(error)).split())[:1000] or type(error).__name__
