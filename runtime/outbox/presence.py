"""Shows that a turn is at work: typing, and after a while one status message with a Stop button."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from runtime.outbox.outbox import Outbox
from runtime.protocols.channel import Refused, Retry, Sent
from runtime.protocols.messages import Address, Button, Delete, Edit, Send, Typing
from runtime.support.memos import Memos
from runtime.support.tasks import Tasks

QUIET_S = 0.4  # an answer this quick needs no typing indicator
TYPING_S = 4.5  # Telegram shows one for 5 s
UPDATE_S = 5.0
STOP = "stop:"

Activity = Callable[[], tuple[str, bool]]
"""The current step as Markdown, and whether the agent is at work rather than waiting."""


class Presence:
    def __init__(self, outbox: Outbox, memos: Memos, status_after_s: float, tasks: Tasks) -> None:
        self._outbox = outbox
        self._memos = memos
        self._status_after_s = status_after_s
        self._tasks = tasks
        self._typing_until: dict[str, float] = {}  # by chat: its topics share one budget

    def show(self, address: Address, turn: int, activity: Activity) -> Callable[[], None]:
        """Until the function that it returns is called."""
        over = asyncio.Event()
        self._tasks.spawn(self._show(address, turn, activity, over))
        return over.set

    async def keep_typing(self, address: Address) -> None:
        """Until cancelled: for work that comes before a turn."""
        while True:
            await asyncio.sleep(QUIET_S)
            await self._type(address)

    def clear_leftovers(self, channel: str) -> None:
        for key, message_id in self._memos.under("status:").items():
            address = Address.parse(key.partition(" ")[0])
            if address.channel == channel:
                self._tasks.spawn(self._remove(address, message_id))

    async def _show(
        self, address: Address, turn: int, activity: Activity, over: asyncio.Event
    ) -> None:
        # Never cancelled mid-call: that would lose the id of a message that must be removed.
        began, stop = time.monotonic(), (Button("Stop", f"{STOP}{turn}"),)
        due: float | None = self._status_after_s
        message_id, pause = None, min(QUIET_S, self._status_after_s)
        while not await _within(over, pause):
            elapsed, (step, working) = time.monotonic() - began, activity()
            pause = min(1.0, self._status_after_s)
            if self._outbox.waiting(address):
                continue
            text = f"{step} · {_duration(elapsed)}"
            if due is not None and elapsed >= due and (working or message_id):
                due = elapsed + max(min(UPDATE_S, self._status_after_s * 2), min(elapsed / 10, 30))
                status = (
                    Edit(message_id, text, stop) if message_id else Send(text, (), None, stop, True)
                )
                result = await self._outbox.send_once(address, status)
                if isinstance(result, Sent) and not message_id:
                    message_id = result.message_id
                    self._memos.set(_key(address, message_id), message_id)
                elif isinstance(result, Refused) or not (message_id or isinstance(result, Retry)):
                    due = None  # a second one might stand beside the first
            elif working:
                await self._type(address)
        if message_id:
            await self._remove(address, message_id)

    async def _type(self, address: Address) -> None:
        if time.monotonic() >= self._typing_until.get(address.chat, 0):
            self._typing_until[address.chat] = time.monotonic() + TYPING_S
            await self._outbox.send_once(address, Typing())

    async def _remove(self, address: Address, message_id: str) -> None:
        await self._outbox.insist(address, Delete(message_id))
        self._memos.set(_key(address, message_id), None)


def describe(kind: str, text: str) -> str:
    verbs = {"command": "Running", "file_change": "Editing", "tool": "Using", "search": "Searching"}
    line = " ".join(text[:200].replace("`", "'").split())
    if kind in verbs and line:
        return f"{verbs[kind]} `{line if len(line) <= 80 else line[:79] + '…'}`"
    return {"agent": "Working with a sub-agent", "compaction": "Compacting"}.get(kind, "Working")


async def _within(event: asyncio.Event, seconds: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


def _key(address: Address, message_id: str) -> str:
    return f"status:{address} {message_id}"


def _duration(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"
