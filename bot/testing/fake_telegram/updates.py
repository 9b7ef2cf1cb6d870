"""How updates reach the bot: `getUpdates` or a webhook, never both."""

import asyncio
import re
from dataclasses import dataclass
from urllib.parse import urlsplit

import aiohttp

from ...runtime.utils.clock import Clock
from ..sync import ChangeNotifier
from .validation import ApiError, Json, bad_request

_KEPT_S = 24 * 3600
_OFF_BY_DEFAULT = ("message_reaction", "message_reaction_count", "chat_member")


@dataclass(eq=False)
class _Waiting:
    update: Json
    chat: int | None
    expires: float
    repeat: bool  # served once more, whatever the offset


class UpdateQueue:
    def __init__(self, clock: Clock, changes: ChangeNotifier) -> None:
        self.next_id = 1000  # Telegram picks a random one after an idle week: set it lower
        self.allowed: list[str] = []
        self.webhook_url = ""
        self.webhook_secret = ""
        self.webhook_proxy = ""  # the loopback URL that stands behind a public `webhook_url`
        self.webhook_statuses: list[int | None] = []  # of each attempt; None for no response
        self._clock = clock
        self._changes = changes
        self._queue: list[_Waiting] = []
        self._poll: asyncio.Future[None] | None = None
        self._last_poll: tuple[int | None, float] = (None, 0)
        self._couriers: dict[int | None, asyncio.Task[None]] = {}
        self._last_error: Json = {}

    @property
    def pending(self) -> list[Json]:
        """The updates that the bot has not confirmed."""
        return [waiting.update for waiting in self._queue]

    @property
    def polling(self) -> bool:
        """A `getUpdates` call is waiting."""
        return self._poll is not None and not self._poll.done()

    def push(self, update: Json, chat: int | None = None) -> Json:
        """Queues any update, valid or not. One that has its `update_id` already is a repeat."""
        kind = next((key for key in update if key != "update_id"), "")
        if (kind not in self.allowed) if self.allowed else (kind in _OFF_BY_DEFAULT):
            return update
        if not (repeat := "update_id" in update):
            update = {"update_id": self.next_id, **update}
            self.next_id += 1
        self._queue.append(_Waiting(update, chat, self._clock.now() + _KEPT_S, repeat))
        self.end_poll()
        self._dispatch()
        self._changes.notify()
        return update

    async def poll(self, params: Json) -> list[Json]:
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
        for waiting in self._queue[:limit]:
            waiting.repeat = False
        return self.pending[:limit]

    def end_poll(self, conflict: str = "") -> None:
        if self._poll and not self._poll.done():
            if conflict:
                self._poll.set_exception(ApiError(409, f"Conflict: {conflict}"))
            else:
                self._poll.set_result(None)

    def _confirm(self, offset: int) -> None:
        self._queue = [each for each in self._queue if each.expires > self._clock.now()]
        if offset < 0:
            self._queue = self._queue[offset:]
        elif offset <= self.next_id + 10:  # an offset far past the tail is ignored
            self._queue = [w for w in self._queue if w.repeat or w.update["update_id"] >= offset]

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
        for courier in self._couriers.values():
            courier.cancel()
        await asyncio.gather(*self._couriers.values(), return_exceptions=True)
        self._couriers.clear()

    def _dispatch(self) -> None:
        for chat in {waiting.chat for waiting in self._queue} if self.webhook_url else ():
            if chat not in self._couriers or self._couriers[chat].done():
                self._couriers[chat] = asyncio.create_task(self._carry(chat))

    async def _carry(self, chat: int | None) -> None:
        """One chat's updates, in order: one that keeps failing holds up the rest."""
        delay = 0.0
        while waiting := next((each for each in self._queue if each.chat == chat), None):
            status, retry_after = await self._post(waiting.update)
            self.webhook_statuses.append(status)
            if (status and 200 <= status < 300) or waiting.expires < self._clock.now():
                self._queue.remove(waiting)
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
