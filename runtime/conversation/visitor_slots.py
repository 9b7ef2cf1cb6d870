"""Bounds the work that is done for visitors at once. Nobody else's work waits for a slot."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext

from ..access.roles import AccessControl
from ..types.messages import Address
from ..utils import limits
from ..utils.fair_slots import FairSlots, SlotRequest


class VisitorSlots:
    """The slots that all visitors share."""

    def __init__(self, access: AccessControl) -> None:
        self.access = access
        self.turns = FairSlots(lambda: access.options.visitor_turns)
        self.approvals = FairSlots(lambda: limits.VISITOR_APPROVALS)
        self.waiting_inputs = 0  # in all visitors' conversations together
        self._downloads = FairSlots(lambda: limits.VISITOR_DOWNLOADS)

    def download(self, address: Address) -> AbstractAsyncContextManager[None]:
        """Return a context in which this conversation may download and transcribe."""
        visitor = self.access.visitor_at(address)
        return self._downloads.hold(visitor) if visitor else nullcontext()


class TurnSlot:
    """One conversation's claim to a slot for its turn. `on_granted` ends a wait for one."""

    def __init__(
        self, address: Address, slots: VisitorSlots, on_granted: Callable[[], None]
    ) -> None:
        self._address = address
        self._slots = slots
        self._on_granted = on_granted
        self._turn: SlotRequest | None = None
        self._approval: SlotRequest | None = None
        self._waiting_inputs = 0

    @property
    def held(self) -> bool:
        return bool(self._turn and self._turn.granted)

    def acquire(self) -> bool:
        """Return whether a turn may open now. If not, the conversation is queued for a slot."""
        if not (visitor := self._slots.access.visitor_at(self._address)):
            self.release()  # An owner may have admitted the person by name while they waited.
            return True
        self._turn = self._turn or self._slots.turns.request(visitor, self._wake)
        return self.held

    def step_aside(self) -> None:
        """Move a turn that waits for a person to a slot of another kind, once one is free.

        Otherwise a few approvals that no owner answers would shut every visitor out.
        """
        if not self._turn:
            return
        approvals = self._slots.approvals
        self._approval = self._approval or approvals.request(self._turn.person, self._wake)
        if self._approval.granted:
            self._release_turn()

    def release(self) -> None:
        """Give up any slot, or the place in the queue."""
        approval, self._approval = self._approval, None
        if approval:
            self._slots.approvals.release(approval)
        self._release_turn()

    def count_waiting(self, inputs: int) -> None:
        """Record how many of the conversation's inputs wait for a turn."""
        if inputs and not self._slots.access.visitor_at(self._address):
            inputs = 0
        self._slots.waiting_inputs += inputs - self._waiting_inputs
        self._waiting_inputs = inputs

    def _wake(self) -> None:
        if self._turn:  # Otherwise `acquire` is still running, and will return True.
            self._on_granted()

    def _release_turn(self) -> None:
        turn, self._turn = self._turn, None
        if turn:
            self._slots.turns.release(turn)
