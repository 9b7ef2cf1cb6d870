"""Offers "Go ahead" and "Drop" with the answer of a turn that makes a plan."""

from dataclasses import replace

from .. import notices
from ..state.threads import Threads
from ..store.records import OpenPlan
from ..types.menu import Choice, Menu
from ..types.messages import Delivery, Intent, Send
from .context import TurnPlan, TurnServices


def plan_choices(turn: int) -> list[Choice]:
    """Return the choices under a plan. They name its turn, so they do nothing for a later plan."""
    return [Choice("Go ahead", f"plan go {turn}"), Choice("Drop", f"plan drop {turn}")]


class PlanOffer:
    """Adds the choices to one turn's answer. It does nothing unless that turn makes the plan."""

    def __init__(self, turn: TurnPlan, threads: Threads, services: TurnServices) -> None:
        self._turn = turn
        self._threads = threads
        self._services = services

    @property
    def applies(self) -> bool:
        plan = self._threads.state.plan
        return plan is not None and plan.turn == self._turn.id

    @property
    def undecided_in_thread(self) -> OpenPlan | None:
        """The open plan, if the turn's model knows it and so might carry it out unasked."""
        plan = None if self._turn.setup.assistant else self._threads.state.plan
        return plan if plan and plan.origin.first_turn == self._turn.origin.first_turn else None

    def add_to(self, delivery: Delivery) -> Delivery:
        """Return the delivery, with the choices under it if it is the plan."""
        send = delivery.outbound
        if not (self.applies and delivery.intent is Intent.FINAL and isinstance(send, Send)):
            return delivery
        menu = self._offer(send.text)
        return replace(delivery, outbound=replace(send, text=menu.text, buttons=menu.buttons))

    def turn_answered(self) -> None:
        """Send the choices by themselves if the answer could not carry them, as an edit cannot."""
        outbox, address, plan = self._services.outbox, self._turn.address, self._threads.state.plan
        if self.applies and plan and not plan.ready:
            text = outbox.audience.words(address, notices.PLAN_CHOICES)
            outbox.notify(address, replace(self._offer(text), silent=True))

    def _offer(self, text: str) -> Send:
        """Record that the plan can be decided on, and return the text with the choices."""
        if plan := self._threads.state.plan:
            self._threads.update(plan=replace(plan, ready=True))
        abilities = self._services.channels[self._turn.address].abilities
        return Menu(text, plan_choices(self._turn.id)).as_send(abilities)
