"""Takes updates from Telegram, which hears that one arrived only after it is committed."""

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
from .parser import KINDS, UpdateParser

if TYPE_CHECKING:
    from aiohttp.web import RouteDef

log = logging.getLogger(__name__)

POLL_S = 25
POLL_GRACE_S = 10.0  # a poll that takes this much longer hangs, and is dropped
WEBHOOK_CHECK_S = 60.0
_MENU_TRIES = 5
_STRANGER_TOAST = "Only the people that this bot works for can use its buttons."


class UpdateReceiver:
    def __init__(
        self, client: TelegramClient, chats: TelegramChats, options: TelegramOptions, host: Host
    ) -> None:
        self.username: str | None = None  # the bot's, once Telegram has been reached
        self._client = client
        self._chats = chats
        self._options = options
        self._host = host
        self._clock = host.clock
        self._reader: UpdateParser | None = None
        self._errands: set[asyncio.Task[None]] = set()
        self._failures = 0
        self._problem: str | None = "Telegram has not been reached yet."
        self._progress_at = host.clock.monotonic()
        self._webhook = None
        if options.webhook_url:
            from .webhook import Webhook  # aiohttp.web is slow to import

            self._webhook = Webhook(self._client, options.webhook_url)

    def routes(self) -> list["RouteDef"]:
        return [self._webhook.route(self._take)] if self._webhook else []

    def problem(self) -> str | None:
        """Why messages may not be coming in."""
        quiet_s = self._clock.monotonic() - self._progress_at
        usual_s = WEBHOOK_CHECK_S if self._webhook else POLL_S + POLL_GRACE_S
        if not self._problem and quiet_s > 2 * usual_s:
            return f"No exchange with Telegram has finished for {quiet_s:.0f} s."
        return self._problem

    async def run(self) -> None:
        """Until cancelled. Raises `LastwordError` if the token or the webhook is rejected."""
        try:
            self._reader = UpdateParser(
                await self._identify(),
                self._chats,
                self._host.memos,
                commands=self._host.commands,
                hear_everything=self._options.hear_everything,
                turn_away=lambda press: self._start(self._turn_away(press)),
            )
            self._start(self._settle_in())
            await (self._keep_webhook() if self._webhook else self._poll())
        except InvalidToken:
            raise TokenRejected from None
        finally:
            self._problem = "Messages are no longer being taken in."
            for errand in self._errands:
                errand.cancel()
            await asyncio.gather(*self._errands, return_exceptions=True)

    async def _identify(self) -> User:
        while True:
            try:
                me = await self._client.identify()
            except TelegramUnreachable as error:
                await self._failed(str(error))
            else:
                self.username = me.username
                log.info("Listening as @%s.", me.username)
                self._succeeded()
                return me

    async def _poll(self) -> None:
        offset: int | None = None
        wait_s = POLL_S
        while True:
            try:
                batch = await self._updates(offset, wait_s)
                if batch:
                    await self._take(batch)
            except InvalidToken:
                raise
            except Conflict:
                wait_s = POLL_S
                await self._failed(
                    "Another program is reading this bot's messages, and takes some of them. "
                    "Stop it, or give Lastword a token of its own."
                )
            except Exception as error:
                wait_s = 0  # so that a recovery shows at once
                await self._failed(_explain(error), error)
            else:
                # Ids can go down, so an offset is used once: kept, it could confirm unseen updates.
                ids = [each["update_id"] for each in batch if type(each.get("update_id")) is int]
                offset, wait_s = ids[-1] + 1 if ids else None, POLL_S
                self._succeeded()

    async def _updates(self, offset: int | None, wait_s: int) -> list[dict[str, Any]]:
        def poll() -> Coroutine[None, None, list[dict[str, Any]]]:
            return self._client.raw_updates(
                wait_s + POLL_GRACE_S, offset=offset, timeout=wait_s, allowed_updates=KINDS
            )

        try:
            return await poll()
        except Conflict as error:
            if not errors.says(error, "webhook is active"):
                raise
        log.warning("Removing the bot's webhook in order to poll. Waiting messages are kept.")
        await self._client.delete_webhook(drop_pending_updates=False)
        return await poll()

    async def _keep_webhook(self) -> None:
        assert self._webhook
        while True:
            try:
                problem = await self._webhook.ensure()
            except (InvalidToken, LastwordError):
                raise
            except Exception as error:
                await self._failed(_explain(error), error)
            else:
                self._succeeded(problem)
                await self._clock.wait(WEBHOOK_CHECK_S)

    async def _take(self, batch: Sequence[Mapping[str, Any]]) -> None:
        if not self._reader:
            raise LastwordError("The bot is still starting.")
        # Even with no input, the commit covers what the reader noted, such as a group's new id.
        await self._host.accept([inbound for raw in batch for inbound in self._reader.read(raw)])

    def _succeeded(self, problem: str | None = None) -> None:
        if problem and problem != self._problem:
            log.warning("%s", problem)
        elif self._failures:
            log.info("Messages are coming in again.")
        self._failures, self._problem, self._progress_at = 0, problem, self._clock.monotonic()

    async def _failed(self, problem: str, error: Exception | None = None) -> None:
        if problem != self._problem:
            log.warning("%s Trying again.", problem, exc_info=errors.unforeseen(error))
        self._failures += 1
        self._problem = problem
        wait_s = (
            error.seconds if isinstance(error, RateLimited) else backoff(self._failures, maximum=15)
        )
        await self._clock.sleep(wait_s)

    def _start(self, errand: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(errand)
        self._errands.add(task)
        task.add_done_callback(self._errand_ended)

    def _errand_ended(self, task: asyncio.Task[None]) -> None:
        self._errands.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("A side task of Telegram's intake raised.", exc_info=error)

    async def _settle_in(self) -> None:
        """What can wait until the first poll is on its way."""
        await asyncio.to_thread(importlib.import_module, "lastword.channels.markdown.rendering")
        for tries in range(1, _MENU_TRIES + 1):
            try:
                await self._client.set_my_commands(list(self._host.commands.items()))
                break
            except TelegramError as error:
                log.warning("The command menu is not registered yet: %s.", errors.describe(error))
                await self._clock.sleep(backoff(tries, first=5, maximum=60))

    async def _turn_away(self, press: str) -> None:
        with suppress(TelegramError):
            await self._client.answer_callback_query(press, _STRANGER_TOAST)


def _explain(error: Exception) -> str:
    what = "A call to Telegram failed" if isinstance(error, TelegramError) else "Intake failed"
    return f"{what}: {errors.describe(error).rstrip('.')}."
