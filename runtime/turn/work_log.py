"""Follows what the agent does in one run, and words it as Markdown for the status message."""

from collections import deque
from dataclasses import dataclass

from ..outbox.status import TurnActivity
from ..types.agent import AgentEvent, Checklist, Said, StepOutput, TerminalEvent, WorkStep
from ..utils.citations import strip_citations
from ..utils.file_links import shorten_file_links
from ..utils.secrets import scrub, scrub_fragment
from ..utils.text import excerpt, shortened, without_escape_codes

FINISHED_STEPS = 3
_CHECKLIST_STEPS = 5
_STEP_CHARS = 80
_OUTPUT_CHARS = 120
_COMMENTARY_CHARS = 300

# The words for each kind of step, while it runs and once it is over.
_VERBS = {
    "command": ("Running", "Ran"),
    "file_change": ("Editing", "Edited"),
    "tool": ("Using", "Used"),
    "search": ("Searching", "Searched"),
}
_PHRASES = {
    "agent": ("Working with a sub-agent", "Worked with a sub-agent"),
    "compaction": ("Compacting", "Compacted"),
}


@dataclass
class _RunningStep:
    description: str
    last_line: str = ""


class WorkLog:
    """The steps under way with their output, the latest finished ones, and the model's plan.

    Text is masked before it is shortened or escaped, since either could hide a secret from `scrub`.
    """

    def __init__(self) -> None:
        self._running: dict[str, _RunningStep] = {}  # by step id, oldest first
        self._finished: deque[str] = deque(maxlen=FINISHED_STEPS)
        self._checklist = ""
        self._commentary = ""

    def observe(self, event: AgentEvent, folder: str) -> None:
        """Take note of an event. Paths inside `folder` are shown relative to it."""
        match event:
            case WorkStep(id, ok=None):
                self._running[id] = _RunningStep(_describe(event, folder))
            case WorkStep(id):
                self._running.pop(id, None)
                self._finished.append(f"{'✓' if event.ok else '✗'} {_describe(event, folder)}")
            case StepOutput(id, text) if id in self._running:
                self._running[id].last_line = _last_line(text)
            case Checklist():
                self._checklist = _describe_checklist(event)
            case Said(text, closing=False) if text.strip():
                text = shorten_file_links(scrub(strip_citations(text)), folder)
                self._commentary = f"> {shortened(text, _COMMENTARY_CHARS)}"
            case _ if isinstance(event, TerminalEvent):
                self._running.clear()

    def activity(self, *, busy: bool) -> TurnActivity:
        newest = next(reversed(self._running.values()), _RunningStep("Thinking"))
        return TurnActivity(
            newest.description,
            busy,
            output=newest.last_line,
            finished="\n".join(self._finished),
            plan=self._checklist or self._commentary,
        )


def _describe(step: WorkStep, folder: str) -> str:
    """Describe a step, as in "Running `make`" or "Ran `make`"."""
    is_over, text = step.ok is not None, scrub(step.text)
    if folder and step.kind != "command":
        text = f" {text}".replace(f" {folder}/", " ")
    if step.kind in _VERBS and (line := shortened(_printable(text[:400]), _STEP_CHARS)):
        return f"{_VERBS[step.kind][is_over]} {_code(line)}"
    return _PHRASES.get(step.kind, ("Working", "Worked"))[is_over]


def _last_line(output: str) -> str:
    """Return the last line that is not blank, or the end of it if it is long."""
    lines = scrub_fragment(without_escape_codes(output)).splitlines()
    words = next(filter(None, (_printable(line).split() for line in reversed(lines))), None)
    if not words:
        return ""
    line = " ".join(words)
    return _code(line if len(line) <= _OUTPUT_CHARS else f"…{line[1 - _OUTPUT_CHARS :]}")


def _describe_checklist(checklist: Checklist) -> str:
    """List the steps around the current one."""
    steps, current = checklist.steps, checklist.current
    first = max(0, min(current - 1, len(steps) - _CHECKLIST_STEPS))
    lines = [
        f"{'☑' if index < current else '▸' if index == current else '☐'} "
        + excerpt(step, _STEP_CHARS)
        for index, step in enumerate(steps[first : first + _CHECKLIST_STEPS], first)
    ]
    return "\n".join([f"Plan, {current} of {len(steps)} done:", *lines]) if lines else ""


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text)


def _code(line: str) -> str:
    return "`" + line.replace("`", "'") + "`"
