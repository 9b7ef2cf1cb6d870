"""Finds and deletes a status message whose id never reached the bot.

That happens if Telegram's response is lost, or if the bot is killed during the call. No method
lists a chat's messages, but their ids count up. So before a status is sent, a memo notes the ids
that it may get, and each id that turns out to be another message's is struck off. After the next
confirmed send, the lower ids that remain are probed by taking their buttons away. That changes
nothing in a person's message or in one without buttons, and otherwise returns the message's text.
So a search must never reach an earlier message with buttons. After a restart, the newest known id
can be that of an update which waited while the bot sent more. Hence another memo holds the id of
each chat's latest message with buttons, and a search begins above it.

A draft (`sendMessageDraft`) would expire by itself, but Telegram for Android disables the send
button while one shows, so nobody could steer the turn.
"""

import asyncio
import logging
import zlib
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

from telegram.error import BadRequest, NetworkError, TelegramError

from ...runtime.types.channel import Host, Result, Retry, Sent, Unknown
from ...runtime.utils.clock import backoff
from ...runtime.utils.errors import Stopped
from ...runtime.utils.memos import POSITION
from .addresses import NAME
from .client import TelegramClient
from .errors import RateLimited

log = logging.getLogger(__name__)

# By chat: the `ids` that a lost status may have, and a checksum of each one's text in `texts`.
_MEMO = f"{POSITION}{NAME}:status in doubt:"
_BUTTONS_MEMO = f"{POSITION}{NAME}:latest buttons:"  # by chat
_CANDIDATES = 20  # ids also go to messages that the bot never sees
_MAX_LOST = 3  # in one chat, at one time
_MAX_CHATS = 1_000  # whose newest id is remembered
_TRIES = 6


class LostStatuses:
    """Watches every send, and searches a chat in which a status message may have been lost."""

    def __init__(self, client: TelegramClient, host: Host) -> None:
        self._client = client
        self._host = host
        self._newest: dict[int, int] = {}  # the highest known id, with the latest chat last
        self._sending: Counter[int] = Counter()
        self._searches: dict[int, asyncio.Task[None]] = {}

    def saw(self, chat: int, message_id: int) -> None:
        """Take note of a new message in a chat, from a person or from the bot."""
        self._newest[chat] = max(self._newest.pop(chat, 0), message_id)
        if len(self._newest) > _MAX_CHATS:
            del self._newest[next(iter(self._newest))]
        ids, texts = self._doubt(chat)
        if message_id in ids:
            self._store(chat, ids - {message_id}, texts)

    async def send_status(
        self, chat: int, text: str, send: Callable[[], Awaitable[Result]]
    ) -> Result:
        """Send a new status message. If it is lost, it will be deleted, so it may be sent again."""
        if not (newest := self._newest.get(chat)):
            return await self.send(chat, send)  # a search might reach the bot's earlier messages
        ids, texts = self._doubt(chat)
        if len(texts) >= _MAX_LOST:
            return Retry("the earlier status messages have not been found yet")
        newest = max(newest, self._host.memos.get(f"{_BUTTONS_MEMO}{chat}") or 0)
        candidates = range(newest + 1, newest + 1 + _CANDIDATES)
        self._store(chat, {*ids, *candidates}, [*texts, checksum := _checksum(text)])
        try:
            await self._host.accept([])  # commits the memo
        except Stopped:
            self._resolve(chat, [checksum])
            return Retry("the bot is stopping")

        async def send_and_resolve() -> Result:
            if isinstance(result := await send(), Unknown):
                return Retry(result.reason)
            self._resolve(chat, [checksum])
            return result

        return await self.send(chat, send_and_resolve)

    async def send(
        self, chat: int, send: Callable[[], Awaitable[Result]], *, keeps_buttons: bool = False
    ) -> Result:
        """Make a call that may create a message. No search touches one that `keeps_buttons`."""
        was_alone = chat not in self._sending
        self._sending[chat] += 1
        try:
            result = await send()
        finally:
            self._sending -= Counter([chat])
        if isinstance(result, Sent) and result.message_id:
            self.saw(chat, message_id := int(result.message_id))
            if keeps_buttons:
                self._host.memos.set(f"{_BUTTONS_MEMO}{chat}", self._newest[chat])
            ids, texts = self._doubt(chat)
            # A call that overlaps this one may hold a lower id that is not struck off yet.
            if texts and chat not in self._sending and chat not in self._searches:
                earlier = sorted(other for other in ids if other < message_id)
                search = self._search(chat, earlier, texts, is_complete=was_alone)
                self._searches[chat] = asyncio.create_task(search)
        return result

    def delete_chat(self, chat: int) -> None:
        self._store(chat, set(), [])
        self._host.memos.set(f"{_BUTTONS_MEMO}{chat}", None)

    async def close(self) -> None:
        for task in (searches := list(self._searches.values())):
            task.cancel()
        await asyncio.gather(*searches, return_exceptions=True)

    async def _search(
        self, chat: int, ids: list[int], texts: list[int], *, is_complete: bool
    ) -> None:
        """Delete the lost statuses among `ids`. Unless `is_complete`, one may have a higher id."""
        missing = list(texts)
        try:
            while ids and missing:
                where = {"chat_id": chat, "message_id": ids.pop(0)}
                message = await self._call("editMessageReplyMarkup", where)
                if message and (checksum := _checksum(message.get("text", ""))) in missing:
                    missing.remove(checksum)
                    await self._call("deleteMessage", where)
                else:
                    await self._host.clock.sleep(1)  # leaves the rate limit to real messages
            found = list((Counter(texts) - Counter(missing)).elements())
            self._resolve(chat, texts if is_complete else found)
        except TelegramError:
            log.info("The search for a lost status in chat %d waits for the next send.", chat)
        finally:
            del self._searches[chat]

    async def _call(self, method: str, parameters: dict[str, int]) -> Any:
        """Return a call's result, or None if Telegram refuses it. Raises `TelegramError`."""
        for failures in range(1, _TRIES):
            try:
                return await self._client.call(method, None, **parameters)
            except BadRequest:
                return None
            except RateLimited as error:
                await self._host.clock.sleep(error.seconds)
            except NetworkError:
                await self._host.clock.sleep(backoff(failures, maximum=30))
        raise NetworkError("Telegram does not answer")

    def _resolve(self, chat: int, settled: list[int]) -> None:
        ids, texts = self._doubt(chat)
        self._store(chat, ids, list((Counter(texts) - Counter(settled)).elements()))

    def _doubt(self, chat: int) -> tuple[set[int], list[int]]:
        memo = self._host.memos.get(f"{_MEMO}{chat}") or {"ids": [], "texts": []}
        return set(memo["ids"]), memo["texts"]

    def _store(self, chat: int, ids: set[int], texts: list[int]) -> None:
        memo = {"ids": sorted(ids), "texts": texts} if texts else None
        self._host.memos.set(f"{_MEMO}{chat}", memo)


def _checksum(text: str) -> int:
    return zlib.crc32("".join(text.split()).encode())
