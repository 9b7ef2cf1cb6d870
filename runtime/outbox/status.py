"""Shows that a turn is running: a typing indicator, then a status message with a Stop button.

A status message must not outlive its turn, so a memo holds its id until it has been deleted. The
first version is one plain line. Details come only in edits, once that memo has been committed.

If the response to the first send is lost, the id is unknown. A channel that drops duplicates gives
it when asked again with the same key, so a memo holds the key meanwhile. Any other channel has to
find the message itself, as Telegram's does.
"""

import asyncio
import os
from collections import deque
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from ..channels import ChannelManager
from ..store.store import Store
from ..types.channel import Refused, Result, Retry, Sent, Unknown
from ..types.messages import Address, Button, Delete, Edit, Inbound, React, Status, Typing
from ..types.notice import Notice
from ..utils.clock import Clock
from ..utils.fault_isolation import IsolatedError, run_isolated
from ..utils.tasks import Tasks
from .outbox import Outbox

QUIET_S = 0.4  # an answer this quick needs no typing indicator
UPDATE_S = 5.0
STOP_BUTTON_PREFIX = "stop:"
RECEIVED = "👀"  # the reaction to a message that joins a turn

_ID_MEMO = "status:"  # followed by "ADDRESS ID"
_KEY_MEMO = "status key:"  # followed by "ADDRESS KEY"
_MAX_UNACKNOWLEDGED = 3  # of a burst of messages, only the last few get a reaction
_OVER = "This turn is over."


class TurnActivity(NamedTuple):
    """What a turn is doing. All the texts are Markdown."""

    step: str
    busy: bool  # False while the turn waits for a person
    output: str = ""  # the last line that the step has printed
    finished: str = ""  # the last few steps that are over
    plan: str = ""  # the model's checklist, or else its latest commentary


@dataclass(eq=False)
class TurnStatus:
    """One turn's display in its chat."""

    address: Address
    stop: Button
    activity: Callable[[], TurnActivity]
    hidden: asyncio.Event = field(default_factory=asyncio.Event)
    unacknowledged: deque[str] = field(default_factory=partial(deque, maxlen=_MAX_UNACKNOWLEDGED))
    message_id: str | None = None
    key: str = ""  # of the first send, while that may have arrived without giving an id

    def hide(self) -> None:
        self.hidden.set()

    def acknowledge(self, messages: Sequence[Inbound]) -> None:
        """Show that these messages have joined the turn, unless it ends first."""
        self.unacknowledged += filter(None, (message.message_id for message in messages))


class StatusIndicator:
    """Sends typing indicators, and creates, updates and deletes each turn's status message."""

    def __init__(
        self,
        channels: ChannelManager,
        outbox: Outbox,
        store: Store,
        status_after_s: float,
        clock: Clock,
        tasks: Tasks,
    ) -> None:
        self._channels = channels
        self._outbox = outbox
        self._store = store
        self._memos = store.memos
        self._status_after_s = status_after_s
        self._clock = clock
        self._tasks = tasks
        self._shown: dict[TurnStatus, asyncio.Task[None]] = {}
        self._stranded: dict[Address, list[str]] = {}  # the ids in chats that blocked the bot
        self._typing_until: dict[tuple[str, str], float] = {}  # for a chat and all its topics
        self._is_shutting_down = False

    def show(self, address: Address, turn: int, activity: Callable[[], TurnActivity]) -> TurnStatus:
        """Show a turn's activity until the result is hidden."""
        for message_id in self._stranded.pop(address, ()):
            self._tasks.spawn(self._remove(address, message_id))
        status = TurnStatus(address, Button("Stop", f"{STOP_BUTTON_PREFIX}{turn}"), activity)
        if self._is_shutting_down:  # Nothing would delete its message before the bot exits.
            status.hide()
        task = self._shown[status] = self._tasks.spawn(self._show(status))
        task.add_done_callback(lambda _: self._shown.pop(status))
        return status

    async def hide_all(self, timeout_s: float) -> None:
        """Delete every status message for a shutdown. What is left goes at the next start."""
        self._is_shutting_down = True
        for status in self._shown:
            status.hide()
        if deleting := [task for status, task in self._shown.items() if status.message_id]:
            with suppress(TimeoutError):
                async with self._clock.timeout(timeout_s):
                    await asyncio.wait(deleting)

    def name_topic(self, address: Address, title: str) -> None:
        """Offer the channel a name for the conversation's topic, without waiting for it."""
        if address.topic and title:
            self._tasks.spawn(self._name_topic(address, title))

    async def keep_typing(self, address: Address) -> None:
        """Show the typing indicator until cancelled, for work that comes before a turn."""
        while True:
            await self._clock.wait(QUIET_S)
            await self._send_typing(address)

    def remove_stale_messages(self) -> None:
        """Delete the status messages that were still showing when the bot last stopped."""
        self._for_each_memo(_ID_MEMO, partial(self._remove, is_last_try=True))
        self._for_each_memo(_KEY_MEMO, self._remove_by_key)

    def _for_each_memo(
        self, prefix: str, remove: Callable[[Address, str], Coroutine[Any, Any, None]]
    ) -> None:
        for name, value in self._memos.under(prefix).items():
            address = Address.parse(name.partition(" ")[0])
            if self._channels.serves(address):
                self._tasks.spawn(remove(address, value))

    async def _name_topic(self, address: Address, title: str) -> None:
        channel = self._channels[address]
        await self._channels.until_open(address)
        with suppress(IsolatedError):  # it has been logged
            call = partial(channel.name_topic, address, title)
            await run_isolated(f"Naming {address}", call, channel.timeout_s, self._clock)

    # Showing

    async def _show(self, status: TurnStatus) -> None:
        # Cancelling this task in a call would lose the id of a message that must be deleted.
        address, started = status.address, self._clock.monotonic()
        due = self._status_after_s if self._channels[address].abilities.status else None
        pause = min(QUIET_S, self._status_after_s)
        while not await self._clock.wait(pause, status.hidden):
            elapsed, activity = self._clock.monotonic() - started, status.activity()
            pause = min(1.0, self._status_after_s)
            if self._outbox.waiting(address):
                continue
            if status.unacknowledged and await self._acknowledge_next(status):
                continue
            if due is not None and elapsed >= due and (activity.busy or status.message_id):
                interval_s = max(min(UPDATE_S, self._status_after_s * 2), min(elapsed / 10, 30))
                was_shown = bool(status.message_id)
                due = elapsed + interval_s if await self._update(status, elapsed) else None
                if status.message_id and not was_shown and self._details(address, activity):
                    due = elapsed
            elif activity.busy:
                await self._send_typing(address)
        if status.message_id:
            await self._remove(address, status.message_id)
        elif status.key:
            await self._remove_by_key(address, status.key)

    async def _acknowledge_next(self, status: TurnStatus) -> bool:
        """React to the oldest message that waits for a reaction. Return whether that was shown."""
        message_id = status.unacknowledged.popleft()
        result = await self._outbox.send_once(status.address, React(message_id, RECEIVED))
        if isinstance(result, Retry) and len(status.unacknowledged) < _MAX_UNACKNOWLEDGED:
            status.unacknowledged.appendleft(message_id)
        return isinstance(result, Sent)

    async def _update(self, status: TurnStatus, elapsed_s: float) -> bool:
        """Send or edit the status message. Return False if further updates are pointless."""
        address, activity = status.address, status.activity()
        key = "status_working" if activity.busy else "status_waiting"
        step = self._outbox.audience.words(address, Notice(key, {"step": activity.step}))
        headline = Status(step, _format_elapsed(elapsed_s), status.stop)
        if status.message_id:
            details = self._details(address, activity)
            edit = replace(headline, message_id=status.message_id, details=details)
            result = await self._outbox.send_once(address, edit)
        else:
            result = await self._create(status, headline)
        if isinstance(result, Refused):
            return result.unreachable  # the chat may be reachable again by the next update
        # Without an id or a key, another send might leave two status messages.
        return bool(isinstance(result, Retry) or status.message_id or status.key)

    async def _create(self, status: TurnStatus, headline: Status) -> Result:
        address, in_doubt = status.address, bool(status.key)
        if self._channels[address].abilities.dedup_s and not in_doubt:
            status.key = os.urandom(12).hex()
            self._memos.set(f"{_KEY_MEMO}{address} {status.key}", status.key)
            await self._store.commit()
        result = await self._outbox.send_once(address, headline, key=status.key)
        if status.key and (
            isinstance(result, Sent) or not (in_doubt or isinstance(result, Unknown))
        ):
            self._memos.set(f"{_KEY_MEMO}{address} {status.key}", None)
            status.key = ""
        if isinstance(result, Sent) and result.message_id:
            status.message_id = result.message_id
            self._memos.set(f"{_ID_MEMO}{address} {result.message_id}", result.message_id)
            await self._store.commit()
        return result

    def _details(self, address: Address, activity: TurnActivity) -> str:
        """Return the lines below the headline that this chat's readers may see at this moment."""
        audience = self._outbox.audience
        if not self._channels[address].abilities.status_details or audience.is_visitor(address):
            return ""
        # Output and commentary were written for no reader, and may quote any file.
        output, plan = ("", "")
        if audience.is_member_alone(address):
            output, plan = activity.output, activity.plan
        return "\n\n".join([output, *filter(None, [activity.finished, plan])])

    async def _send_typing(self, address: Address) -> None:
        chat, now = (address.channel, address.chat), self._clock.monotonic()
        duration_s = self._channels[address].abilities.typing_s
        if duration_s and now >= self._typing_until.get(chat, 0):
            self._typing_until = {key: end for key, end in self._typing_until.items() if now < end}
            self._typing_until[chat] = now + 0.9 * duration_s
            await self._outbox.send_once(address, Typing())

    # Removing

    async def _remove(
        self, address: Address, message_id: str, *, is_last_try: bool = False
    ) -> None:
        result = await self._outbox.send_until_settled(address, Delete(message_id))
        if isinstance(result, Refused) and not result.unreachable:
            # Telegram deletes nothing that is older than two days, but still lets it be edited.
            await self._outbox.send_until_settled(address, Edit(message_id, _OVER))
        elif isinstance(result, Refused) and not is_last_try:
            self._stranded.setdefault(address, []).append(message_id)
            return
        self._memos.set(f"{_ID_MEMO}{address} {message_id}", None)

    async def _remove_by_key(self, address: Address, key: str) -> None:
        """Repeat a send that may have arrived, to learn its message's id, and delete that."""
        status = Status(_OVER, _format_elapsed(0), Button("Stop", STOP_BUTTON_PREFIX))
        result = await self._outbox.send_until_settled(address, status, key=key)
        if isinstance(result, Sent):
            await self._remove(address, result.message_id, is_last_try=True)
        self._memos.set(f"{_KEY_MEMO}{address} {key}", None)


def _format_elapsed(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"
