"""Receives updates from Telegram, by long polling or through a webhook.

An update is acknowledged to Telegram only after its input is committed.
"""

import asyncio
import importlib
import logging
from collections.abc import Coroutine, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from telegram import User
from telegram.error import Conflict, InvalidToken, TelegramError

from ...runtime.types.channel import Host
from ...runtime.utils.clock import backoff
from ...runtime.utils.errors import LastwordError
from . import errors
from .addresses import TelegramChats
from .client import TelegramClient
from .config import TelegramOptions
from .errors import RateLimited, TelegramUnreachable, TokenRejected
from .parser import UPDATE_TYPES, UpdateParser

if TYPE_CHECKING:
    from aiohttp.web import RouteDef

log = logging.getLogger(__name__)

POLL_S = 25
POLL_GRACE_S = 10.0  # a poll that overruns by this much is abandoned
WEBHOOK_CHECK_S = 60.0
_MENU_TRIES = 5
_STRANGER_TOAST = "Only the people that this bot works for can use its buttons."

Updates = list[dict[str, Any]]


class Prefetcher:
    """Identifies the bot and polls. After `start`, the first of each call is already under way.

    A poll with no offset acknowledges nothing, so Telegram keeps its updates if the bot never
    takes them.
    """

    def __init__(self, client: TelegramClient) -> None:
        self._client = client
        self._identity: asyncio.Task[User] | None = None
        self._updates: asyncio.Task[Updates] | None = None

    def start(self, *, poll: bool) -> None:
        self._identity = asyncio.create_task(self._client.identify())
        if poll:
            self._updates = asyncio.create_task(self._poll(None, POLL_S))

    async def discard(self) -> None:
        """Cancel the early calls that nobody has taken over."""
        tasks = [task for task in (self._identity, self._updates) if task]
        self._identity = self._updates = None
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def identify(self) -> User:
        early, self._identity = self._identity, None
        try:
            return await (early or self._client.identify())
        except Exception:
            await self.discard()  # The early poll would report the same outage once it is over.
            raise

    async def poll(self, offset: int | None, wait_s: int) -> Updates:
        early, self._updates = self._updates, None
        return await (early or self._poll(offset, wait_s))

    async def _poll(self, offset: int | None, wait_s: int) -> Updates:
        return await self._client.raw_updates(
            wait_s + POLL_GRACE_S, offset=offset, timeout=wait_s, allowed_updates=UPDATE_TYPES
        )


class UpdateReceiver:
    """Keeps updates flowing from Telegram to the engine, and retries with back-off."""

    def __init__(
        self,
        client: TelegramClient,
        prefetcher: Prefetcher,
        chats: TelegramChats,
        options: TelegramOptions,
        host: Host,
    ) -> None:
        self.username: str | None = None  # the bot's, once Telegram has been reached
        self._client = client
        self._prefetcher = prefetcher
        self._chats = chats
        self._options = options
        self._host = host
        self._clock = host.clock
        self._parser: UpdateParser | None = None
        self._background: set[asyncio.Task[None]] = set()
        self._menu = host.menu  # as it was last registered
        self._failures = 0
        self._problem: str | None = "Telegram has not been reached yet."
        self._progress_at = host.clock.monotonic()
        self._webhook = None
        if options.webhook_url:
            from .webhook import Webhook  # aiohttp.web is slow to import

            self._webhook = Webhook(self._client, options.webhook_url)

    def routes(self) -> list["RouteDef"]:
        return [self._webhook.route(self._accept)] if self._webhook else []

    def problem(self) -> str | None:
        """Return the reason why messages may not be arriving, if any."""
        quiet_s = self._clock.monotonic() - self._progress_at
        usual_s = WEBHOOK_CHECK_S if self._webhook else POLL_S + POLL_GRACE_S
        if not self._problem and quiet_s > 2 * usual_s:
            return f"No exchange with Telegram has finished for {quiet_s:.0f} s."
        return self._problem

    async def run(self) -> None:
        """Receive until cancelled.

        Raises `LastwordError` if the token or the webhook is rejected.
        """
        try:
            self._parser = UpdateParser(
                await self._identify(),
                self._chats,
                self._host.memos,
                commands=self._host.commands,
                hear_everything=self._options.hear_everything,
                reject_press=lambda press: self._spawn(self._reject_press(press)),
            )
            self._spawn(self._finish_startup())
            await (self._maintain_webhook() if self._webhook else self._poll())
        except InvalidToken:
            raise TokenRejected from None
        finally:
            self._problem = "Messages are no longer being taken in."
            for task in self._background:
                task.cancel()
            await asyncio.gather(*self._background, return_exceptions=True)

    async def _identify(self) -> User:
        while True:
            try:
                me = await self._prefetcher.identify()
            except TelegramUnreachable as error:
                await self._back_off(str(error))
            else:
                self.username = me.username
                log.info("Listening as @%s.", me.username)
                self._record_success()
                return me

    async def _poll(self) -> None:
        offset: int | None = None
        wait_s = POLL_S
        while True:
            try:
                batch = await self._get_updates(offset, wait_s)
                if batch:
                    await self._accept(batch)
            except InvalidToken:
                raise
            except Conflict:
                wait_s = POLL_S
                await self._back_off(
                    "Another program is reading this bot's messages, and takes some of them. "
                    "Stop it, or give Lastword a token of its own."
                )
            except Exception as error:
                wait_s = 0  # so that the health check notices a recovery at once
                await self._back_off(_explain(error), error)
            else:
                # Update ids can go down, so each offset is used only once. An old offset could
                # acknowledge updates that were never received.
                ids = [
                    update["update_id"] for update in batch if type(update.get("update_id")) is int
                ]
                offset, wait_s = ids[-1] + 1 if ids else None, POLL_S
                self._record_success()

    async def _get_updates(self, offset: int | None, wait_s: int) -> Updates:
        """Poll once, first removing the bot's webhook if that prevents polling."""
        try:
            return await self._prefetcher.poll(offset, wait_s)
        except Conflict as error:
            if not errors.mentions(error, "webhook is active"):
                raise
        log.warning("Removing the bot's webhook in order to poll. Waiting messages are kept.")
        await self._client.delete_webhook(drop_pending_updates=False)
        return await self._prefetcher.poll(offset, wait_s)

    async def _maintain_webhook(self) -> None:
        assert self._webhook
        while True:
            try:
                problem = await self._webhook.ensure()
            except (InvalidToken, LastwordError):
                raise
            except Exception as error:
                await self._back_off(_explain(error), error)
            else:
                self._record_success(problem)
                await self._clock.wait(WEBHOOK_CHECK_S)

    async def _accept(self, batch: Sequence[Mapping[str, Any]]) -> None:
        if not self._parser:
            raise LastwordError("The bot is still starting.")
        # Commit even with no input, to store what the parser recorded, such as a group's new id.
        await self._host.accept([inbound for raw in batch for inbound in self._parser.parse(raw)])

    def _record_success(self, problem: str | None = None) -> None:
        if problem and problem != self._problem:
            log.warning("%s", problem)
        elif self._failures:
            log.info("Messages are coming in again.")
        self._failures, self._problem, self._progress_at = 0, problem, self._clock.monotonic()
        if (menu := self._host.menu) != self._menu:  # after a reload
            self._menu = menu
            self._spawn(self._register_menu())

    async def _back_off(self, problem: str, error: Exception | None = None) -> None:
        """Record a failure for the health check, and wait before the next attempt."""
        if problem != self._problem:
            log.warning("%s Trying again.", problem, exc_info=errors.if_unexpected(error))
        self._failures += 1
        self._problem = problem
        if isinstance(error, RateLimited):
            await self._clock.sleep(error.seconds)
        else:
            await self._clock.sleep(backoff(self._failures, maximum=15))

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background_ended)

    def _background_ended(self, task: asyncio.Task[None]) -> None:
        self._background.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("A side task of Telegram's intake raised.", exc_info=error)

    async def _finish_startup(self) -> None:
        """Load the Markdown renderer and register the command menu, in the background."""
        await asyncio.to_thread(importlib.import_module, "lastword.channels.markdown.rendering")
        await self._register_menu()

    async def _register_menu(self) -> None:
        for tries in range(1, _MENU_TRIES + 1):
            try:
                await self._client.set_my_commands(list(self._host.menu.items()))
                break
            except TelegramError as error:
                log.warning("The command menu is not registered yet: %s.", errors.describe(error))
                await self._clock.sleep(backoff(tries, first=5, maximum=60))

    async def _reject_press(self, press: str) -> None:
        with suppress(TelegramError):
            await self._client.answer_callback_query(press, _STRANGER_TOAST)


def _explain(error: Exception) -> str:
    what = "A call to Telegram failed" if isinstance(error, TelegramError) else "Intake failed"
    return f"{what}: {errors.describe(error).rstrip('.')}."
