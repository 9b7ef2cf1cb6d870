"""Builds a turn's plan, machine and runner, for a new turn or for one that a restart cut off."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..agents.supervisor import AgentHandle
from ..config import DeliveryMode
from ..message_tool import DeliveryRules
from ..store.records import ConversationState, InboxItem, OpenTurn
from ..types.agent import Setup
from ..types.messages import Address, Intent, Origin
from .context import TurnPlan, TurnScope, TurnServices
from .machine import TurnMachine
from .machine_state import Attempts
from .runner import TurnRunner


class TurnFactory:
    """Opens the turns of one conversation."""

    def __init__(self, scope: TurnScope, services: TurnServices) -> None:
        self._scope = scope
        self._services = services

    def setup(
        self,
        state: ConversationState,
        handle: AgentHandle,
        folder: Path,
        guest: str | None = None,
        *,
        planning: bool = False,
    ) -> tuple[Setup, str]:
        """Return the setup with which that agent works in that folder, and its fingerprint."""
        is_other_agents = state.chosen_agent not in (None, handle.agent.name)
        if is_other_agents or self._is_visitors(state):
            state = replace(state, model=None, effort=None)
        channel = self._services.channels[state.address]
        setup, fingerprint = self._services.prompts.setup(state, handle.agent, channel, folder)
        setup = replace(setup, planning=planning)
        return replace(setup, read_only=True, grants=()) if guest else setup, fingerprint

    def open(self, items: Sequence[InboxItem], origin: Origin, guest: str | None) -> TurnRunner:
        """Record a new turn and return its runner, which the caller then gives the items to."""
        state, store = self._scope.threads.turn_state, self._services.store
        workspace = Path(origin.folder)
        chosen = None if self._is_visitors(state) else state.chosen_agent or state.agent
        handle = self._services.agents.pick(chosen, workspace)
        review = _review_request(items, handle)
        rules, setup = (
            self._rules(state.address, review),
            self.setup(state, handle, workspace, guest, planning=origin.planning),
        )
        turn = store.open_turn(state.address, rules.mode, agent=handle.agent.name, origin=origin)
        plan = TurnPlan(turn, rules, handle, *setup, origin, guest, review)
        return TurnRunner(plan, TurnMachine(rules, store.delivery_ids), self._scope, self._services)

    def reopen(
        self, stored: OpenTurn, items: Sequence[InboxItem], origin: Origin, guest: str | None
    ) -> TurnRunner:
        """Rebuild a turn from the database. The caller then tells its runner about the restart."""
        state, workspace = self._scope.threads.turn_state, Path(origin.folder)
        handle = self._services.agents.pick(stored.agent or state.agent, workspace)
        review = _review_request(items, handle)
        rules, setup = (
            self._rules(state.address, review),
            self.setup(state, handle, workspace, guest, planning=origin.planning),
        )
        plan = TurnPlan(stored.id, rules, handle, *setup, origin, guest, review)
        sent = [entry for entry in stored.deliveries if entry.delivery.intent is not Intent.NOTICE]
        machine = TurnMachine.rebuilt(
            rules,
            self._services.store.delivery_ids,
            inputs={item.id: item.inbound.addressed for item in items},
            deliveries=[
                (entry.delivery, entry.receipt() if entry.settled else None) for entry in sent
            ],
            attempts=Attempts(stored.reminders, stored.recoveries, stored.restarts, stored.tries),
        )
        runner = TurnRunner(plan, machine, self._scope, self._services)
        runner.requests.tools.resume(stored.calls)
        runner.restore(items, sent)
        return runner

    def _is_visitors(self, state: ConversationState) -> bool:
        """Return whether the chat is a visitor's, where no earlier /model or /agent applies."""
        return self._services.outbox.audience.is_visitor(state.address)

    def _rules(self, address: Address, review: str | None) -> DeliveryRules:
        options = self._services.options
        return DeliveryRules(
            address,
            # A reviewer has no `message` tool, so its closing prose is the answer.
            options.delivery if review is None else DeliveryMode.AUTOMATIC,
            strict=options.omitted_final == "progress",
            private=self._services.channels[address].is_private(address),
        )


def _review_request(items: Sequence[InboxItem], handle: AgentHandle) -> str | None:
    """Return the arguments of the /review that opens the turn, if the agent can do reviews."""
    return items[0].inbound.review if items and handle.agent.abilities.review else None
