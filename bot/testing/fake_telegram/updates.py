"""Queues the fake Telegram's updates, and delivers them by `getUpdates` or by webhook."""

import asyncio
import re
from dataclasses import dataclass
from urllib.parse import urlsplit

import aiohttp

from ...runtime.utils.clock import Clock
from ..sync import ChangeNotifier
from .validation import ApiError, Json, bad_request

_RETENTION_S = 24 * 3600
_OFF_BY_DEFAULT = ("message_reaction", "message_reaction_count", "chat_member")


@dataclass(eq=False)
class _QueuedUpdate:
    update: Json
    chat: int | None
    expires: float
    repeat: bool  # deliver it once more, whatever the offset


class UpdateQueue:
    """The updates that the bot has not confirmed. Polling and a webhook exclude each other."""

    def __init__(self, clock: Clock, changes: ChangeNotifier) -> None:
        self.next_id = 1000  # lower it to imitate Telegram's reset after an idle week
        self.allowed: list[str] = []
        self.webhook_url = ""
        self.webhook_secret = ""
        self.webhook_proxy = ""  # a loopback URL to post to instead of a public `webhook_url`
        self.webhook_statuses: list[int | None] = []  # of each attempt; None for no response
        self._clock = clock
        self._changes = changes
        self._queue: list[_QueuedUpdate] = []
        self._poll: asyncio.Future[None] | None = None
        self._last_poll: tuple[int | None, float] = (None, 0)
        self._webhook_tasks: dict[int | None, asyncio.Task[None]] = {}
        self._last_error: Json = {}

    @property
    def pending(self) -> list[Json]:
        """Return the updates that the bot has not confirmed."""
        return [queued.update for queued in self._queue]

    @property
    def polling(self) -> bool:
        """Return whether a `getUpdates` long poll is waiting."""
        return self._poll is not None and not self._poll.done()

    def push(self, update: Json, chat: int | None = None) -> Json:
        """Queue an update, valid or not. One that already has an `update_id` is a duplicate."""
        kind = next((key for key in update if key != "update_id"), "")
        if (kind not in self.allowed) if self.allowed else (kind in _OFF_BY_DEFAULT):
            return update
        if not (repeat := "update_id" in update):
            update = {"update_id": self.next_id, **update}
            self.next_id += 1
        self._queue.append(_QueuedUpdate(update, chat, self._clock.now() + _RETENTION_S, repeat))
        self.end_poll()
        self._dispatch()
        self._changes.notify()
        return update

    async def poll(self, params: Json) -> list[Json]:
        """Handle `getUpdates`: confirm the updates before the offset, and wait for new ones."""
        if self.webhook_url:
            raise ApiError(
                409,
                "Conflict: can't use getUpdates method while webhook is active; "
                "use deleteWebhook to delete the webhook first",
            )
        self.end_poll(
            "terminated by other getUpdates request; "
            "make sure that only one bot instance is running"
        )
        self.allowed = params.get("allowed_updates", self.allowed)
        offset = int(params.get("offset", 0))
        limit = min(max(int(params.get("limit", 100)), 1), 100)
        now = self._clock.now()
        if self._last_poll[0] == offset and now < self._last_poll[1] + 0.5:
            limit = 1
        self._last_poll = (offset, now)
        self._confirm(offset)
        if not self._queue and (timeout := min(float(params.get("timeout", 0)), 50)):
            self._poll = poll = asyncio.get_running_loop().create_future()
            self._changes.notify()
            try:
                await asyncio.wait_for(poll, timeout)
            except TimeoutError:
                return []
        for queued in self._queue[:limit]:
            queued.repeat = False
        return self.pending[:limit]

    def end_poll(self, conflict: str = "") -> None:
        """End the waiting long poll, with a 409 error if `conflict` is given."""
        if self._poll and not self._poll.done():
            if conflict:
                self._poll.set_exception(ApiError(409, f"Conflict: {conflict}"))
            else:
                self._poll.set_result(None)

    def _confirm(self, offset: int) -> None:
        self._queue = [queued for queued in self._queue if queued.expires > self._clock.now()]
        if offset < 0:
            self._queue = self._queue[offset:]
        elif offset <= self.next_id + 10:  # an offset far past the tail is ignored
            self._queue = [
                queued
                for queued in self._queue
                if queued.repeat or queued.update["update_id"] >= offset
            ]

    async def set_webhook(self, params: Json) -> None:
        url, secret = params.get("url", ""), params.get("secret_token", "")
        if url and not url.startswith("https://") and not _is_loopback(url):
            raise bad_request("bad webhook: An HTTPS URL must be provided for webhook")
        if not re.fullmatch(r"[A-Za-z0-9_-]{0,256}", secret):
            raise bad_request("secret token contains unallowed characters")
        await self.close()
        self.webhook_url, self.webhook_secret = url, secret
        self.allowed = params.get("allowed_updates", self.allowed)
        if params.get("drop_pending_updates"):
            self._queue.clear()
        if url:
            self.end_poll("terminated by setWebhook request")
        self._dispatch()

    def webhook_info(self) -> Json:
        return {
            "url": self.webhook_url,
            "has_custom_certificate": False,
            "pending_update_count": len(self._queue),
            **({"allowed_updates": self.allowed} if self.allowed else {}),
            **(self._last_error if self.webhook_url else {}),
        }

    async def close(self) -> None:
        for task in self._webhook_tasks.values():
            task.cancel()
        await asyncio.gather(*self._webhook_tasks.values(), return_exceptions=True)
        self._webhook_tasks.clear()

    def _dispatch(self) -> None:
        for chat in {queued.chat for queued in self._queue} if self.webhook_url else ():
            if chat not in self._webhook_tasks or self._webhook_tasks[chat].done():
                self._webhook_tasks[chat] = asyncio.create_task(self._deliver_by_webhook(chat))

    async def _deliver_by_webhook(self, chat: int | None) -> None:
        """Post one chat's updates in order, retrying each until the webhook accepts it."""
        delay = 0.0
        while queued := next((queued for queued in self._queue if queued.chat == chat), None):
            status, retry_after = await self._post(queued.update)
            self.webhook_statuses.append(status)
            if (status and 200 <= status < 300) or queued.expires < self._clock.now():
                self._queue.remove(queued)
                delay = 0
                self._changes.notify()
                continue
            reason = (
                f"Wrong response from the webhook: {status}" if status else "Connection refused"
            )
            self._last_error = {
                "last_error_date": int(self._clock.now()),
                "last_error_message": reason,
            }
            self._changes.notify()
            await self._clock.sleep(min(retry_after, 3600) or delay)
            delay = min(max(1, delay * 2), 60)

    async def _post(self, update: Json) -> tuple[int | None, int]:
        url = self.webhook_proxy or self.webhook_url
        if not _is_loopback(url):  # a test never reaches outside the machine
            return None, 0
        secret = self.webhook_secret
        headers = {"X-Telegram-Bot-Api-Secret-Token": secret} if secret else {}
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=60)) as session,
                session.post(url, json=update, headers=headers, allow_redirects=False) as response,
            ):
                wait = response.headers.get("Retry-After", "")
                return response.status, int(wait) if wait.isdecimal() else 0
        except (aiohttp.ClientError, TimeoutError):
            return None, 0


def _is_loopback(url: str) -> bool:
    return urlsplit(url).hostname in ("127.0.0.1", "localhost", "::1")
