"""Looks up jobs and background commands for the inspection page, in order of time."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from sqlmodel import col, select

from ..connection import open_database
from ..query_helpers import among
from ..tables import JOB_KEY, BackgroundRow, InboxRow, JobRow, TurnRow

Row = TypeVar("Row", bound=JobRow | BackgroundRow)


def pending_jobs(database: Path) -> Sequence[JobRow]:
    """Return the jobs that have yet to end, the one that is due soonest first."""
    pending = select(JobRow).where(col(JobRow.ended_at).is_(None))
    with open_database(database) as db:
        return db.exec(pending.order_by(JobRow.due_at, col(JobRow.id))).all()


def running_commands(database: Path) -> Sequence[BackgroundRow]:
    running = select(BackgroundRow).where(col(BackgroundRow.ended_at).is_(None))
    with open_database(database) as db:
        return db.exec(running.order_by(col(BackgroundRow.id).desc())).all()


def ended(database: Path, table: type[Row], *, skip: int, limit: int) -> Sequence[Row]:
    """Return jobs or background commands that have ended, the one that ended last first."""
    rows = select(table).where(col(table.ended_at).is_not(None))
    rows = rows.order_by(col(table.ended_at).desc(), col(table.id).desc())
    with open_database(database) as db:
        return db.exec(rows.offset(skip).limit(limit)).all()


def job(database: Path, number: int) -> JobRow | None:
    with open_database(database) as db:
        return db.get(JobRow, number)


def added_by(database: Path, turn: int) -> Sequence[JobRow]:
    with open_database(database) as db:
        return db.exec(select(JobRow).filter_by(turn_id=turn).order_by(col(JobRow.id))).all()


def last_turns(database: Path, jobs: Sequence[JobRow]) -> dict[int | None, TurnRow]:
    """Return the turn that each job caused when it last fired, by the job's id."""
    keys = [f"{JOB_KEY}{job.id}:{job.fired}" for job in jobs]
    turns = select(InboxRow.job, TurnRow).join(TurnRow, col(TurnRow.id) == InboxRow.turn_id)
    with open_database(database) as db:
        return dict(db.exec(turns.where(among(InboxRow.key, keys))).all())
