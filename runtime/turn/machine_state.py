"""The data of the turn machine: its four phases, and the records that last through all of them."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from ..types.messages import Address, Delivery, Edit, OutboundMessage, Receipt, Send, State
from ..utils import limits
from . import fallback
from .effects import EndTurn
from .events import MessageCalled

InputIds = tuple[int, ...]

RECENT_PROSE = 20  # how many of the latest pieces of prose a new piece can replace


class QueuedCall(NamedTuple):
    """A call of the `message` tool, with the input that the model had seen when it made it."""

    event: MessageCalled
    seen: InputIds


class AwaitedCall(NamedTuple):
    """A call of the `message` tool whose result depends on a delivery that has not settled."""

    call: str
    delivery: int


@dataclass
class WaitingPhase:
    """No run is under way. The turn waits for input, or for the outbox to deliver its final."""


@dataclass
class RunningPhase:
    """A run is under way. Its calls of the `message` tool are handled one at a time, in order."""

    calls: deque[QueuedCall] = field(default_factory=deque)
    awaited: AwaitedCall | None = None


@dataclass
class ReleasedPhase:
    """The turn has had its last word, and waits only for the run to end."""

    ending: EndTurn


@dataclass
class ClosedPhase:
    """The turn has ended, and ignores further events."""

    ending: EndTurn


Phase = WaitingPhase | RunningPhase | ReleasedPhase | ClosedPhase


@dataclass
class InputLog:
    """The input that a turn has been given, by inbox id, and how much of it the model has seen."""

    addressed: dict[int, bool] = field(default_factory=dict)  # whether a person addressed the bot
    seen: set[int] = field(default_factory=set)
    continuations: set[int] = field(default_factory=set)  # one answer must cover these too
    continuation_pending: bool = False  # a further continuation is on its way

    @property
    def all_ids(self) -> InputIds:
        return tuple(self.addressed)

    @property
    def seen_ids(self) -> InputIds:
        return tuple(sorted(self.seen))


@dataclass
class DeliveryLog:
    """The deliveries that a turn has made, by id, and the receipts of those that have settled."""

    deliveries: dict[int, Delivery] = field(default_factory=dict)
    receipts: dict[int, Receipt] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.deliveries)

    def final(self, state: State) -> Delivery | None:
        """Return the turn's final answer, if it has one in that state."""
        finals = (delivery for delivery in self.deliveries.values() if delivery.releases)
        return next((final for final in finals if self._state(final) is state), None)

    def duplicate_of(self, target: Address, message: OutboundMessage) -> Delivery | None:
        """Return a confirmed or pending delivery of the same message, unless it was edited."""
        deliveries = self._to(target)
        edited = {
            sent.outbound.message_id for sent in deliveries if isinstance(sent.outbound, Edit)
        }
        duplicates = {
            self._state(sent): sent
            for sent in deliveries
            if _same_content(sent.outbound, message) and edited.isdisjoint(self._message_ids(sent))
        }
        return duplicates.get(State.CONFIRMED) or duplicates.get(State.PENDING)

    def has_sent_to(self, target: Address) -> bool:
        """Return whether that chat shows, or may come to show, a message from this turn."""
        return any(
            isinstance(sent.outbound, Send)
            and (self._state(sent) is not State.FAILED or self._message_ids(sent))
            for sent in self._to(target)
        )

    def _to(self, target: Address) -> list[Delivery]:
        return [delivery for delivery in self.deliveries.values() if delivery.target == target]

    def _state(self, delivery: Delivery) -> State:
        receipt = self.receipts.get(delivery.id)
        return receipt.state if receipt else State.PENDING

    def _message_ids(self, delivery: Delivery) -> tuple[str, ...]:
        receipt = self.receipts.get(delivery.id)
        return receipt.message_ids if receipt else ()


@dataclass
class ClosingProse:
    """The text that the model wrote outside the `message` tool, which may become the answer."""

    pieces: list[str] = field(default_factory=list)
    answers: InputIds = ()  # the input that the model had seen when it wrote the last piece

    def add(self, text: str, inputs: InputLog) -> None:
        """Append a piece, and remove the earlier pieces that it repeats or makes obsolete."""
        if inputs.continuations & inputs.seen.difference(self.answers):
            self.pieces.clear()  # they were written without a continuation that is now known
        kept = [piece for piece in self.pieces[-RECENT_PROSE:] if piece not in text]
        self.pieces[-RECENT_PROSE:] = [*kept, text]
        self.answers = inputs.seen_ids

    def fallback_answer(self) -> str:
        """Return what of the prose a person should read, or "" if there is nothing."""
        return _joined(map(fallback.readable, self.pieces))

    def automatic_answer(self) -> str:
        """Return the prose as it was written, unless a piece begins like an envelope or a call."""
        return _joined(
            fallback.readable(piece) if piece.lstrip().startswith(("<", "{")) else piece
            for piece in self.pieces
        )


def _joined(pieces: Iterable[str]) -> str:
    return "\n\n".join(dict.fromkeys(filter(None, pieces)))


@dataclass
class Attempts:
    """Counts a turn's extra runs, so that it gives up in the end. The counts survive a restart."""

    reminders: int = 0
    recoveries: int = 0  # after crashes
    restarts: int = 0  # orderly restarts of the bot while the agent was working
    tries: int = 0  # runs that the agent has started since the turn last made progress
    run_counted: bool = False  # `tries` includes the current run. This is not stored

    def stored(self) -> dict[str, int]:
        """Return the counts that the database keeps, by the name of their column."""
        return {
            "reminders": self.reminders,
            "recoveries": self.recoveries,
            "restarts": self.restarts,
            "tries": self.tries,
        }

    def count_run(self) -> None:
        """Count the current run as a try, once."""
        self.tries += not self.run_counted
        self.run_counted = True

    def note_progress(self) -> None:
        """Forget the earlier tries, because the current run has finished a step or a send."""
        self.tries = int(self.run_counted)

    def may_recover(self, *, only_turn: bool) -> bool:
        """Return whether the turn gets another run after a crash.

        A crash that the turn itself causes recurs at the same point, so tries without progress have
        a low limit. The limits are higher unless it was the `only_turn` running, since another turn
        may have been the cause.
        """
        tries = limits.RECOVERIES if only_turn else limits.RECOVERIES_IF_CONCURRENT
        total = limits.TOTAL_RECOVERIES if only_turn else limits.TOTAL_RECOVERIES_IF_CONCURRENT
        return self.tries <= tries and self.recoveries < total


def _same_content(one: OutboundMessage, other: OutboundMessage) -> bool:
    return (
        isinstance(one, Send)
        and isinstance(other, Send)
        and (one.text.strip(), one.files) == (other.text.strip(), other.files)
    )
