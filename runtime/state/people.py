"""Works out whose rights a conversation's input acts with, and who pays for the tokens it uses."""

from collections.abc import Sequence
from pathlib import Path

from ..access.budgets import TokenBudget
from ..access.roles import AccessControl
from ..store.records import InboxItem
from ..types.agent import Usage
from ..types.extensions import Context, Sender
from ..types.messages import Address, Inbound, Role
from ..types.notice import Notice
from .threads import Threads


class Rights:
    """Looks up the roles behind a group of inputs. Nothing is cached, because roles can change."""

    def __init__(self, address: Address, access: AccessControl) -> None:
        self._address = address
        self._access = access

    def role(self, items: Sequence[InboxItem]) -> Role:
        """Return the lowest role among the senders, so that joining a turn gains nobody a right."""
        return max((self._access.role_of(item.inbound) for item in items), key=[*Role].index)

    def guest(self, *items: InboxItem) -> str | None:
        """Return the id of the first guest among the senders, if there is one."""
        return next(filter(None, (self._access.guest_for(item.inbound) for item in items)), None)

    def as_sender(self, guest: str) -> Sender:
        return Sender(guest, self._access.name(guest) or guest, Role.GUEST)

    def context(self, items: Sequence[InboxItem], workspace: Path) -> Context:
        """Return the context for a tool or command. It names a person only if all are from one."""
        person, *others = {item.inbound.person for item in items}
        role = self._access.role(person) if person and not others else None
        sender = Sender(person, items[-1].inbound.sender or "", role) if person and role else None
        return Context(str(self._address), sender, workspace)


class UsageMeter:
    """Adds the tokens that the agent uses to the conversation's total and to a person's budget."""

    def __init__(self, threads: Threads, budget: TokenBudget, access: AccessControl) -> None:
        self.last_payer: Inbound | None = None  # its sender pays for tokens used between turns
        self.last_model: str | None = None  # the model of the latest run
        self._threads = threads
        self._budget = budget
        self._access = access

    def charge(self, usage: Usage, payer: Inbound | None) -> Notice | None:
        """Charge the sender of `payer`. Return a notice if their running turn must now end."""
        state = self._threads.state
        self._threads.update(
            input_tokens=state.input_tokens + usage.input_tokens,
            output_tokens=state.output_tokens + usage.output_tokens,
        )
        if not (payer and payer.person):
            return None
        name = self._access.name(payer.person) or payer.sender
        model = self.last_model or state.model or state.default_model
        self._budget.charge(payer.person, name, model, usage)
        return self._budget.refusal(payer.person, under_way=True)
