"""Carries decisions about access from a database into the backup that replaces it.

A restore turns back the chats and the jobs. It must not turn back who is allowed: a person who was
removed since stays removed, a used invitation stays used, and a grant that was ended stays ended.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path
from typing import Any

from sqlalchemy import func
from sqlmodel import Session, col, delete, insert, select, update

from ..utils.errors import LastwordError
from ..utils.memos import DATABASE_ID
from . import access
from .connection import from_json, open_database, transaction
from .prepared import to_json
from .query_helpers import primary_key, upsert
from .schema import open_upgraded
from .tables import (
    Base,
    ConversationRow,
    GroupDecisionRow,
    InboxRow,
    MemoRow,
    ProjectGrantRow,
    RoleDecisionRow,
)

# After a restore, a database's decisions are newer than its last input. This memo says how new.
_KNOWN_UNTIL = "restore:known_until"


class Replaced(Enum):
    """How the database that a restore replaces is related to the backup."""

    LATER = auto()  # It belongs to the same bot, and has continued from the backup.
    UNRELATED = auto()  # It is missing, was recreated, or is older than the backup.
    UNREADABLE = auto()


@dataclass(frozen=True)
class _Decisions:
    """Everything about access that one database holds."""

    database_id: str | None
    known_until: str  # a timestamp, or empty if the database has had no input
    access_rows: Sequence[Base]
    conversation_grants: dict[str, Sequence[Any]]
    project_grants: Sequence[ProjectGrantRow]


def carry_over(replaced: Path, restored: Path) -> Replaced:
    """Copy the decisions of `replaced` into `restored`, and return how the two are related.

    `restored` must have the current schema. `replaced` may have any.
    """
    with open_database(restored) as db:
        backup = _read(db)
    if not replaced.exists():
        return Replaced.UNRELATED
    try:
        with open_upgraded(replaced) as db:
            present = _read(db)
    except LastwordError:
        # Any grant may have been ended since, and it takes only one approval to give it again.
        _write(restored, backup, replace(backup, conversation_grants={}, project_grants=[]))
        return Replaced.UNREADABLE
    is_older = present.known_until and present.known_until < backup.known_until
    if backup.database_id and present.database_id == backup.database_id and not is_older:
        _write(restored, backup, present)
        return Replaced.LATER
    merged = _merge(backup.access_rows, present.access_rows)
    _write(restored, backup, replace(backup, access_rows=merged))
    return Replaced.UNRELATED


def _merge(backup: Sequence[Base], present: Sequence[Base]) -> list[Base]:
    """Combine the access rows of two unrelated databases."""
    merged = {_identity(row): row for row in backup}
    for row in present:
        match merged.setdefault(_identity(row), row), row:
            case RoleDecisionRow() as old, RoleDecisionRow() as new:
                overrules = new.decided_at >= old.decided_at
            case _, GroupDecisionRow() as group:
                overrules = not group.allowed  # It has no time, so the safer decision wins.
            case _:
                overrules = False
        if overrules:
            merged[_identity(row)] = row
    return list(merged.values())


def _identity(row: Base) -> tuple[object, ...]:
    return type(row), *(getattr(row, name) for name in primary_key(type(row)))


def _read(db: Session) -> _Decisions:
    def memo(key: str) -> Any:
        return from_json(db.exec(select(MemoRow.value).where(MemoRow.key == key)).first() or "null")

    last_input = db.exec(select(func.max(InboxRow.received_at))).one()
    return _Decisions(
        database_id=memo(DATABASE_ID),
        known_until=max(last_input or "", memo(_KNOWN_UNTIL) or ""),
        access_rows=access.read_rows(db),
        conversation_grants=dict(db.exec(select(ConversationRow.id, ConversationRow.grants)).all()),
        project_grants=db.exec(select(ProjectGrantRow)).all(),
    )


def _write(restored: Path, backup: _Decisions, wanted: _Decisions) -> None:
    with open_database(restored, write=True) as db, transaction(db):
        for model in (*access.ACCESS_TABLES, ProjectGrantRow):
            db.exec(delete(model))
        for row in (*wanted.access_rows, *wanted.project_grants):
            db.exec(insert(type(row)).values(row.model_dump()))
        db.exec(upsert(MemoRow).values(key=_KNOWN_UNTIL, value=to_json(wanted.known_until)))
        # A conversation can only lose grants: a newer one may belong to a thread begun with /new.
        for conversation, grants in backup.conversation_grants.items():
            standing = wanted.conversation_grants.get(conversation) or []
            kept = [grant for grant in grants or [] if grant in standing]
            its_row = update(ConversationRow).where(col(ConversationRow.id) == conversation)
            db.exec(its_row.values(grants=kept))
