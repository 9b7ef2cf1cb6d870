"""Keeps one configured MCP server connected, and forwards its notifications to the inbox."""

import asyncio
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING

import anyio
import httpx2
from mcp.shared.exceptions import MCPError

from ..config import SourceOptions
from ..events import event
from ..events.intake import submit_with_retry
from ..types.channel import Accept
from ..types.messages import Address, Inbound
from ..utils.clock import Clock, backoff
from ..utils.errors import LastwordError
from ..utils.memos import Memos
from ..utils.secrets import scrub
from ..workspace import protected_files
from ..workspace.safe_paths import current_folder
from . import http, stdio, tools
from .connection import McpConnection, Push

if TYPE_CHECKING:
    from mcp.client._transport import TransportStreams

log = logging.getLogger(__name__)

STABLE_AFTER_S = 30  # a connection that lasted this long restarts the back-off
MAX_BATCH = 100  # events in one commit
MAX_QUEUED = 1_000  # events not yet committed; past this, the server has to wait
MAX_QUEUED_CHARS = 16_000_000  # the same limit, in characters

# The errors that a server or the network can cause. Anything else is logged with its traceback.
_OUTAGES = (OSError, MCPError, httpx2.HTTPError, anyio.BrokenResourceError)


class McpSource:
    """Keeps one `[sources.NAME]` MCP server connected, for both its tools and its events."""

    def __init__(
        self,
        name: str,
        options: SourceOptions,
        default_target: Callable[[], Address | None],
        accept: Accept,
        memos: Memos,
        clock: Clock,
        env: Mapping[str, str],
    ) -> None:
        self.name = name
        self.role = options.role
        self._initial_target = options.target or default_target()
        self._default_target = default_target
        if options.surface_notifications and not self._initial_target:
            raise LastwordError(
                f"sources.{name} has nowhere to send its events. "
                "Set its target, or allow a person to chat with the bot."
            )
        self._options = options
        self._accept = accept
        self._memos = memos
        self._clock = clock
        self._env = env
        # Events wait here, so that a full inbox does not hold up the answers to tool calls.
        self._queue = asyncio.Queue[Inbound](MAX_QUEUED)
        self._queued_chars = 0
        self._logged_hint = False
        self.attempted = asyncio.Event()  # the latest attempt has listed the tools, or failed
        self.connection = McpConnection(name, self._on_push, self._on_listing, clock)
        # The listing outlasts outages and restarts, so that the model's tools stay the same.
        self.listing = tools.restore_listing(name, memos.get(f"source:{name}"))

    async def stay_connected(self) -> None:
        """Connect to the server, and reconnect with back-off until cancelled."""
        failures = 0
        while True:
            started = self._clock.monotonic()
            self.attempted.clear()
            try:
                transport = _open_transport(self.name, self._options, self._env, self._clock)
                await self.connection.run(transport)
            except Exception as error:
                failures = 1 if self._clock.monotonic() - started > STABLE_AFTER_S else failures + 1
                log.warning(
                    "Source %s is not connected: %s. Trying again in %.0f s.",
                    self.name,
                    describe_error(error).rstrip("."),
                    backoff(failures),
                    exc_info=not _is_outage(error),
                )
            self.attempted.set()
            await self._clock.sleep(backoff(failures))

    async def forward_events(self) -> None:
        """Move queued events to the inbox in batches, until cancelled."""
        while True:
            batch = [await self._queue.get()]
            await self.attempted.wait()  # or the turn would lack the tools to answer with
            while len(batch) < MAX_BATCH and not self._queue.empty():
                batch.append(self._queue.get_nowait())
            await self._submit(batch)
            for inbound in batch:
                self._queued_chars -= len(inbound.text)
                self._queue.task_done()

    async def _submit(self, batch: Sequence[Inbound]) -> None:
        try:
            await submit_with_retry(self._accept, batch, self._clock)
        except Exception:
            if len(batch) == 1:
                log.exception("Source %s: could not accept an event.", self.name)
                return
            for inbound in batch:  # one by one, so that only the faulty event is lost
                await self._submit([inbound])

    async def _on_push(self, push: Push) -> None:
        target = self._options.target or self._default_target() or self._initial_target
        if target and self._options.surface_notifications:
            too_large = self._queued_chars > MAX_QUEUED_CHARS
            if too_large or self._queue.full():
                self.attempted.set()  # the listing is stuck behind this burst, so stop waiting
            if too_large:
                await self._queue.join()
            await self._queue.put(event.pushed(self.name, target, push.text, push.meta))
            self._queued_chars += len(push.text)
        elif not self._logged_hint:
            self._logged_hint = True
            log.info(
                "Source %s pushes events. To pass them on, set its surface_notifications = true.",
                self.name,
            )

    def _on_listing(self, listing: tools.Listing) -> None:
        log.info("Source %s is connected. Its tools: %d.", self.name, len(listing["tools"]))
        if listing != self.listing:
            self._memos.set(f"source:{self.name}", listing)
            self.listing = listing
        self.attempted.set()


def _is_outage(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(_is_outage, error.exceptions))
    return isinstance(error, _OUTAGES)


def describe_error(error: BaseException) -> str:
    """Return an error's cause as one line without secrets, for the log or the model."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    return " ".join(scrub(str(error)).split())[:1000] or type(error).__name__


def _open_transport(
    name: str, options: SourceOptions, env: Mapping[str, str], clock: Clock
) -> AbstractAsyncContextManager["TransportStreams"]:
    """Return the transport for a source: a child process, or streamable HTTP."""
    if options.command:
        extra_env = {key: value.get_secret_value() for key, value in options.env.items()}
        command = os.path.expanduser(options.command)  # noqa: PTH111 (Path would drop a "./")
        argv, folder = [command, *options.args], None
        if options.cwd:
            folder = str(options.cwd)
        elif env.get("PWD") == "/":  # Lastword runs in a workspace, where `python -m x` is unsafe
            argv, folder = protected_files.with_absolute_paths(argv, current_folder()), "/"
        return stdio.connect(name, argv, {**env, **extra_env}, folder, clock)
    headers = {key: value.get_secret_value() for key, value in options.headers.items()}
    return http.connect(str(options.url), headers, clock)
