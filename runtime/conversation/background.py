"""The commands that agents have left running. However one ends, its conversation hears of it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..prompting.templates import PromptTemplates
from ..store.jobs import BackgroundCommand, JobOutcome, JobStore
from ..store.tables import BACKGROUND_KEY
from ..types.agent import WorkStep
from ..types.extensions import Sender
from ..types.messages import Address, Inbound, Kind, Origin
from ..utils.clock import Clock
from ..utils.secrets import scrub

SOURCE = "background"


@dataclass(frozen=True, slots=True)
class Starter:
    """The turn that started a command."""

    turn: int
    origin: Origin
    inputs: Sequence[Inbound]
    person: Sender | None  # if it was one person's
    as_guest: bool


class BackgroundTracker:
    """A report is committed with the command's end. The inbox takes it up at its next `accept`."""

    def __init__(
        self,
        found: Iterable[BackgroundCommand],
        ids: Iterator[int],
        store: JobStore,
        templates: PromptTemplates,
        clock: Clock,
    ) -> None:
        self._running = {(each.agent, each.conversation, each.step): each for each in found}
        self._starters: dict[int, Starter] = {}  # not stored: a restart ends them all
        self._ids = ids
        self._store = store
        self._templates = templates
        self._clock = clock

    def of(self, conversation: Address) -> list[BackgroundCommand]:
        return [each for each in self._running.values() if each.conversation == conversation]

    def folders(self, conversation: Address) -> set[Path]:
        """The workspaces that its commands can still write in."""
        return {Path(command.origin.folder) for command in self.of(conversation) if command.origin}

    def starter(self, command: BackgroundCommand) -> Starter | None:
        return self._starters.get(command.id)

    def left(
        self,
        agent: str,
        conversation: Address,
        step: WorkStep,
        starter: Starter | None,
    ) -> None:
        if (key := (agent, conversation, step.id)) not in self._running:
            person = starter.person if starter else None
            self._running[key] = BackgroundCommand(
                id=next(self._ids),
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
            self._store.add(self._running[key])
            if starter:
                self._starters[self._running[key].id] = starter

    def closed(self, agent: str, conversation: Address, step: str) -> None:
        if command := self._running.pop((agent, conversation, step), None):
            self._end(command, JobOutcome.CLOSED)

    def finished(
        self, agent: str, conversation: Address, step: WorkStep, starter: Starter | None
    ) -> None:
        self.left(agent, conversation, step, starter)  # an agent need not have said so
        text = self._templates(
            "notes.background", command=step.text, exit_code=step.exit_code, output=step.output
        )
        self._report(self._running.pop((agent, conversation, step.id)), JobOutcome.FINISHED, text)

    def lost(self, agent: str | None = None, only: tuple[Address, str] | None = None) -> bool:
        """Those of one agent, or of all, or `only` one of them. False if there were none."""
        keys = [key for key in self._running if agent in (None, key[0]) and only in (None, key[1:])]
        gone = [self._running.pop(key) for key in keys]
        for command in gone:
            text = self._templates("notes.background_lost", command=command.command)
            self._report(command, JobOutcome.LOST, text)
        return bool(gone)

    def _report(self, command: BackgroundCommand, ending: JobOutcome, text: str) -> None:
        inbound = Inbound(
            f"{BACKGROUND_KEY}{command.id}",
            command.conversation,
            SOURCE,
            Kind.EVENT,
            text,
            sender=command.sender,
            person=command.person,
            addressed=ending is JobOutcome.LOST,  # somebody may be waiting for it, so it is no skip
            origin=command.origin,
        )
        self._store.add_input(inbound, restored=command.restored)
        self._end(command, ending)

    def _end(self, command: BackgroundCommand, ending: JobOutcome) -> None:
        self._starters.pop(command.id, None)
        self._store.save(command, ending)
