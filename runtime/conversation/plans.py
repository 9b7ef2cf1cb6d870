"""Keeps a conversation's plan, from the turn that /plan opens until "Go ahead" or "Drop".

While a plan is open, every message of a member in its thread revises it in another read-only turn.
A message needs no mark as a reply, because people on a phone seldom give one, and a revision that
was taken for an order would start the work too early. Queued text, jobs and events are no
revisions, and run as they otherwise would.

Whether a turn is read-only is part of its `Origin`. So it also holds for whatever the turn causes
later: a recovery, a retry, or the report of a background command.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from .. import notices
from ..prompting.builder import title
from ..store.records import InboxItem, OpenPlan
from ..turn.context import TurnScope, TurnServices
from ..types.messages import Inbound, Kind, Origin, Send

REPLACED = "Replaced by a newer plan"
_REMIND_AFTER_S = 3600  # A person who writes this much later may have forgotten the plan.


class Plans:
    """Opens and closes the plan of one conversation, which has at most one at a time."""

    def __init__(self, scope: TurnScope, services: TurnServices) -> None:
        self._scope = scope
        self._threads = scope.threads
        self._services = services

    @property
    def current(self) -> OpenPlan | None:
        """The open plan. One that was left by the coding profile means nothing to an assistant."""
        return None if self._services.options.is_assistant else self._threads.state.plan

    def is_in_its_thread(self, plan: OpenPlan, item: InboxItem) -> bool:
        """Return whether the input goes to the plan's thread. /branch does not leave that."""
        if not self._threads.precedes_next_change(item):
            return False
        origin = self._scope.workspaces.origin(item)
        return replace(origin, folder=plan.origin.folder, planning=True) == plan.origin

    def mark_revisions(self, waiting: Iterable[InboxItem]) -> None:
        """Mark the waiting messages that revise the open plan. They stay read-only for good."""
        if not (plan := self.current):
            return
        for item in waiting:
            is_candidate = _is_plain_message(item.inbound) and not self._scope.rights.guest(item)
            if is_candidate and self.is_in_its_thread(plan, item):
                item.inbound = replace(item.inbound, planning=True)
                self._services.store.save_item(item)
                self._remind_of_old_plan(plan, item.inbound)

    def turn_opened(self, turn: int, origin: Origin, items: Sequence[InboxItem]) -> None:
        """Let the turn write the plan's next version, if a person has asked it for one.

        A retry in a thread that the chat has left does not replace the current thread's plan.
        """
        here, plan = self._threads.state.first_turn, self.current
        if plan and plan.origin.first_turn == here != origin.first_turn:
            return
        asked = (item.inbound.addressed and item.inbound.kind is not Kind.EVENT for item in items)
        if origin.planning and any(asked):
            task = plan.title if plan and not items[0].inbound.queued else title(items)
            now = self._services.clock.now()
            self.close(REPLACED)
            self._threads.update(plan=OpenPlan(turn, origin, task, asked_at=now))

    def close(self, label: str) -> None:
        """End the open plan, if there is one, and put the label in the place of its buttons."""
        if plan := self.current:
            self._threads.update(plan=None)
            self._services.tasks.spawn(self._replace_buttons(plan.turn, label))

    def _remind_of_old_plan(self, plan: OpenPlan, message: Inbound) -> None:
        is_old = self._services.clock.now() - plan.asked_at > _REMIND_AFTER_S
        if is_old and message.addressed and not (message.quote or message.continues):
            notice = notices.plain("plan_still_open", title=plan.title)
            self._services.outbox.notify(message.conversation, notice, silent=True)

    async def _replace_buttons(self, turn: int, label: str) -> None:
        address = self._threads.state.address
        if entry := await self._services.store.last_final(address, turn):
            send, shown = entry.delivery.outbound, entry.receipt().message_ids
            if isinstance(send, Send) and send.buttons and shown:
                self._services.approvals.replace_buttons(address, shown[-1], label)


def _is_plain_message(inbound: Inbound) -> bool:
    """Return whether this is a message for which nothing has yet decided how it runs."""
    is_decided = inbound.planning or inbound.queued or inbound.origin or inbound.review is not None
    return inbound.kind is Kind.MESSAGE and not is_decided
