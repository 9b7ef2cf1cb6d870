"""Checks the promise against the database: every accepted message gets a last word."""

import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from runtime.outbox.pacer import flood_key
from runtime.protocols.messages import Address
from runtime.store.connection import require_current, visit
from runtime.store.timeline import Moment
from runtime.support.clock import stamp, unstamp

GRACE_S = 600  # far above any back-off
EVENT_GRACE_S = 3600 + GRACE_S  # a source's hourly cap may hold its events
PATIENCE_S = 86_400 + GRACE_S  # how long the outbox repeats a send after server errors


@dataclass(frozen=True, slots=True)
class Finding:
    subject: str  # "input", "turn" or "send"
    id: int
    problem: str

    def __str__(self) -> str:
        return f"{self.subject} {self.id} {self.problem}"


@dataclass(frozen=True, slots=True)
class Report:
    inputs: dict[str, int]  # how many met each fate
    findings: list[Finding]


# A notice with buttons is a question, and an edit only closes one: neither is a last word.
CLOSING_NOTICE = """
    SELECT 1 FROM deliveries n WHERE n.turn_id = t.id AND n.intent = 'notice' AND n.action = 'send'
        AND coalesce(json_array_length(n.details, '$.buttons'), 0) = 0
"""
CONFIRMED_FINALS = """
    SELECT count(*) FROM deliveries f
    WHERE f.turn_id = t.id AND f.intent = 'final' AND f.state = 'confirmed'
"""

_FATES = f"""
    SELECT CASE
        WHEN i.settled_at IS NULL OR t.id IS NOT NULL AND t.ended_at IS NULL THEN 'in_flight'
        WHEN t.outcome = 'answered' OR r.state = 'confirmed' THEN 'answered'
        WHEN t.outcome = 'silent' THEN 'skipped'
        WHEN EXISTS ({CLOSING_NOTICE} AND n.state = 'confirmed') THEN 'notice'
        WHEN EXISTS ({CLOSING_NOTICE} AND n.settled_at IS NULL)
            OR r.id IS NOT NULL AND r.settled_at IS NULL THEN 'in_flight'
        WHEN EXISTS ({CLOSING_NOTICE}) OR r.id IS NOT NULL THEN 'unreachable'
        ELSE 'lost' END AS fate, count(*)
    FROM inbox i LEFT JOIN turns t ON t.id = i.turn_id LEFT JOIN deliveries r ON r.id = i.reply_id
    WHERE i.kind NOT IN ('press', 'pruned') GROUP BY fate ORDER BY count(*) DESC
"""

# Each query gives the id of what is wrong, then what its sentence needs.
_RULES = (
    (
        "input",
        "was closed with no turn and no reply",
        """SELECT id FROM inbox WHERE settled_at IS NOT NULL AND turn_id IS NULL
            AND reply_id IS NULL AND kind NOT IN ('press', 'pruned')""",
    ),
    (
        "input",
        "belongs to turn {}, which does not exist",
        """SELECT id, turn_id FROM inbox
            WHERE turn_id IS NOT NULL AND turn_id NOT IN (SELECT id FROM turns)""",
    ),
    (
        "input",
        "was answered by send {}, which does not exist",
        """SELECT id, reply_id FROM inbox
            WHERE reply_id IS NOT NULL AND reply_id NOT IN (SELECT id FROM deliveries)""",
    ),
    (
        "input",
        "was addressed to the bot, but turn {} skipped it",
        """SELECT i.id, t.id FROM turns t JOIN inbox i ON i.turn_id = t.id
            WHERE t.outcome = 'silent' AND i.addressed AND i.settled_at IS NOT NULL""",
    ),
    (
        "input",
        "has waited since {} UTC with no turn at work on it",
        """SELECT id, received_at FROM inbox i WHERE settled_at IS NULL
            AND max(received_at, coalesce((
                SELECT coalesce(ended_at, :now) FROM turns
                WHERE conversation = i.conversation ORDER BY id DESC LIMIT 1
            ), '')) < iif(kind = 'event', :event_grace, :grace)""",
    ),
    (
        "turn",
        "has {} confirmed finals",
        f"SELECT id, ({CONFIRMED_FINALS}) AS finals FROM turns t WHERE finals > 1",
    ),
    (
        "turn",
        "counts as answered, but has no confirmed final",
        f"SELECT id FROM turns t WHERE outcome = 'answered' AND ({CONFIRMED_FINALS}) = 0",
    ),
    (
        "turn",
        "counts as failed, although its final was confirmed",
        f"SELECT id FROM turns t WHERE outcome = 'failed' AND ({CONFIRMED_FINALS}) > 0",
    ),
    (
        "turn",
        "ended as {} with no notice",
        f"""SELECT id, outcome FROM turns t
            WHERE outcome IN ('failed', 'stopped') AND NOT EXISTS ({CLOSING_NOTICE})""",
    ),
    (
        "turn",
        "sent progress and then fell silent",
        """SELECT id FROM turns t WHERE outcome = 'silent' AND EXISTS (
            SELECT 1 FROM deliveries WHERE turn_id = t.id
                AND intent = 'progress' AND action = 'send' AND state = 'confirmed')""",
    ),
    (
        "turn",
        "ended with no known outcome",
        """SELECT id FROM turns WHERE ended_at IS NOT NULL
            AND coalesce(outcome, '') NOT IN ('answered', 'silent', 'stopped', 'failed')""",
    ),
    (
        "turn",
        "is open, but nothing has happened in it since {} UTC",
        """SELECT id, coalesce((SELECT max(at) FROM turn_events WHERE turn_id = t.id), started_at)
                AS last_sign
            FROM turns t WHERE ended_at IS NULL AND last_sign < :patience AND NOT EXISTS (
                SELECT 1 FROM deliveries WHERE turn_id = t.id AND settled_at IS NULL)""",
    ),
    (
        "send",
        "was closed while still {}",
        """SELECT id, state FROM deliveries
            WHERE settled_at IS NOT NULL AND state IN ('pending', 'sending')""",
    ),
)

# Only the first unsent delivery of a conversation can be stuck: the others wait behind it.
_QUEUE_HEADS = f"""
    SELECT d.id, d.target, d.attempts, max(d.created_at, coalesce((
            SELECT settled_at FROM deliveries
            WHERE target = d.target AND id < d.id ORDER BY id DESC LIMIT 1
        ), '')), (
            SELECT max(at) FROM turn_events WHERE turn_id = d.turn_id
                AND kind = '{Moment.ATTEMPT}' AND json_extract(data, '$.delivery_id') = d.id
        )
    FROM deliveries d
    WHERE d.id IN (SELECT min(id) FROM deliveries WHERE settled_at IS NULL GROUP BY target)
"""


def audit(database: Path, now: float) -> Report:
    require_current(database)
    times = {
        "now": stamp(now),
        "grace": stamp(now - GRACE_S),
        "event_grace": stamp(now - EVENT_GRACE_S),
        "patience": stamp(now - PATIENCE_S),
    }
    with visit(database) as db:
        findings = [
            Finding(subject, row_id, problem.format(*facts))
            for subject, problem, query in _RULES
            for row_id, *facts in db.execute(query, times)
        ]
        return Report(dict(db.execute(_FATES)), [*findings, *_stuck_sends(db, now)])


def _stuck_sends(db: sqlite3.Connection, now: float) -> Iterator[Finding]:
    for send, target, attempts, queued, tried in db.execute(_QUEUE_HEADS):
        due = max(unstamp(queued), _flood_wait_end(db, Address.parse(target)))
        last_sign = max(due, unstamp(tried)) if tried else due
        if attempts and now - due > PATIENCE_S:
            yield Finding("send", send, f"to {target} has not got through since {stamp(due)} UTC")
        # A reply to a command has no timeline, so the time of its last attempt is not known.
        elif (tried or not attempts) and now - last_sign > GRACE_S:
            problem = f"to {target} has not been tried since {stamp(last_sign)} UTC"
            yield Finding("send", send, problem)


def _flood_wait_end(db: sqlite3.Connection, address: Address) -> float:
    row = db.execute("SELECT value FROM memos WHERE key = ?", [flood_key(address)]).fetchone()
    return float(row[0]) if row else 0
