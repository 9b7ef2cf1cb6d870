"""Opens turns, new ones and those that a restart cut off."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from ..agents.registry import AgentRegistry
from ..agents.supervisor import AgentHandle
from ..channels import ChannelManager
from ..config import AgentOptions, DeliveryMode
from ..message_tool import DeliveryRules
from ..prompting.builder import PromptBuilder
from ..store.records import ConversationState, InboxItem, OpenTurn
from ..store.store import Store
from ..types.agent import Setup
from ..types.menu import Choice, Menu
from ..types.messages import Address, Intent, Origin, Send
from .machine import TurnMachine
from .machine_state import Attempts
from .recorder import TurnRecorder
from .runner import Owner, TurnPlan, TurnRunner

SEED_TURNS = 20

NewRunner = Callable[[TurnPlan, TurnMachine, Owner, TurnRecorder], TurnRunner]


class TurnFactory:
    def __init__(
        self,
        options: AgentOptions,
        links: AgentRegistry,
        channels: ChannelManager,
        briefing: PromptBuilder,
        store: Store,
        new_runner: NewRunner,
    ) -> None:
        self.links = links
        self._options = options
        self._channels = channels
        self._briefing = briefing
        self._store = store
        self._new_runner = new_runner

    def is_private(self, address: Address) -> bool:
        return self._channels[address].is_private(address)

    def offer_others(self, address: Address, notice: str, turn: int, tried: TurnPlan) -> Send:
        """The notice of a turn that met a usage limit."""
        links = self.links.for_workspace(tried.setup.workspace)
        others = (each.agent for each in links.values() if each is not tried.agent)
        choices = [Choice(f"Try with {e.title}", f"agent {e.name} {turn}") for e in others]
        return Menu(notice, choices).as_send(self._channels[address].abilities)

    def steers(self, runner: TurnRunner, item: InboxItem) -> bool:
        """The rest of a message never waits for a turn of its own, if the agent can take it."""
        wanted = self._options.while_busy == "steer" or item.inbound.continues
        return wanted and runner.plan.agent.agent.abilities.steer

    def setup(
        self, state: ConversationState, link: AgentHandle, folder: Path, guest: str | None = None
    ) -> tuple[Setup, str]:
        if state.chosen_agent not in (None, link.agent.name):  # the model is that other agent's
            state = replace(state, model=None, effort=None)
        channel = self._channels[state.address]
        setup, fingerprint = self._briefing.setup(state, link.agent, channel, folder)
        return replace(setup, read_only=True, grants=()) if guest else setup, fingerprint

    async def transcript(self, state: ConversationState) -> str:
        return self._briefing.transcript(await self._store.transcript(state, SEED_TURNS))

    def open(
        self, owner: Owner, items: Sequence[InboxItem], origin: Origin, guest: str | None
    ) -> TurnRunner:
        state, workspace = owner.turn_state, Path(origin.folder)
        link = self.links.pick(state.chosen_agent or state.agent, workspace)
        review = _review(items, link)
        rules, setup = self._rules(state, review), self.setup(state, link, workspace, guest)
        turn = self._store.open_turn(
            state.address, rules.mode, agent=link.agent.name, origin=origin
        )
        plan = TurnPlan(turn, rules, link, *setup, origin, guest, review)
        return self._runner(plan, TurnMachine(rules, self._store.delivery_ids), owner)

    def reopen(
        self,
        owner: Owner,
        found: OpenTurn,
        items: Sequence[InboxItem],
        origin: Origin,
        guest: str | None,
    ) -> TurnRunner:
        """Its machine waits to be told of the restart."""
        state, workspace = owner.turn_state, Path(origin.folder)
        link = self.links.pick(found.agent or state.agent, workspace)
        own = [each for each in found.deliveries if each.delivery.intent is not Intent.NOTICE]
        setup = self.setup(state, link, workspace, guest)
        review = _review(items, link)
        plan = TurnPlan(found.id, self._rules(state, review), link, *setup, origin, guest, review)
        machine = TurnMachine.rebuilt(
            plan.rules,
            self._store.delivery_ids,
            inputs={item.id: item.inbound.addressed for item in items},
            deliveries=[(e.delivery, e.receipt() if e.settled else None) for e in own],
            attempts=Attempts(found.reminders, found.recoveries, found.restarts, found.tries),
        )
        runner = self._runner(plan, machine, owner)
        runner.tools.resume(found.calls)
        runner.resume(items, own)
        return runner

    def _runner(self, plan: TurnPlan, machine: TurnMachine, owner: Owner) -> TurnRunner:
        telemetry = TurnRecorder(self._store, plan.id, plan.rules.source)
        return self._new_runner(plan, machine, owner, telemetry)

    def _rules(self, state: ConversationState, review: str | None) -> DeliveryRules:
        """A reviewer has no `message` tool, so its closing words are the answer."""
        return DeliveryRules(
            state.address,
            self._options.delivery if review is None else DeliveryMode.AUTOMATIC,
            strict=self._options.omitted_final == "progress",
            private=self.is_private(state.address),
        )


def _review(items: Sequence[InboxItem], link: AgentHandle) -> str | None:
    return items[0].inbound.review if items and link.agent.abilities.review else None
