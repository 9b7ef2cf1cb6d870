"""What became of a turn's approvals and questions."""

from dataclasses import dataclass
from typing import Any

from ..runtime.approvals.manager import DENY, VERDICTS
from ..runtime.store.reports.history import TurnDetail
from ..runtime.store.timeline import TurnEventKind


@dataclass(frozen=True, slots=True)
class Ask:
    kind: str
    result: str | None  # None while it can be answered


def was_allowed(closed: dict[str, Any]) -> bool:
    return closed["answer"] not in (None, DENY)


def by_delivery(story: TurnDetail) -> dict[int, Ask]:
    """Each was sent in the first notice since the last one that starts with its text."""
    closed = {
        each.data["id"]: each.data for each in story.events if each.kind == TurnEventKind.ANSWERED
    }
    ends = [
        each.id
        for each in story.events
        if each.kind in (TurnEventKind.RESTARTED, TurnEventKind.ENDED)
    ]
    notices = [row for row in story.deliveries if row.intent == "notice"]
    found: dict[int, Ask] = {}
    for event in (each for each in story.events if each.kind == TurnEventKind.ASKED):
        asked, is_approval = event.data, event.data["kind"] == "approval"
        result: str | None
        if asked["id"] in closed:
            result = _result(closed[asked["id"]], is_approval)
        else:  # a crash ends an approval with no record
            result = "Expired" if is_approval and max(ends, default=0) > event.id else None
        for row in notices:
            if row.id > max(found, default=0) and row.text.startswith(asked["text"]):
                found[row.id] = Ask(asked["kind"], result)
                break
    return found


def _result(closed: dict[str, Any], is_approval: bool) -> str:
    if (answer := closed["answer"]) is None:
        return closed.get("verdict") or "Nobody answered"
    result = VERDICTS.get(answer, answer) if is_approval else f"✓ {answer}"
    return f"{result} · {closed['by']}" if closed.get("by") else result
