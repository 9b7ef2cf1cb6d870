"""Serves a fake Telegram Bot API over HTTP, with Telegram's limits and injectable faults."""

import asyncio
import json
import math
import random
import re
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from itertools import chain, repeat
from pathlib import PurePosixPath
from typing import Any

from aiohttp import web

from ...runtime.utils.clock import Clock
from ..http_server import LoopbackServer, drop
from ..sync import Gate
from . import validation
from .faults import TelegramFault
from .methods import SENDS, ApiMethods
from .state import File, Message, Room, is_status
from .updates import UpdateQueue
from .users import Person
from .validation import ApiError, Json

_SERVER_METHODS = (
    "download",
    "getMe",
    "getUpdates",
    "setWebhook",
    "deleteWebhook",
    "getWebhookInfo",
)
_ROUTE = re.compile(r"(/file)?/bot(\d+:[^/]+)/(.+)")
_JSON_FIELD = re.compile(  # in a form, these come as JSON and the rest as plain text
    r"(caption_)?entities|reply_(markup|parameters)|link_preview_options|allowed_updates|commands"
    r"|scope|reaction|media|disable_\w+|allow_\w+|drop_pending_updates|show_alert|offset|limit"
    r"|timeout|(reply_to_)?message_id|message_thread_id"
)


@dataclass(eq=False)
class ApiCall:
    """One Bot API request that the bot made, and its outcome."""

    method: str
    params: Json
    at: float  # on the fake server's clock
    fault: TelegramFault | None = None
    status: int | None = None  # None while pending, or if the connection was dropped
    error: str | None = None
    result: Any = field(default=None, repr=False)

    @property
    def chat(self) -> int | None:
        chat = str(self.params.get("chat_id", ""))
        return int(chat) if chat.lstrip("-").isdecimal() else None

    @property
    def text(self) -> str:
        return str(self.params.get("text") or self.params.get("caption") or "")


@dataclass
class _FaultPlan:
    """A sequence of faults for the calls that match a filter."""

    method: str | None
    text: str
    chat: int | None
    faults: Iterator[TelegramFault | None]

    def matches(self, call: ApiCall) -> bool:
        if self.text not in call.text or self.chat not in (None, call.chat):
            return False
        if self.method:
            return self.method in ("*", call.method)
        keyboard = (call.params.get("reply_markup") or {}).get("inline_keyboard") or []
        return call.method in SENDS and not is_status(keyboard)


class FakeTelegram(LoopbackServer):
    """A fake Bot API server. Set `telegram.api_url` to `url`, and `telegram.token` to `token`."""

    max_body_bytes = validation.LOCAL_UPLOAD_BYTES

    def __init__(self, clock: Clock | None = None, *, rate_limits: bool = False) -> None:
        super().__init__()
        self.url = f"http://127.0.0.1:{self.port}"
        self.token = "7000000001:not-a-real-token-for-the-fake-bot-api"
        self.username = "lastword_bot"
        self.privacy_mode = False
        self.rate_limits = rate_limits
        self.clock = clock or Clock()
        self.calls: list[ApiCall] = []
        self.updates = UpdateQueue(self.clock, self.changes)
        self.methods = ApiMethods(self.clock, lambda: self.me)
        self.rooms = self.methods.rooms
        self._fault_plans: list[_FaultPlan] = []
        self._flood_until: dict[int | None, float] = {}
        self._recent: defaultdict[object, deque[float]] = defaultdict(deque)

    @property
    def me(self) -> Json:
        bot_id = int(self.token.partition(":")[0])
        return {"id": bot_id, "is_bot": True, "first_name": "Lastword", "username": self.username}

    @property
    def messages(self) -> list[Message]:
        """Return every message that the bot has sent, including deleted ones, oldest first."""
        everything = (m for room in self.rooms.values() for m in room.messages.values())
        return sorted((m for m in everything if m.from_bot), key=lambda m: m.shown_at)

    def called(self, method: str) -> list[ApiCall]:
        """Return the bot's calls of one API method."""
        return [call for call in self.calls if call.method == method]

    # Users and chats

    def person(
        self,
        id: int = 1001,
        name: str = "Ann",
        *,
        group: int | None = None,
        topic: int | None = None,
    ) -> Person:
        """Return a user in their private chat or in a group, creating the chat and topic if new."""
        chat = id if group is None else group
        room = self.rooms.setdefault(chat, Room(chat, name if group is None else "Team"))
        user = {"id": id, "is_bot": False, "first_name": name}
        if topic is not None and (topic == 1 or room.type == "group"):
            raise ValueError(
                "A topic needs an id above 1, and a supergroup (-100…) or private chat."
            )
        if topic is not None and topic not in room.topics:
            room.add_topic(topic, user, self.clock.now(), name=f"Topic {topic}")
        return Person(self, user, room, topic)

    def upgrade(self, group: int, to: int | None = None) -> int:
        """Upgrade a group to a supergroup, and return its new id."""
        old, to = self.rooms[group], to or group - 10**12
        new = self.rooms[to] = Room(to, old.title)
        old.upgraded_to = to
        admin = {"id": 1001, "is_bot": False, "first_name": "Ann"}
        for room, key, other in (
            (old, "migrate_to_chat_id", to),
            (new, "migrate_from_chat_id", group),
        ):
            notice = room.add(admin, self.clock.now())
            notice.extra[key] = other
            self.updates.push({"message": notice.to_json()}, room.id)
        return to

    def delete_topic(self, chat: int, topic: int) -> None:
        del self.rooms[chat].topics[topic]
        for message in self.rooms[chat].messages.values():
            message.deleted |= message.topic == topic

    # Faults

    def fail(
        self,
        *faults: TelegramFault | None,
        method: str | None = None,
        text: str = "",
        chat: int | None = None,
        times: int | None = 1,
    ) -> None:
        """Apply these faults to the next matching calls, one each. None lets a call succeed.

        Without `method`, any new message matches, except the status message. "*" matches every
        method, and "download" matches file downloads. `times=None` repeats the faults until `heal`
        is called.
        """
        if not all(isinstance(fault, TelegramFault | None) for fault in faults):
            raise TypeError("Call each fault, as in fail(lost_response()).")
        rounds = repeat(faults) if times is None and faults else repeat(faults, times or 0)
        self._add_fault_plan(_FaultPlan(method, text, chat, chain.from_iterable(rounds)))

    def fail_randomly(
        self, chances: Mapping[TelegramFault, float], *, seed: int, method: str | None = None
    ) -> None:
        """Apply each fault to each call with its given probability, until `heal` is called."""
        rng = random.Random(seed)
        faults, weights = [*chances, None], [*chances.values(), 1 - sum(chances.values())]
        self._add_fault_plan(
            _FaultPlan(method, "", None, (rng.choices(faults, weights)[0] for _ in repeat(0)))
        )

    def hold(
        self,
        *,
        method: str | None = None,
        text: str = "",
        chat: int | None = None,
        arrives: bool = False,
    ) -> Gate:
        """Hold the next matching call at a gate, and return the gate.

        The call is held before it takes effect or, with `arrives`, afterwards.
        """
        gate = Gate()
        self.fail(TelegramFault("hold", arrives, gate=gate), method=method, text=text, chat=chat)
        return gate

    def heal(self) -> None:
        """Cancel all the faults that have not happened yet."""
        self._fault_plans.clear()

    @asynccontextmanager
    async def outage(self) -> AsyncIterator[None]:
        """Refuse the bot's connections during the `async with` block. Users can still post."""
        await self._stop_listening()
        await asyncio.sleep(0.01)  # lets the bot's pool see its idle connections close
        try:
            yield
        finally:
            await self.start()

    async def close(self) -> None:
        await self.updates.close()
        await super().close()

    def _add_fault_plan(self, plan: _FaultPlan) -> None:
        if plan.method not in (None, "*", *_SERVER_METHODS, *self.methods.table):
            raise ValueError(f"The fake Telegram has no method {plan.method!r}.")
        self._fault_plans.append(plan)
        if plan.method in ("getUpdates", "*"):
            self.updates.end_poll()  # otherwise a pending long poll would miss the fault

    def _next_fault(self, call: ApiCall) -> TelegramFault | None:
        for plan in [plan for plan in self._fault_plans if plan.matches(call)]:
            for fault in plan.faults:
                return fault
            self._fault_plans.remove(plan)
        return None

    # Serving

    async def _serve(self, request: web.Request) -> web.StreamResponse:
        if not (route := _ROUTE.fullmatch(request.path)):
            return _error(ApiError(404, "Not Found"))
        is_file, token, name = route.groups()
        try:
            params = {"path": name} if is_file else await _params(request)
        except ValueError as error:
            return _error(validation.bad_request(f"can't parse the request: {error}"))
        call = ApiCall("download" if is_file else name, params, self.clock.now())
        self.calls.append(call)
        try:
            if token != self.token:
                raise ApiError(401, "Unauthorized")
            response = await self._answer(call, request)
            call.status = response.status
            return response
        except ApiError as error:
            call.status, call.error = error.code, str(error)
            return _error(error)
        finally:
            self.changes.notify()

    async def _answer(self, call: ApiCall, request: web.Request) -> web.Response:
        self._check_rate_limits(call)
        fault = call.fault = self._next_fault(call)
        if fault is None:
            return await self._perform(call)
        response = await self._perform(call) if fault.arrives else None
        if fault.gate:
            self.changes.notify()
            await fault.gate.pass_through()
            return await self._perform(call) if response is None else response
        if fault.status is None:
            drop(request)
        if fault.retry_after:
            if call.chat:
                self._flood_until[call.chat] = self.clock.now() + fault.retry_after
            raise validation.too_many_requests(fault.retry_after)
        raise ApiError(fault.status, fault.description or web.Response(status=fault.status).reason)

    def _check_rate_limits(self, call: ApiCall) -> None:
        now = self.clock.now()
        if (wait := self._flood_until.get(call.chat, 0) - now) <= 0.01:
            self._flood_until.pop(call.chat, None)  # stays over even if the clock is set back
        else:
            raise validation.too_many_requests(math.ceil(wait))
        if not (self.rate_limits and call.chat and call.method in (*SENDS, "editMessageText")):
            return
        # Telegram allows bursts above one message a second in a chat, but does not document their
        # length, so the limit for a private chat is a guess.
        limits = [("all", 30, 1), (call.chat, 20, 60 if call.chat < 0 else 10)]
        for key, count, seconds in limits:
            recent = self._recent[key]
            while recent and recent[0] <= now - seconds:
                recent.popleft()
            if len(recent) >= count:
                raise validation.too_many_requests(math.ceil(recent[0] + seconds - now))
        for key, _, _ in limits:
            self._recent[key].append(now)

    async def _perform(self, call: ApiCall) -> web.Response:
        method: Callable[[Json], Any] | None = self.methods.table.get(call.method)
        match call.method:
            case "download":
                file = self.methods.files.get(PurePosixPath(call.params["path"]).stem)
                if not file or self.methods.local_folder:
                    raise ApiError(404, "Not Found")
                return web.Response(body=file.data)
            case "getMe":
                call.result = self.me | {
                    "can_join_groups": True,
                    "can_read_all_group_messages": not self.privacy_mode,
                    "has_topics_enabled": any(r.forum for r in self.rooms.values() if r.id > 0),
                }
            case "getUpdates":
                call.result = await self.updates.poll(call.params)
            case "setWebhook" | "deleteWebhook":
                await self.updates.set_webhook(call.params)
                call.result = True
            case "getWebhookInfo":
                call.result = self.updates.webhook_info()
            case _ if method:
                try:
                    call.result = method(call.params)
                except (KeyError, TypeError, ValueError, AttributeError) as error:
                    raise validation.bad_request(
                        f"can't parse the parameters: {error!r}"
                    ) from error
            case _:
                raise ApiError(404, "Not Found")
        return web.json_response({"ok": True, "result": call.result})


def _error(error: ApiError) -> web.Response:
    return web.json_response(error.body, status=error.code)


async def _params(request: web.Request) -> Json:
    if request.content_type == "application/json":
        return {key: value for key, value in (await request.json()).items() if value is not None}
    params: Json = {}
    for key, value in chain(request.query.items(), (await request.post()).items()):
        if isinstance(value, web.FileField):
            with value.file as upload:
                params[key] = File("document", value.filename, upload.read())
        else:
            params[key] = json.loads(value) if _JSON_FIELD.fullmatch(key) else value
    return params
