"""One configured MCP server."""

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
from .connection import Connection, Push

if TYPE_CHECKING:
    from mcp.client._transport import TransportStreams

log = logging.getLogger(__name__)

STEADY_S = 30  # a connection that lasted this long starts the back-off afresh
BATCH = 100  # events in one commit
QUEUED = 1_000  # events not yet committed; then the server has to wait
QUEUED_CHARS = 16_000_000  # likewise

# What a server or the network can cause. Anything else is logged with its traceback.
_OUTAGES = (OSError, MCPError, httpx2.HTTPError, anyio.BrokenResourceError)


class Source:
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
        self._first_target = options.target or default_target()
        self._default_target = default_target
        if options.surface_notifications and not self._first_target:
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
        self._waiting = asyncio.Queue[Inbound](QUEUED)
        self._waiting_chars = 0
        self._hinted = False
        self.tried = asyncio.Event()  # the latest attempt has listed the tools, or failed
        self.connection = Connection(name, self._pushed, self._listed, clock)
        # It outlasts an outage and a restart, so that the model's tools do not come and go.
        self.listing = tools.remembered(name, memos.get(f"source:{name}"))

    async def stay_connected(self) -> None:
        failures = 0
        while True:
            began = self._clock.monotonic()
            self.tried.clear()
            try:
                link = _open_transport(self.name, self._options, self._env, self._clock)
                await self.connection.run(link)
            except Exception as error:
                failures = 1 if self._clock.monotonic() - began > STEADY_S else failures + 1
                log.warning(
                    "Source %s is not connected: %s. Trying again in %.0f s.",
                    self.name,
                    describe_error(error).rstrip("."),
                    backoff(failures),
                    exc_info=not _is_outage(error),
                )
            self.tried.set()
            await self._clock.sleep(backoff(failures))

    async def take_in(self) -> None:
        while True:
            batch = [await self._waiting.get()]
            await self.tried.wait()  # a turn that began before the listing could not answer
            while len(batch) < BATCH and not self._waiting.empty():
                batch.append(self._waiting.get_nowait())
            await self._hand_over(batch)
            for each in batch:
                self._waiting_chars -= len(each.text)
                self._waiting.task_done()

    async def _hand_over(self, batch: Sequence[Inbound]) -> None:
        try:
            await submit_with_retry(self._accept, batch, self._clock)
        except Exception:
            if len(batch) == 1:
                log.exception("Source %s: an event could not be taken in.", self.name)
                return
            for each in batch:  # so that only the one at fault is lost
                await self._hand_over([each])

    async def _pushed(self, push: Push) -> None:
        target = self._options.target or self._default_target() or self._first_target
        if target and self._options.surface_notifications:
            crowded = self._waiting_chars > QUEUED_CHARS
            if crowded or self._waiting.full():
                self.tried.set()  # the listing is behind this burst, and cannot be waited for
            if crowded:
                await self._waiting.join()
            await self._waiting.put(event.pushed(self.name, target, push.text, push.meta))
            self._waiting_chars += len(push.text)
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
            self.listing = listing
        self.tried.set()


def _is_outage(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(_is_outage, error.exceptions))
    return isinstance(error, _OUTAGES)


def describe_error(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    return " ".join(scrub(str(error)).split())[:1000] or type(error).__name__


def _open_transport(
    name: str, options: SourceOptions, env: Mapping[str, str], clock: Clock
) -> AbstractAsyncContextManager["TransportStreams"]:
    if options.command:
        own = {key: value.get_secret_value() for key, value in options.env.items()}
        command = os.path.expanduser(options.command)  # noqa: PTH111 (Path would drop a "./")
        words, folder = [command, *options.args], None
        if options.cwd:
            folder = str(options.cwd)
        elif env.get("PWD") == "/":  # Lastword runs in a workspace, where `python -m x` is not safe
            words, folder = protected_files.with_absolute_paths(words, current_folder()), "/"
        return stdio.connect(name, words, {**env, **own}, folder, clock)
    headers = {key: value.get_secret_value() for key, value in options.headers.items()}
    return http.connect(str(options.url), headers, clock)
