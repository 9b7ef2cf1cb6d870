"""One page of the list: turns, and among them the input that got none."""

from dataclasses import dataclass, replace

from ..formatting import count, duration
from ..runtime.store.reports.history import Filter, History, TurnSummary
from ..runtime.store.reports.unassigned import UnassignedInput, newest_first, unassigned_inputs
from ..runtime.utils.clock import from_timestamp
from .blockers import waits_for
from .html import as_plain
from .text_output import fate

PAGE_ROWS = 50
_COUNTED = 1000  # a search stops counting here


@dataclass(frozen=True, slots=True)
class Row:
    key: str
    path: str
    outcome: str
    sender: str
    said: str
    sequel: str  # its last word, its error, or what it waits for
    where: str
    at: str
    took: str = ""


@dataclass(frozen=True, slots=True)
class Rows:
    rows: list[Row]
    tally: str
    older: dict[str, int]  # the query of the next page, if there is one


def page_of(history: History, wanted: Filter, below: int | None, below_input: int | None) -> Rows:
    turns = history.turns(replace(wanted, below=below), limit=PAGE_ROWS + 1)
    inputs: list[UnassignedInput] = []
    if not wanted.needs_turn:
        # Commands are many, and had their reply at once. Only a search shows them.
        these, commands = replace(wanted, below=below_input), bool(wanted.search)
        inputs = unassigned_inputs(history.path, these, limit=PAGE_ROWS + 1, commands=commands)
    found = newest_first(turns, inputs)
    shown, rest = found[:PAGE_ROWS], found[PAGE_ROWS:]
    older = {}
    if rest:
        next_turn = next((each.turn.id for each in rest if isinstance(each, TurnSummary)), 0)
        next_input = next((each.input.id for each in rest if isinstance(each, UnassignedInput)), 0)
        older = {"below": next_turn + 1, "below_input": next_input + 1}
    number = history.count(wanted, searched=_COUNTED)
    tally = count(number, "turn") + (" or more" if wanted.search and number >= _COUNTED else "")
    rows = [
        _turn(each, history) if isinstance(each, TurnSummary) else _loose(each) for each in shown
    ]
    return Rows(rows, tally + (", and input that got no turn" if inputs else ""), older)


def _turn(summary: TurnSummary, history: History) -> Row:
    turn = summary.turn
    if turn.ended_at:
        ended, sequel = (
            from_timestamp(turn.ended_at),
            turn.error or as_plain(summary.last_word or ""),
        )
    else:
        story = history.turn_detail(turn.id)
        wait, ended = waits_for(story), story.until
        sequel = f"Has waited {duration(wait.seconds)} for {wait.what}"
        if not story.bot_runs:
            sequel = f"The bot is not running. It was waiting for {wait.what}"
    return Row(
        key=f"turn-{turn.id}",
        path=f"turns/{turn.id}",
        outcome=turn.outcome or "open",
        sender=summary.sender or "",
        said=summary.gist or "",
        sequel=sequel,
        where=f"#{turn.id} · {turn.conversation}",
        at=turn.started_at,
        took=duration(ended - from_timestamp(turn.started_at)),
    )


def _loose(loose: UnassignedInput) -> Row:
    row = loose.input
    return Row(
        key=f"input-{row.id}",
        path=f"inputs/{row.id}",
        outcome="no turn" if row.settled_at else "waiting",
        sender=row.sender or row.source,
        said=loose.gist,
        sequel=fate(loose),
        where=row.conversation,
        at=row.received_at,
    )
