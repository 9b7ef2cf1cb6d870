"""Tracks the commands that agents leave running after a turn, and reports how each one ends."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ..agents.registry import AgentRegistry
from ..agents.supervisor import AgentHandle
from ..prompting.templates import PromptTemplates
from ..store.jobs import BackgroundCommand, JobOutcome
from ..store.store import Store
from ..store.tables import BACKGROUND_KEY
from ..turn.runner import TurnRunner
from ..types.agent import WorkStep
from ..types.extensions import Sender
from ..types.messages import Address, Inbound, Kind, Origin
from ..utils.clock import Clock
from ..utils.secrets import scrub

SOURCE = "background"


@dataclass(frozen=True, slots=True)
class Starter:
    """What a background command remembers of the turn that started it."""

    turn: int
    origin: Origin
    inputs: Sequence[Inbound]
    person: Sender | None  # the guest who owned the turn, or else the sender of all its input
    as_guest: bool

    @classmethod
    def of(cls, turn: TurnRunner | None) -> Self | None:
        if not turn:
            return None
        guest, inputs = turn.inputs.guest, [item.inbound for item in turn.inputs.items]
        person = guest or turn.inputs.context().person
        return cls(turn.id, turn.plan.origin, inputs, person, as_guest=bool(guest))


class BackgroundTracker:
    """The running background commands of all conversations.

    Each `agent` argument is a key of the `AgentRegistry`.

    When a command finishes or is lost, its report is written to the inbox in the same commit as
    its end. The caller must then poll the inbox, or the report waits for the next input.
    """

    def __init__(
        self,
        recovered: Iterable[BackgroundCommand],
        agents: AgentRegistry,
        store: Store,
        templates: PromptTemplates,
        clock: Clock,
    ) -> None:
        self._running = {
            (command.agent, command.conversation, command.step): command for command in recovered
        }
        self._starters: dict[int, Starter] = {}  # not stored, because a restart ends every command
        self._agents = agents
        self._store = store
        self._templates = templates
        self._clock = clock

    def of(self, conversation: Address) -> list[BackgroundCommand]:
        """Return the conversation's running commands, including those of its earlier threads."""
        return [
            command for command in self._running.values() if command.conversation == conversation
        ]

    def folders(self, conversation: Address) -> set[Path]:
        """Return the workspaces in which the conversation's commands can still write."""
        return {Path(command.origin.folder) for command in self.of(conversation) if command.origin}

    def starter(self, command: BackgroundCommand) -> Starter | None:
        return self._starters.get(command.id)

    # What agents report

    def started(
        self, agent: str, conversation: Address, step: WorkStep, starter: Starter | None
    ) -> None:
        """Record that an agent has left a command running, unless that is known already."""
        if (key := (agent, conversation, step.id)) in self._running:
            return
        person = starter.person if starter else None
        command = self._running[key] = BackgroundCommand(
            id=next(self._store.background_ids),
            conversation=conversation,
            turn_id=starter.turn if starter else None,
            person=person.id if person else None,
            sender=person.name if person else None,
            agent=agent,
            step=step.id,
            command=scrub(step.text),
            created_at=self._clock.now(),
            origin=starter.origin if starter else None,
        )
        self._store.jobs.add(command)
        if starter:
            self._starters[command.id] = starter

    def dismissed(self, agent: str, conversation: Address, step: str) -> None:
        """Record the end of a command that needs no report, such as one that was stopped."""
        if command := self._running.pop((agent, conversation, step), None):
            self._end(command, JobOutcome.CLOSED)

    def finished(
        self, agent: str, conversation: Address, step: WorkStep, starter: Starter | None
    ) -> None:
        """Report a finished command's exit code and output to its conversation."""
        self.started(agent, conversation, step, starter)  # an agent need not report the start
        text = self._templates(
            "notes.background", command=step.text, exit_code=step.exit_code, output=step.output
        )
        self._report(self._running.pop((agent, conversation, step.id)), JobOutcome.FINISHED, text)

    def report_lost(
        self, agent: str | None = None, only: tuple[Address, str] | None = None
    ) -> bool:
        """Report commands whose result will never be known, and return whether there were any.

        By default that is every command. `agent` and `only` (a conversation and a step) narrow it.
        """
        keys = [key for key in self._running if agent in (None, key[0]) and only in (None, key[1:])]
        for command in [self._running.pop(key) for key in keys]:
            text = self._templates("notes.background_lost", command=command.command)
            self._report(command, JobOutcome.LOST, text)
        return bool(keys)

    # Stopping commands

    async def stop(self, command: BackgroundCommand) -> bool:
        """Stop one command, and return False if it had ended already. Raises `AgentError`."""
        handle = self._agents.by_key(command.agent)
        return bool(await handle.stop_background(str(command.conversation), command.step))

    def revoke(self, command: BackgroundCommand) -> None:
        """Stop one command without waiting for the agent, and make sure it is never reported."""
        handle = self._agents.by_key(command.agent)
        handle.stop_background_nowait(str(command.conversation), command.step)
        self.dismissed(command.agent, command.conversation, command.step)

    async def stop_all(self, conversation: Address) -> int:
        """Stop a conversation's commands and sub-agents, and count them. Raises `AgentError`."""
        return sum([await handle.stop_background(str(conversation)) for handle in self._handles()])

    def stop_all_nowait(self, conversation: Address) -> None:
        for handle in self._handles():
            handle.stop_background_nowait(str(conversation))

    def _handles(self) -> list[AgentHandle]:
        """Return all agents with background commands, which outlive a change of agent."""
        return [
            handle for handle in self._agents if handle.up and handle.agent.abilities.background
        ]

    def _report(self, command: BackgroundCommand, outcome: JobOutcome, text: str) -> None:
        inbound = Inbound(
            f"{BACKGROUND_KEY}{command.id}",
            command.conversation,
            SOURCE,
            Kind.EVENT,
            text,
            sender=command.sender,
            person=command.person,
            # Someone may be waiting for a lost command, so the model must not skip its report.
            addressed=outcome is JobOutcome.LOST,
            origin=command.origin,
        )
        self._store.jobs.add_input(inbound, restored=command.restored)
        self._end(command, outcome)

    def _end(self, command: BackgroundCommand, outcome: JobOutcome) -> None:
        self._starters.pop(command.id, None)
        self._store.jobs.save(command, outcome)
