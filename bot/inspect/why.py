"""Writes the answer to /why: the page's explanation of a turn, and its timeline's main steps.

A chat may read less than the operator. The records are trimmed before anything is written from
them, so the explanation cannot quote what the asker may not see.
"""

from dataclasses import replace
from pathlib import Path

from ..formatting import count, duration, one_line
from ..runtime import message_tool
from ..runtime.store.reports.history import History, TurnDetail
from ..runtime.store.reports.turn_lookup import find_turn
from ..runtime.store.tables import TurnEventRow, TurnRow
from ..runtime.store.timeline import TurnEventKind
from ..runtime.utils.clock import from_timestamp
from ..runtime.utils.secrets import scrub
from ..runtime.utils.text import escape_markdown
from .summary import verdict
from .timeline import TimelineEntry, entries

FIRST_STEPS, LAST_STEPS = 4, 8  # shown of a long turn
_STEP_CHARS = 100
_MESSAGE_CALL = f"{message_tool.NAMESPACE}.{message_tool.NAME}"
_NO_TURN = "There is no turn here yet."
_NO_SUCH_TURN = (
    "I have no turn for that message. It may be a command or its answer, be waiting for its turn, "
    "or be too old. /why on its own explains the last turn."
)
_HIDDEN_CAUSE = "only a member or an owner may see the full cause"


def explain_turn(
    database: Path, conversation: str, message_id: str | None, guest: str | None, now: float
) -> str:
    """Explain a message's turn, or else the last. `guest` is the asker, if they are a guest."""
    if not (turn_id := find_turn(database, conversation, message_id)):
        return _NO_SUCH_TURN if message_id else _NO_TURN
    detail = replace(History(database).turn_detail(turn_id), bot_runs=True, read_at=now)
    detail = _trimmed(detail, guest)
    turn = detail.turn
    ended_at = from_timestamp(turn.ended_at) if turn.ended_at else now
    took = duration(max(0, ended_at - from_timestamp(turn.started_at)))
    heading = f"**Turn {turn.id}**: {took}, {count(turn.model_requests, 'model request')}"
    parts = heading, escape_markdown(scrub(verdict(detail))), "\n".join(_steps(detail))
    return "\n\n".join(filter(None, parts))


def _trimmed(detail: TurnDetail, guest: str | None) -> TurnDetail:
    """Remove commands' output, tools' arguments and the model's prose.

    A guest also loses the errors, which may describe the account, other people's commands, and the
    text of approvals, which may have been sent to an owner alone.
    """
    hidden_kinds = {TurnEventKind.PROSE, *([TurnEventKind.ERROR] if guest else [])}
    is_others = guest and {row.person for row in detail.inputs} != {guest}
    events = []
    for event in (event for event in detail.events if event.kind not in hidden_kinds):
        data = event.data
        if event.kind in (TurnEventKind.STEP_STARTED, TurnEventKind.STEP_FINISHED):
            data = data | {"output": "", "text": "" if is_others else data["text"]}
        elif event.kind == TurnEventKind.CALL:
            data = data | {"arguments": {}}
        elif guest and event.kind == TurnEventKind.ASKED and data["kind"] == "approval":
            data = data | {"text": ""}
        events.append(TurnEventRow.model_validate(event, update={"data": data}))
    turn = detail.turn
    if guest and turn.error:
        turn = TurnRow.model_validate(turn, update={"error": _HIDDEN_CAUSE})
    return replace(detail, turn=turn, events=tuple(events))


def _steps(detail: TurnDetail) -> list[str]:
    calls = (event.data for event in detail.events_of(TurnEventKind.CALL))
    tools = {f"{call['namespace']}.{call['name']}" for call in calls}
    lines = [_line(entry, tools) for entry in entries(detail) if _is_main_step(entry)]
    if (left_out := len(lines) - FIRST_STEPS - LAST_STEPS) > 1:
        lines[FIRST_STEPS:-LAST_STEPS] = [f"- … {left_out} more steps"]
    return lines


def _is_main_step(entry: TimelineEntry) -> bool:
    """Return False for routine entries, and for the sends and the end, which `verdict` covers."""
    if entry.lane == "send" or entry.title in (_MESSAGE_CALL, "Ended"):
        return False
    return entry.lane not in ("model", "turn") or entry.tone != "plain"


def _line(entry: TimelineEntry, tools: set[str]) -> str:
    """Format a step. Only a command or an error is quoted, and not a tool's result or an input."""
    is_call = entry.title in tools
    line = f"Tool {entry.title.partition('.')[2]}" if is_call else entry.title
    if entry.text and entry.lane in ("tool", "model") and not is_call:
        line += f" “{one_line(scrub(entry.text), _STEP_CHARS)}”"
    facts = [entry.note] if entry.note else []
    if entry.end is None:
        facts.append("not finished")
    elif entry.end - entry.start >= 1:
        facts.append(duration(entry.end - entry.start))
    line += f": {', '.join(facts)}" if facts else ""
    return f"- {escape_markdown(one_line(scrub(line), 3 * _STEP_CHARS))}"
