"""Builds one page of the inspection page's list of turns, including input that had no turn."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..formatting import count, duration
from ..runtime.store.matching import Term, terms
from ..runtime.store.reports.history import Filter, History, TurnSummary
from ..runtime.store.reports.unassigned import UnassignedInput, newest_first, unassigned_inputs
from ..runtime.utils.clock import from_timestamp
from .blockers import waits_for
from .excerpts import Excerpt, around_match, of_each_term
from .html import as_plain
from .text_output import describe_outcome

PAGE_ROWS = 50
_NAME_CHARS = 60
_MAX_COUNTED = 1000  # a search stops counting here


@dataclass(frozen=True, slots=True)
class ListRow:
    key: str
    path: str
    outcome: str
    sender: Excerpt
    preview: Excerpt  # of the input
    result: Excerpt  # of its last word, its error, or what it waits for
    where: str
    at: str
    took: str = ""
    matches: Sequence[Excerpt] = ()  # what a search found that the fields above do not show


@dataclass(frozen=True, slots=True)
class ListPage:
    rows: list[ListRow]
    total: str
    older: dict[str, int]  # the query of the next page, if there is one


def page_of(
    history: History, wanted: Filter, below: int | None, below_input: int | None
) -> ListPage:
    """Return the page of matches that starts below these ids of a turn and an input."""
    turns = history.turns(replace(wanted, below=below), limit=PAGE_ROWS + 1)
    inputs: list[UnassignedInput] = []
    if not wanted.needs_turn:
        # Commands are many, and had their reply at once. Only a search shows them.
        input_filter, commands = replace(wanted, below=below_input), bool(wanted.search)
        inputs = unassigned_inputs(
            history.path, input_filter, limit=PAGE_ROWS + 1, commands=commands
        )
    found = newest_first(turns, inputs)
    shown, rest = found[:PAGE_ROWS], found[PAGE_ROWS:]
    older = {}
    if rest:
        next_turn = next((match.turn.id for match in rest if isinstance(match, TurnSummary)), 0)
        next_input = next(
            (match.input.id for match in rest if isinstance(match, UnassignedInput)), 0
        )
        older = {"below": next_turn + 1, "below_input": next_input + 1}
    number = history.count(wanted, searched=_MAX_COUNTED)
    total = count(number, "turn") + (" or more" if wanted.search and number >= _MAX_COUNTED else "")
    rows = _rows(shown, history, terms(wanted.search or ""))
    return ListPage(rows, total + (", and input that got no turn" if inputs else ""), older)


def _rows(
    found: Sequence[TurnSummary | UnassignedInput], history: History, searched: Sequence[Term]
) -> list[ListRow]:
    fields = history.searched_fields([match.entry for match in found]) if searched else {}
    rows = []
    for match in found:
        if isinstance(match, TurnSummary):
            row = _turn_row(match, history, searched)
        else:
            row = _input_row(match, searched)
        shown = row.sender.terms | row.preview.terms | row.result.terms
        missing = (term for term in searched if term not in shown)
        rows.append(replace(row, matches=of_each_term(fields.get(match.entry, ()), missing)))
    return rows


def _turn_row(summary: TurnSummary, history: History, searched: Sequence[Term]) -> ListRow:
    turn = summary.turn
    if turn.ended_at:
        ended, result = (
            from_timestamp(turn.ended_at),
            turn.error or as_plain(summary.last_word or ""),
        )
    else:
        detail = history.turn_detail(turn.id)
        wait, ended = waits_for(detail), detail.until
        result = f"Has waited {duration(wait.seconds)} for {wait.what}"
        if not detail.bot_runs:
            result = f"The bot is not running. It was waiting for {wait.what}"
    preview = as_plain(summary.gist or "") if summary.formatted else summary.gist or ""
    if summary.forwarded_from:
        preview = f"Forwarded from {summary.forwarded_from}: {preview}"
    return ListRow(
        key=f"turn-{turn.id}",
        path=f"turns/{turn.id}",
        outcome=turn.outcome or "open",
        sender=around_match(summary.sender or "", searched, _NAME_CHARS),
        preview=around_match(preview, searched),
        result=around_match(result, searched if turn.ended_at else ()),
        where=f"#{turn.id} · {turn.conversation}",
        at=turn.started_at,
        took=duration(ended - from_timestamp(turn.started_at)),
    )


def _input_row(unassigned: UnassignedInput, searched: Sequence[Term]) -> ListRow:
    row = unassigned.input
    preview = as_plain(unassigned.gist) if row.details.get("formatted") else unassigned.gist
    return ListRow(
        key=f"input-{row.id}",
        path=f"inputs/{row.id}",
        outcome="no turn" if row.settled_at else "waiting",
        sender=around_match(row.sender or row.source, searched, _NAME_CHARS),
        preview=around_match(preview, searched),
        result=around_match(describe_outcome(unassigned), searched),
        where=row.conversation,
        at=row.received_at,
    )
