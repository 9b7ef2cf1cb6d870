"""Formats turns, input without a turn, and approvals as lines of text for the terminal."""

from typing import Any

from ..formatting import duration, one_line, person
from ..runtime.store.matching import terms
from ..runtime.store.reports.history import History, TurnSummary
from ..runtime.store.reports.unassigned import UnassignedInput
from ..runtime.store.tables import ApprovalRow
from ..runtime.utils.clock import from_timestamp
from .excerpts import of_each_term

# Fixed widths, so that the lines of --follow stay under their heading.
_LINE = "{:>7}  {:19}  {:23}  {:8}  {:>11}  {}"
TURNS_HEADING = _LINE.format("ID", "STARTED (UTC)", "CONVERSATION", "OUTCOME", "TOOK", "INPUT")
_VERDICTS = {
    "once": "Allowed once",
    "granted": "Allowed for the conversation",
    "granted_for_project": "Allowed for the project",
    "denied": "Denied",
    "expired": "Expired",
    "withdrawn": "No longer needed",
    "undelivered": "Not delivered",
    None: "Not decided",
}


def turn_line(summary: TurnSummary) -> str:
    turn = summary.turn
    took = (
        duration(from_timestamp(turn.ended_at) - from_timestamp(turn.started_at))
        if turn.ended_at
        else "-"
    )
    asked = one_line(f"{summary.sender}: {summary.gist}", 60) if summary.sender else "-"
    where = one_line(turn.conversation)
    return _LINE.format(turn.id, turn.started_at[:19], where, turn.outcome or "open", took, asked)


def found_lines(found: TurnSummary | UnassignedInput, search: str, history: History) -> str:
    """Format one search result, followed by the matches that it does not show itself."""
    summary = _found_line(found)
    missing = [term for term in terms(search) if not term.places(summary)]
    fields = history.searched_fields([found.entry])[found.entry] if missing else []
    return "\n".join([summary, *(f"{'':9}│ {match}" for match in of_each_term(fields, missing))])


def _found_line(found: TurnSummary | UnassignedInput) -> str:
    """Format a turn or an input.

    Input without a turn cannot be opened with `turns show`, so a second line says what became of
    it.
    """
    if isinstance(found, TurnSummary):
        return turn_line(found)
    row = found.input
    asked = one_line(f"{row.sender or row.source}: {found.gist}", 60)
    line = _LINE.format(
        "-", row.received_at[:19], one_line(row.conversation), "no turn", "-", asked
    )
    return f"{line}\n{'':9}{describe_outcome(found)}"


def found_json(found: TurnSummary | UnassignedInput) -> dict[str, Any]:
    return {"found": "turn" if isinstance(found, TurnSummary) else "input"} | found.as_json()


def approval_text(row: ApprovalRow) -> str:
    asker = person(row.asked_by, row.asker) if row.asked_by else "an event"
    decider = f" by {person(row.decided_by, row.decider)}" if row.decided_by else ""
    where = f"{one_line(row.conversation)}, turn {row.turn_id}"
    verdict = one_line(_VERDICTS.get(row.verdict, row.verdict or "") + decider)
    return "\n".join(
        [
            f"{row.asked_at[:19]}  Asked by {asker} in {where}",
            f"{'':21}{one_line(row.what)}",
            f"{(row.decided_at or '')[:19]:21}{verdict}\n",
        ]
    )


def describe_outcome(unassigned: UnassignedInput) -> str:
    """Return a sentence that says what became of an input that had no turn."""
    row, reply = unassigned.input, unassigned.reply
    if row.dropped:
        return f"It was dropped with no reply: {one_line(row.dropped).rstrip('.')}."
    if not row.settled_at:
        return "It is still waiting."
    if not reply:
        return "It was closed with no reply."
    from .html import as_plain  # Only a reply needs the Markdown parser.

    quoted = f"“{one_line(as_plain(reply.text))}”"
    if reply.state == "confirmed":
        return f"The bot replied {quoted}"
    state = "has not got through" if reply.settled_at else "is still in the outbox"
    cause = f" ({one_line(reply.error)})" if reply.error else ""
    return f"The bot's reply {state}{cause}: {quoted}"
