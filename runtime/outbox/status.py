"""Shows that a turn is running: a typing indicator, then a status message with a Stop button."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from ..channels import ChannelManager
from ..types.channel import Refused, Retry, Sent
from ..types.messages import Address, Button, Delete, Status, Typing
from ..types.notice import Notice
from ..utils.clock import Clock
from ..utils.fault_isolation import IsolatedError, run_isolated
from ..utils.memos import Memos
from ..utils.tasks import Tasks
from .outbox import Outbox

QUIET_S = 0.4  # an answer this quick needs no typing indicator
UPDATE_S = 5.0
STOP_BUTTON_PREFIX = "stop:"


class TurnActivity(NamedTuple):
    step: str  # Markdown
    busy: bool  # False while the turn waits for a person


class StatusIndicator:
    """Sends typing indicators, and creates, updates and deletes each turn's status message."""

    def __init__(
        self,
        channels: ChannelManager,
        outbox: Outbox,
        memos: Memos,
        status_after_s: float,
        clock: Clock,
        tasks: Tasks,
    ) -> None:
        self._channels = channels
        self._outbox = outbox
        self._memos = memos
        self._status_after_s = status_after_s
        self._clock = clock
        self._tasks = tasks
        self._typing_until: dict[tuple[str, str], float] = {}  # for a chat and all its topics

    def show(
        self, address: Address, turn: int, activity: Callable[[], TurnActivity]
    ) -> Callable[[], None]:
        """Start showing a turn's activity, and return a function that ends the display."""
        finished = asyncio.Event()
        self._tasks.spawn(self._show(address, turn, activity, finished))
        return finished.set

    def name_topic(self, address: Address, title: str) -> None:
        """Offer the channel a name for the conversation's topic, without waiting for it."""
        if address.topic and title:
            self._tasks.spawn(self._name_topic(address, title))

    async def _name_topic(self, address: Address, title: str) -> None:
        channel = self._channels[address]
        await self._channels.until_open(address)
        with suppress(IsolatedError):  # it has been logged
            call = partial(channel.name_topic, address, title)
            await run_isolated(f"Naming {address}", call, channel.timeout_s, self._clock)

    async def keep_typing(self, address: Address) -> None:
        """Show the typing indicator until cancelled, for work that comes before a turn."""
        while True:
            await self._clock.wait(QUIET_S)
            await self._send_typing(address)

    def remove_stale_messages(self) -> None:
        """Delete the status messages that were still showing when the bot last stopped."""
        for key, message_id in self._memos.under("status:").items():
            address = Address.parse(key.partition(" ")[0])
            if self._channels.serves(address):
                self._tasks.spawn(self._remove(address, message_id))

    async def _show(
        self,
        address: Address,
        turn: int,
        activity: Callable[[], TurnActivity],
        finished: asyncio.Event,
    ) -> None:
        # Cancelling this task in a call would lose the id of a message that must be deleted.
        started, stop = self._clock.monotonic(), Button("Stop", f"{STOP_BUTTON_PREFIX}{turn}")
        due = self._status_after_s if self._channels[address].abilities.status else None
        message_id, pause = None, min(QUIET_S, self._status_after_s)
        while not await self._clock.wait(pause, finished):
            elapsed, (step, busy) = self._clock.monotonic() - started, activity()
            pause = min(1.0, self._status_after_s)
            if self._outbox.waiting(address):
                continue
            if due is not None and elapsed >= due and (busy or message_id):
                due = elapsed + max(min(UPDATE_S, self._status_after_s * 2), min(elapsed / 10, 30))
                notice = Notice("status_working" if busy else "status_waiting", {"step": step})
                text = self._outbox.audience.words(address, notice)
                status = Status(text, _format_elapsed(elapsed), stop, message_id)
                result = await self._outbox.send_once(address, status)
                if isinstance(result, Sent) and not message_id:
                    message_id = result.message_id
                    self._memos.set(_memo_key(address, message_id), message_id)
                elif isinstance(result, Refused) and result.unreachable:
                    pass  # the chat may be reachable again by the next update
                elif isinstance(result, Refused) or not (message_id or isinstance(result, Retry)):
                    due = None  # give up, since a retry might leave two status messages
            elif busy:
                await self._send_typing(address)
        if message_id:
            await self._remove(address, message_id)

    async def _send_typing(self, address: Address) -> None:
        chat, now = (address.channel, address.chat), self._clock.monotonic()
        duration_s = self._channels[address].abilities.typing_s
        if duration_s and now >= self._typing_until.get(chat, 0):
            self._typing_until = {key: end for key, end in self._typing_until.items() if now < end}
            self._typing_until[chat] = now + 0.9 * duration_s
            await self._outbox.send_once(address, Typing())

    async def _remove(self, address: Address, message_id: str) -> None:
        await self._outbox.send_until_settled(address, Delete(message_id))
        self._memos.set(_memo_key(address, message_id), None)


def describe(kind: str, text: str) -> str:
    """Describe an agent's step for the status message, as in "Running `make`"."""
    verbs = {"command": "Running", "file_change": "Editing", "tool": "Using", "search": "Searching"}
    line = " ".join(text[:200].replace("`", "'").split())
    if kind in verbs and line:
        return f"{verbs[kind]} `{line if len(line) <= 80 else line[:79] + '…'}`"
    return {"agent": "Working with a sub-agent", "compaction": "Compacting"}.get(kind, "Working")


def _memo_key(address: Address, message_id: str) -> str:
    return f"status:{address} {message_id}"


def _format_elapsed(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"
