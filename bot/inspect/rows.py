"""Builds one page of the inspection page's list of turns, including input that had no turn."""

from dataclasses import dataclass, replace

from ..formatting import count, duration
from ..runtime.store.reports.history import Filter, History, TurnSummary
from ..runtime.store.reports.unassigned import UnassignedInput, newest_first, unassigned_inputs
from ..runtime.utils.clock import from_timestamp
from .blockers import waits_for
from .html import as_plain
from .text_output import describe_outcome

PAGE_ROWS = 50
_MAX_COUNTED = 1000  # a search stops counting here


@dataclass(frozen=True, slots=True)
class ListRow:
    key: str
    path: str
    outcome: str
    sender: str
    preview: str  # the start of the input
    result: str  # its last word, its error, or what it waits for
    where: str
    at: str
    took: str = ""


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
    rows = [
        _turn_row(match, history) if isinstance(match, TurnSummary) else _input_row(match)
        for match in shown
    ]
    return ListPage(rows, total + (", and input that got no turn" if inputs else ""), older)


def _turn_row(summary: TurnSummary, history: History) -> ListRow:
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
    return ListRow(
        key=f"turn-{turn.id}",
        path=f"turns/{turn.id}",
        outcome=turn.outcome or "open",
        sender=summary.sender or "",
        preview=summary.gist or "",
        result=result,
        where=f"#{turn.id} · {turn.conversation}",
        at=turn.started_at,
        took=duration(ended - from_timestamp(turn.started_at)),
    )


def _input_row(unassigned: UnassignedInput) -> ListRow:
    row = unassigned.input
    return ListRow(
        key=f"input-{row.id}",
        path=f"inputs/{row.id}",
        outcome="no turn" if row.settled_at else "waiting",
        sender=row.sender or row.source,
        preview=unassigned.gist,
        result=describe_outcome(unassigned),
        where=row.conversation,
        at=row.received_at,
    )
