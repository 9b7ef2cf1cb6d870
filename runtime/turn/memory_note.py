"""Decides when a turn gives the model its person's memory.

The memory goes in a note in front of the turn's input, so the previous request stays a prefix of
the next one. To save tokens, the note is left out while the thread is known to hold the current
entries. That knowledge is not stored, so the first turn after a restart has the note again.
"""

from ..memory.memories import Memories
from ..prompting.builder import PromptBuilder
from ..state.threads import Threads
from ..types import agent
from .context import TurnPlan
from .inputs import TurnInputs


class MemoryNote:
    """Writes one turn's memory notes, and records in `Threads.memory_held` what has been read."""

    def __init__(
        self,
        plan: TurnPlan,
        inputs: TurnInputs,
        threads: Threads,
        memories: Memories,
        prompts: PromptBuilder,
    ) -> None:
        self._plan = plan
        self._inputs = inputs
        self._threads = threads
        self._memories = memories
        self._prompts = prompts
        self._unread: tuple[str, ...] | None = None  # the entries in a note that is on its way

    def for_run(self, thread: str | None, *, recovers: bool) -> str:
        """Return the note for a run in that thread, or "" if it needs none."""
        self._unread = None
        inbounds = (item.inbound for item in self._inputs.items)
        person = self._memories.owner(self._plan.address, inbounds)
        if not (person and self._memories.was_ever_used(person)) or self._plan.review is not None:
            return ""
        entries = self._memories.entries(person)
        if self._threads.memory_held == (thread, entries) and not recovers:
            return ""
        self._threads.memory_held, self._unread = None, entries
        # An existing thread may hold entries that have all been forgotten since.
        return self._prompts.memory(entries) if entries or thread else ""

    def for_transcript(self) -> str:
        """Return the note for a thread that replaces a lost one, unless the run has it already."""
        return self.for_run(None, recovers=False) if self._unread is None else ""

    def observe(self, event: agent.AgentEvent) -> None:
        match event:
            case agent.Seen() if self._unread is not None:
                if thread := self._threads.turn_state.thread:
                    self._threads.memory_held, self._unread = (thread, self._unread), None
            case agent.WorkStep(kind="compaction"):  # Its summary may leave out any entry.
                self._threads.memory_held = self._unread = None
