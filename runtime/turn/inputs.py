"""Holds the input that a turn has been given, and says on whose behalf the turn is working."""

from collections.abc import Iterable, Sequence

from ..approvals.card import RequestingTurn
from ..prompting.builder import PromptBuilder
from ..state.people import Rights
from ..store.records import InboxItem
from ..types.agent import Input
from ..types.extensions import Context, Sender
from ..types.messages import Inbound, Kind, Role
from .context import TurnPlan
from .machine import TurnMachine


class TurnInputs:
    """The input of one turn, in the order in which it was given."""

    def __init__(
        self, plan: TurnPlan, machine: TurnMachine, rights: Rights, prompts: PromptBuilder
    ) -> None:
        self.items: list[InboxItem] = []
        self.chars = 0  # the total length of the input, as the model reads it
        self._plan = plan
        self._machine = machine
        self._rights = rights
        self._prompts = prompts
        self._rendered: dict[int, Input] = {}

    def add(self, items: Sequence[InboxItem], continuations: Iterable[int] = ()) -> None:
        """Keep the items, and render each for the model."""
        self.items += items  # first, so that the turn's notice covers them if rendering fails
        for item in items:
            self._rendered[item.id] = self._prompts.input(item)
            self.chars += len(self._rendered[item.id].text)
        for inbox_id in continuations:
            self._rendered[inbox_id] = self._prompts.as_continuation(self._rendered[inbox_id])

    def rendered(self, inbox_ids: Iterable[int]) -> tuple[Input, ...]:
        """Return these inputs in the form in which the model reads them."""
        return tuple(self._rendered[inbox_id] for inbox_id in inbox_ids)

    @property
    def unseen(self) -> list[InboxItem]:
        return [item for item in self.items if not self._machine.has_seen(item.id)]

    @property
    def had_last_word(self) -> bool:
        return self._machine.had_last_word

    @property
    def unattended(self) -> bool:
        """Whether the model has seen no message in this turn that a person addressed to it."""
        seen = (item for item in self.items if self._machine.has_seen(item.id))
        return not any(map(is_addressed_message, seen))

    @property
    def latest(self) -> Inbound | None:
        """The newest input that a person sent. In a guest's turn, only the guest's input counts."""
        for item in reversed(self.items):
            if item.inbound.person and self._plan.guest in (None, item.inbound.person):
                return item.inbound
        return None

    @property
    def guest(self) -> Sender | None:
        """The guest who owns the turn, if it is a guest's."""
        return self._rights.as_sender(self._plan.guest) if self._plan.guest else None

    def role(self) -> Role:
        """Return the role that the turn acts with at this moment."""
        return Role.GUEST if self._plan.guest else self._rights.role(self.items)

    def context(self) -> Context:
        """Return the context that the bot's own tools receive."""
        return self._rights.context(self.items, self._plan.setup.workspace)

    def requester(self) -> RequestingTurn:
        """Describe the turn for a new approval request or question."""
        plan = self._plan
        return RequestingTurn(plan.address, plan.id, plan.origin, plan.guest, self.latest)


def is_addressed_message(item: InboxItem) -> bool:
    return item.inbound.kind is Kind.MESSAGE and item.inbound.addressed
