"""Keeps a conversation's stored state, and decides which of the agent's threads a turn uses.

A chat has one current thread. /new, /project and /resume change it, but only after the input that
was sent before the command has had its turn, so each change first waits in `state.switches`.

Input that an earlier turn caused, such as a background command's report, belongs to that turn's
thread. If the chat has since left that thread, the input gets a *side turn* there. A side turn
neither uses nor changes the chat's current thread and grants.
"""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from ..agents.registry import AgentRegistry
from ..agents.supervisor import AgentHandle
from ..store.records import ArchivedThread, ConversationState, InboxItem, ThreadChange
from ..store.store import Store
from ..types.messages import Origin
from ..workspace.projects import Projects

_NOTES_KEPT = 8  # The model is told about this many of the latest commands, such as /undo.


class Threads:
    """The only writer of one conversation's `ConversationState`. Every change is saved."""

    def __init__(
        self, state: ConversationState, agents: AgentRegistry, projects: Projects, store: Store
    ) -> None:
        # The thread that last read its person's memory, and the entries that it read.
        self.memory_held: tuple[str, tuple[str, ...]] | None = None
        self._state = state
        self._agents = agents
        self._projects = projects
        self._store = store
        self._side_state: ConversationState | None = None  # set during a side turn
        # By first turn. These are newer than the copy that an `InboxItem` read from the database.
        self._archived: dict[int, ArchivedThread] = {}

    @property
    def state(self) -> ConversationState:
        return self._state

    def update(self, **changes: Any) -> bool:
        """Change fields of the conversation's state, and return whether any value differs."""
        before, self._state = self._state, replace(self._state, **changes)
        if changed := self._state != before:
            self._store.save_conversation(self._state)
        return changed

    def add_note(self, line: str) -> None:
        """Add a line to the notes that the model gets with its next turn in the current thread."""
        self.update(note=_with_line(self._state.note, line))

    def reset(self) -> None:
        """Return to the state of a chat that has never been used. The caller deletes the rows."""
        self._state, self._side_state = ConversationState(self._state.address), None
        self._archived.clear()
        self.memory_held = None

    # The agent and the model

    @property
    def agent(self) -> AgentHandle:
        """The agent that would answer a message sent now."""
        folder = self._projects.folder(self._state.chosen_project)
        return self._agents.pick(self._state.chosen_agent or self._state.chosen.agent, folder)

    def choose_agent(self, name: str) -> None:
        """Use this agent from the next turn on, and forget the model if the agent is another.

        Another agent's first turn opens a thread of its own, which starts with a transcript.
        """
        if name != self.agent.agent.name:
            self.update(model=None, effort=None, default_model=None, context=None)
        self.update(chosen_agent=name)

    def choose_model(self, model: str | None, effort: str | None) -> None:
        self.update(model=model, effort=effort)

    # The thread of the current turn

    @property
    def turn_state(self) -> ConversationState:
        """The state that the current turn works with, which differs only for a side turn."""
        return self._side_state or self._state

    def begin_turn(self, origin: Origin, items: Sequence[InboxItem]) -> None:
        """Point `turn_state` at the thread of this origin."""
        if origin.first_turn == self._state.first_turn:
            return
        known = (self._archived.get(origin.first_turn), *(item.origin_thread for item in items))
        thread = next(filter(None, known), ArchivedThread(origin.first_turn, origin.project))
        self._side_state = replace(self._state, **asdict(thread), grants=(), context=None)

    def end_turn(self) -> None:
        self._side_state = None

    def update_turn_state(self, **changes: Any) -> bool:
        """Change fields of `turn_state`, and return whether anything had to be saved."""
        if not (before := self._side_state):
            return self.update(**changes)
        self._side_state = replace(before, **changes)
        if changed := self._side_state.as_archived != before.as_archived:
            self._archive(self._side_state)
        return changed

    def add_turn_note(self, line: str) -> None:
        """Like `add_note`, but for the thread of the current turn."""
        self.update_turn_state(note=_with_line(self.turn_state.note, line))

    def remove_notes(self, read: str) -> None:
        """Remove the notes that the turn's model has read, and keep any that were added since."""
        unread = (line for line in _lines(self.turn_state.note) if line not in _lines(read))
        self.update_turn_state(note="\n".join(unread) or None)

    # Changes of thread

    @property
    def next_change(self) -> ThreadChange | None:
        """The oldest /new, /project or /resume that has not taken effect yet."""
        return self._state.switches[0] if self._state.switches else None

    def precedes_next_change(self, item: InboxItem) -> bool:
        """Return whether the input was sent before every change of thread that is waiting."""
        return not (change := self.next_change) or item.id < change.at

    def request_change(self, change: ThreadChange) -> None:
        """Queue a change of thread. Resuming a thread also returns to the agent that holds it."""
        if (to := change.to) and to.agent and self._state.chosen_agent:
            holder = self._agents.pick(to.agent, self._projects.folder(to.project))
            self.choose_agent(holder.agent.name)
        self._archive(self._state)  # so that /resume lists the thread while its last turn runs
        self.update(switches=(*self._state.switches, change))

    def apply_next_change(self) -> None:
        """Archive the current thread, and make the one that `next_change` names current."""
        self._archive(self._state)
        change, *later = map(self._refreshed, self._state.switches)
        to = change.to or ArchivedThread(None, change.project)
        self.update(
            switches=tuple(later),
            project=to.project,
            agent=to.agent,
            thread=to.thread,
            fingerprint=to.fingerprint,
            note=to.note,
            context=None,
            grants=(),
            first_turn=self._store.last_turn + 1 if to.first_turn is None else to.first_turn,
        )

    def _refreshed(self, change: ThreadChange) -> ThreadChange:
        """Update a change's target, which may have had more turns since /resume chose it."""
        if change.to and change.to.first_turn is not None:
            return change._replace(to=self._archived.get(change.to.first_turn, change.to))
        return change

    def _archive(self, state: ConversationState) -> None:
        self._archived[state.first_turn] = state.as_archived
        self._store.archive_thread(state)


def _lines(notes: str | None) -> list[str]:
    return notes.split("\n") if notes else []


def _with_line(notes: str | None, line: str) -> str:
    earlier = [other for other in _lines(notes) if other != line]
    return "\n".join([*earlier, line][-_NOTES_KEPT:])
