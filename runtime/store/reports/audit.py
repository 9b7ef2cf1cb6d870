"""Checks the database against the promise that every accepted message gets a last word."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from sqlalchemy import ColumnElement, Float, Select, String, case, cast, func, true
from sqlalchemy.orm import aliased
from sqlmodel import Session, col, select

from ...types.messages import Intent, Kind, State
from ...utils.clock import from_timestamp, to_timestamp
from ...utils.limits import RESTARTS, SERVER_ERRORS_S
from ..connection import open_database
from ..jobs import JobOutcome
from ..query_helpers import (
    CONFIRMED,
    IS_RETRY,
    TURN_WAS_DROPPED,
    TURNS_CONFIRMED_FINALS,
    UNSENT,
    json_at,
    turn_has_notice,
    turn_has_send,
)
from ..schema import require_current, verify
from ..tables import (
    ABSENT,
    BACKGROUND_KEY,
    FLOODED,
    JOB_KEY,
    PRUNED,
    BackgroundRow,
    DeliveryRow,
    InboxRow,
    JobRow,
    MemoRow,
    ToolCallRow,
    TurnEventRow,
    TurnRow,
    VisitorRow,
)
from ..timeline import TurnEventKind
from ..tool_calls import CallOutcome
from .duplicates import unmarked_repeats

GRACE_S = 600  # far above any back-off
EVENT_GRACE_S = 3600 + GRACE_S  # a source's hourly cap may hold its events
STUCK_AFTER_S = SERVER_ERRORS_S + GRACE_S

_NEEDS_LAST_WORD = col(InboxRow.kind).not_in([Kind.PRESS, PRUNED])
_SETTLED = col(InboxRow.settled_at).is_not(None)
_DROPPED = col(InboxRow.dropped).is_not(None)
_ITS_TURN = col(TurnRow.id) == InboxRow.turn_id
_OUTCOME = col(TurnRow.outcome)
_ENDED_AT = {
    "input": InboxRow.settled_at,
    "turn": TurnRow.ended_at,
    "send": DeliveryRow.settled_at,
    "job": JobRow.ended_at,
    "command": BackgroundRow.ended_at,
    "call": ToolCallRow.ended_at,
}

# A rule is a problem's description and a query for the rows that have the problem. The query
# selects each row's id, followed by the values for the description's placeholders.
Rule = tuple[str, Select[Any] | Select[Any, Any] | Select[Any, Any, Any]]


@dataclass(frozen=True, slots=True)
class AuditFinding:
    """One row that breaks a rule."""

    subject: str  # "input", "turn", "send", "job", "command" or "call"
    id: int
    problem: str

    def __str__(self) -> str:
        return f"{self.subject} {self.id} {self.problem}"


@dataclass(frozen=True, slots=True)
class Audit:
    inputs: dict[str, int]  # the number of inputs with each outcome
    findings: list[AuditFinding]
    dropped: dict[str, int]  # how many inputs were dropped for each reason
    unreachable: dict[str, int]  # how many replies could not be delivered for each reason
    jobs: dict[str, int]  # how many are pending, and how many had each outcome
    background: dict[str, int]  # the same for background commands


def audit(database: Path, now: float, since: float | None = None) -> Audit:
    """Count what became of the input, and return every violation.

    With `since`, the audit leaves out what ended before that time, and skips the check of the file
    for damage.
    """
    require_current(database)
    if since is None:
        verify(database)
    scope = {subject: _in_scope(ended, since) for subject, ended in _ENDED_AT.items()}
    rules = {"input": _input_rules(now), "turn": _turn_rules(now), "send": _send_rules()}
    rules |= {"job": _job_rules(now), "command": _background_rules(), "call": _call_rules(now)}
    with open_database(database) as db:
        findings = [
            AuditFinding(subject, row_id, problem.format(*facts))
            for subject in rules
            for problem, query in rules[subject]
            for row_id, *facts in db.connection().execute(query.where(scope[subject]))
        ]
        sends = chain(_stuck_sends(db, now), unmarked_repeats(db, scope["send"]))
        findings += [AuditFinding("send", send, problem) for send, problem in sends]
        outcomes: Counter[str] = Counter()
        reasons: dict[str, dict[str, int]] = {"dropped": {}, "unreachable": {}}
        for outcome, reason, number in _input_outcomes(db, scope["input"]):
            outcomes[outcome] += number
            if outcome in reasons:
                reasons[outcome][reason or "no cause was recorded"] = number
        reasons["jobs"] = _outcomes(db, JobRow, "pending", scope["job"])
        reasons["background"] = _outcomes(db, BackgroundRow, "running", scope["command"])
        return Audit(dict(outcomes.most_common()), findings, **reasons)


def _in_scope(ended_at: Any, since: float | None) -> ColumnElement[bool]:
    """Test whether a row is unfinished, or ended no earlier than `since`."""
    return (
        true()
        if since is None
        else col(ended_at).is_(None) | (col(ended_at) >= to_timestamp(since))
    )


def _outcomes(
    db: Session, table: type[JobRow | BackgroundRow], unended: str, scope: ColumnElement[bool]
) -> dict[str, int]:
    """Count the jobs or commands by outcome. `unended` is the label for those that have none."""
    outcome = func.coalesce(table.outcome, unended)
    return dict(db.exec(select(outcome, func.count()).where(scope).group_by(outcome)).all())


def _input_outcomes(
    db: Session, scope: ColumnElement[bool]
) -> Sequence[tuple[str, str | None, int]]:
    """Count the inputs by outcome and reason, with the most common first."""
    reply = aliased(DeliveryRow)
    replied, has_reply = col(reply.state) == State.CONFIRMED, col(reply.id).is_not(None)
    # A direct reply answers a command. For a message, it is a notice that no answer will come.
    obeyed = replied & (col(InboxRow.kind) == Kind.COMMAND)
    fate = case(
        (_DROPPED, "dropped"),
        (~_SETTLED | col(TurnRow.id).is_not(None) & col(TurnRow.ended_at).is_(None), "in_flight"),
        (obeyed, "answered"),
        (replied, "notice"),
        (_OUTCOME == "answered", "answered"),
        (_OUTCOME == "silent", "skipped"),
        (turn_has_notice(CONFIRMED), "notice"),
        (turn_has_notice(UNSENT) | has_reply & col(reply.settled_at).is_(None), "in_flight"),
        (turn_has_notice() | has_reply, "unreachable"),
        else_="lost",
    ).label("fate")
    last_error = (
        select(DeliveryRow.error)
        .where(DeliveryRow.turn_id == TurnRow.id, col(DeliveryRow.error).is_not(None))
        .order_by(col(DeliveryRow.id).desc())
        .limit(1)
        .scalar_subquery()
    )
    reason = func.coalesce(InboxRow.dropped, reply.error, last_error).label("reason")
    query = (
        select(fate, reason, func.count())
        .select_from(InboxRow)
        .outerjoin(TurnRow, _ITS_TURN)
        .outerjoin(reply, col(reply.id) == InboxRow.reply_id)
        .where(_NEEDS_LAST_WORD, scope)
    )
    return db.exec(query.group_by("fate", "reason").order_by(func.count().desc())).all()


def _input_rules(now: float) -> Iterator[Rule]:
    turn, reply = col(InboxRow.turn_id), col(InboxRow.reply_id)
    yield (
        "was closed with no turn and no reply",
        select(InboxRow.id).where(
            _SETTLED, turn.is_(None), reply.is_(None), _NEEDS_LAST_WORD, ~_DROPPED
        ),
    )
    yield (
        "belongs to turn {}, which does not exist",
        select(InboxRow.id, turn).where(turn.is_not(None), turn.not_in(select(TurnRow.id))),
    )
    yield (
        "was answered by send {}, which does not exist",
        select(InboxRow.id, reply).where(reply.is_not(None), reply.not_in(select(DeliveryRow.id))),
    )
    yield (
        "was addressed to the bot, but turn {} skipped it",
        select(InboxRow.id, TurnRow.id).where(
            _ITS_TURN, _OUTCOME == "silent", col(InboxRow.addressed), _SETTLED, ~_DROPPED
        ),
    )
    asked_in = json_at(InboxRow.details, "$.origin.folder")
    worked_in = json_at(TurnRow.origin, "$.folder")
    yield (
        "was asked for in {}, but its turn worked in {}",
        select(InboxRow.id, asked_in, worked_in).where(_ITS_TURN, asked_in != worked_in),
    )
    last_busy = (
        select(func.coalesce(TurnRow.ended_at, to_timestamp(now)))
        .where(TurnRow.conversation == InboxRow.conversation)
        .order_by(col(TurnRow.id).desc())
        .limit(1)
        .scalar_subquery()
    )
    is_event = col(InboxRow.kind).in_([Kind.EVENT, Kind.JOB])
    overdue = case((is_event, to_timestamp(now - EVENT_GRACE_S)), else_=to_timestamp(now - GRACE_S))
    waiting_since = _latest_of(InboxRow.received_at, last_busy)
    yield (
        "has waited since {} UTC with no turn at work on it",
        select(InboxRow.id, InboxRow.received_at).where(
            ~_SETTLED, waiting_since < overdue, ~_is_in_line(waiting_since, now)
        ),
    )


def _is_in_line(waiting_since: ColumnElement[Any], now: float) -> ColumnElement[bool]:
    """Return whether an input is a visitor's, and turns are still at work on those ahead of it."""
    ahead, turn = aliased(InboxRow), aliased(TurnRow)
    at_work = col(turn.ended_at).is_(None) | (col(turn.ended_at) >= to_timestamp(now - GRACE_S))
    front = (
        select(func.coalesce(func.min(ahead.received_at), to_timestamp(now)))
        .where(col(ahead.turn_id).in_(select(turn.id).where(at_work)))
        .scalar_subquery()
    )
    is_visitors = select(VisitorRow.person).where(VisitorRow.person == InboxRow.person).exists()
    return is_visitors & (front <= waiting_since)


def _turn_rules(now: float) -> Iterator[Rule]:
    turns, finals = select(TurnRow.id), TURNS_CONFIRMED_FINALS
    yield "has {} confirmed finals", select(TurnRow.id, finals).where(finals > 1)
    yield (
        "counts as answered, but has no confirmed final",
        turns.where(_OUTCOME == "answered", finals == 0),
    )
    yield (
        "counts as failed, although its final was confirmed",
        turns.where(_OUTCOME == "failed", finals > 0),
    )
    yield (
        "ended as {} with no notice",
        select(TurnRow.id, _OUTCOME).where(
            _OUTCOME.in_(["failed", "stopped"]), ~turn_has_notice(), ~TURN_WAS_DROPPED
        ),
    )
    progress = (col(DeliveryRow.intent) == Intent.PROGRESS) & (col(DeliveryRow.action) == "send")
    yield (
        "sent progress and then fell silent",
        turns.where(_OUTCOME == "silent", turn_has_send(progress, CONFIRMED)),
    )
    known = func.coalesce(_OUTCOME, "").in_(["answered", "silent", "stopped", "failed"])
    yield "ended with no known outcome", turns.where(col(TurnRow.ended_at).is_not(None), ~known)
    yield (
        "is still open after {} restarts",
        select(TurnRow.id, TurnRow.restarts).where(
            col(TurnRow.ended_at).is_(None), TurnRow.restarts > RESTARTS, ~turn_has_send(UNSENT)
        ),
    )
    last_event = select(func.max(TurnEventRow.at)).where(TurnEventRow.turn_id == TurnRow.id)
    last_sign = func.coalesce(last_event.scalar_subquery(), TurnRow.started_at)
    yield (
        "is open, but nothing has happened in it since {} UTC",
        select(TurnRow.id, last_sign).where(
            col(TurnRow.ended_at).is_(None),
            last_sign < to_timestamp(now - STUCK_AFTER_S),
            ~turn_has_send(UNSENT),
        ),
    )


def _send_rules() -> Iterator[Rule]:
    unfinished = col(DeliveryRow.state).in_([State.PENDING, State.SENDING])
    yield (
        "was closed while still {}",
        select(DeliveryRow.id, DeliveryRow.state).where(~UNSENT, unfinished),
    )


def _job_rules(now: float) -> Iterator[Rule]:
    jobs, outcome = select(JobRow.id), col(JobRow.outcome)
    yield (
        "was due at {} UTC, and has not fired",
        select(JobRow.id, JobRow.due_at).where(
            col(JobRow.ended_at).is_(None), JobRow.due_at < to_timestamp(now - GRACE_S)
        ),
    )
    input_key = JOB_KEY + cast(JobRow.id, String) + ":1"
    has_input = _has_key(input_key)
    yield (
        "counts as fired, but has no input",
        jobs.where(outcome == JobOutcome.FIRED, ~has_input, ~IS_RETRY),
    )
    yield (
        "was given up, since its row could not be read",
        jobs.where(outcome == JobOutcome.UNREADABLE),
    )
    previous = func.lag(JobRow.id).over(
        partition_by=col(JobRow.conversation), order_by=col(InboxRow.id)
    )
    fired = (
        select(JobRow.id, previous.label("previous"))
        .where(col(JobRow.cron).is_(None), InboxRow.key == input_key)
        .subquery()
    )
    other = aliased(JobRow)
    yield (
        "fired after job {}, which was due later",
        select(JobRow.id, other.id).where(
            JobRow.id == fired.c.id,
            other.id == fired.c.previous,
            other.due_at > JobRow.due_at,
            col(other.ended_at) > JobRow.created_at,
        ),
    )


def _call_rules(now: float) -> Iterator[Rule]:
    calls, earlier = select(ToolCallRow.id, ToolCallRow.name), aliased(ToolCallRow)
    only_once = ~col(ToolCallRow.repeatable)
    yield (
        "of the tool {} repeated call {}, which may have taken effect",
        select(ToolCallRow.id, ToolCallRow.name, earlier.id).where(
            only_once,
            earlier.key == ToolCallRow.key,
            earlier.id < ToolCallRow.id,
            col(earlier.outcome).is_distinct_from(CallOutcome.FAILED),
        ),
    )
    later_notice = select(DeliveryRow.id).where(
        DeliveryRow.target == ToolCallRow.conversation,
        DeliveryRow.intent == Intent.NOTICE,
        col(DeliveryRow.created_at) >= ToolCallRow.ended_at,
    )
    yield (
        "of the tool {} is in doubt, and its chat has had no notice since",
        calls.where(only_once, ToolCallRow.outcome == CallOutcome.IN_DOUBT, ~later_notice.exists()),
    )
    yield (
        "of the tool {} has no result, long after its turn ended",
        calls.where(
            col(ToolCallRow.ended_at).is_(None),
            TurnRow.id == ToolCallRow.turn_id,
            col(TurnRow.ended_at) < to_timestamp(now - STUCK_AFTER_S),
        ),
    )


def _background_rules() -> Iterator[Rule]:
    has_report = _has_key(BACKGROUND_KEY + cast(BackgroundRow.id, String))
    owed_one = col(BackgroundRow.outcome).is_distinct_from(JobOutcome.CLOSED)
    yield (
        "has ended, and was never reported",
        select(BackgroundRow.id).where(
            col(BackgroundRow.ended_at).is_not(None), owed_one, ~has_report
        ),
    )


def _has_key(key: ColumnElement[str]) -> ColumnElement[bool]:
    return select(InboxRow.id).where(InboxRow.key == key).exists()


def _stuck_sends(db: Session, now: float) -> Iterator[tuple[int, str]]:
    """Yield the id and problem of each delivery that has waited too long.

    Only a conversation's first unsent delivery can be stuck, since the others wait behind it.
    """
    earlier = aliased(DeliveryRow)
    way_clear = (
        select(earlier.settled_at)
        .where(earlier.target == DeliveryRow.target, earlier.id < DeliveryRow.id)
        .order_by(col(earlier.id).desc())
        .limit(1)
    )
    last_attempt = select(func.max(TurnEventRow.at)).where(
        TurnEventRow.turn_id == DeliveryRow.turn_id,
        TurnEventRow.kind == TurnEventKind.ATTEMPT,
        json_at(TurnEventRow.data, "$.delivery_id") == DeliveryRow.id,
    )
    firsts = select(func.min(DeliveryRow.id)).where(UNSENT).group_by(DeliveryRow.target)
    query = select(
        DeliveryRow,
        _latest_of(DeliveryRow.created_at, way_clear.scalar_subquery()),
        last_attempt.scalar_subquery(),
    ).where(col(DeliveryRow.id).in_(firsts.correlate(None)))
    for send, queued, tried in db.exec(query):
        if db.get(MemoRow, f"{ABSENT}{send.target}"):
            continue
        due = max(from_timestamp(queued), _flood_wait_end(db, send.target))
        last_sign = max(due, from_timestamp(tried)) if tried else due
        if send.attempts and now - due > STUCK_AFTER_S:
            yield send.id, f"to {send.target} has not got through since {to_timestamp(due)} UTC"
        # A reply to a command has no timeline, so the time of its last attempt is not known.
        elif (tried or not send.attempts) and now - last_sign > GRACE_S:
            yield (
                send.id,
                f"to {send.target} has not been tried since {to_timestamp(last_sign)} UTC",
            )


def _flood_wait_end(db: Session, target: str) -> float:
    """Return when the last flood wait on the target, its chat or its channel ends, or 0."""
    scopes = [target, target.rpartition("/")[0], target.partition(":")[0]]
    applies = col(MemoRow.key).in_([f"{FLOODED}{scope}" for scope in scopes])
    return db.exec(select(func.max(cast(MemoRow.value, Float))).where(applies)).one() or 0


def _latest_of(time: object, maybe: object) -> ColumnElement[Any]:
    """Return the later of two timestamps, of which the second may be null."""
    return func.max(time, func.coalesce(maybe, ""))
