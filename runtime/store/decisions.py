"""Carries decisions about access from a database into the backup that replaces it.

A restore turns back the chats and the jobs. It must not turn back who is allowed: a person who was
removed since stays removed, a used invitation stays used, and a grant that was ended stays ended.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path
from typing import Any

from sqlalchemy import func, inspect
from sqlmodel import Session, col, delete, insert, select, update

from ..utils.errors import LastwordError
from ..utils.memos import ACCESS, DATABASE_ID, GROUP, PERSON
from .connection import from_json, open_database, transaction
from .prepared import to_json
from .tables import ConversationRow, InboxRow, MemoRow, ProjectGrantRow

# After a restore, a database's decisions are newer than its last input. This memo says how new.
_KNOWN_UNTIL = f"{ACCESS}known until"


class Replaced(Enum):
    """What the replaced database knows about the time after the backup."""

    LATER = auto()  # it is the same bot's, and has gone on from the backup
    UNRELATED = auto()  # it is missing, was started afresh, or is older than the backup
    UNREADABLE = auto()


@dataclass(frozen=True)
class _Decisions:
    database_id: str | None
    known_until: str  # a time, or empty if the database has had no input
    memos: dict[str, Any]
    conversation_grants: dict[str, Sequence[Any]]
    project_grants: list[dict[str, Any]]


def carry_over(replaced: Path, restored: Path) -> Replaced:
    """Change `restored`, which has the current schema. `replaced` may have an older one."""
    with open_database(restored) as db:
        backup = _read(db)
    if not replaced.exists():
        return Replaced.UNRELATED
    try:
        with open_database(replaced) as db:
            present = _read(db)
    except LastwordError:
        # Any grant may have been ended since, and it takes only one approval to give it again.
        _write(restored, backup, _Decisions(None, "", backup.memos, {}, []))
        return Replaced.UNREADABLE
    is_older = present.known_until and present.known_until < backup.known_until
    if backup.database_id and present.database_id == backup.database_id and not is_older:
        memos = present.memos | {_KNOWN_UNTIL: present.known_until}
        _write(restored, backup, replace(present, memos=memos))
        return Replaced.LATER
    memos = backup.memos | {
        key: value
        for key, value in present.memos.items()
        if key not in backup.memos or _overrules(key, value, backup.memos[key])
    }
    _write(restored, backup, replace(backup, memos=memos))
    return Replaced.UNRELATED


def _overrules(key: str, present: dict[str, Any], backup: dict[str, Any]) -> bool:
    """Compare two decisions of unrelated databases. One about a group has no time."""
    if key.startswith(PERSON):
        return bool(present.get("at", 0) >= backup.get("at", 0))
    return key.startswith(GROUP) and not present.get("allowed")


def _read(db: Session) -> _Decisions:
    tables = inspect(db.connection()).get_table_names()
    if not tables:
        return _Decisions(None, "", {}, {}, [])
    rows = db.exec(select(MemoRow).where(col(MemoRow.key).startswith(ACCESS)))
    memos = {row.key: from_json(row.value) for row in rows}
    last_input = db.exec(select(func.max(InboxRow.received_at))).one()
    has_project_grants = ProjectGrantRow.__tablename__ in tables
    project_grants = db.exec(select(ProjectGrantRow)).all() if has_project_grants else []
    return _Decisions(
        database_id=db.exec(select(MemoRow.value).where(MemoRow.key == DATABASE_ID)).first(),
        known_until=max(last_input or "", memos.get(_KNOWN_UNTIL) or ""),
        memos=memos,
        conversation_grants=dict(db.exec(select(ConversationRow.id, ConversationRow.grants)).all()),
        project_grants=[grant.model_dump() for grant in project_grants],
    )


def _write(restored: Path, backup: _Decisions, wanted: _Decisions) -> None:
    with open_database(restored, write=True) as db, transaction(db):
        db.exec(delete(MemoRow).where(col(MemoRow.key).startswith(ACCESS)))
        for key, value in wanted.memos.items():
            db.exec(insert(MemoRow).values(key=key, value=to_json(value)))
        db.exec(delete(ProjectGrantRow))
        for grant in wanted.project_grants:
            db.exec(insert(ProjectGrantRow).values(grant))
        # A conversation gains no grant, since a later one may belong to its thread after a /new.
        for conversation, grants in backup.conversation_grants.items():
            standing = wanted.conversation_grants.get(conversation) or []
            kept = [grant for grant in grants or [] if grant in standing]
            row = update(ConversationRow).where(col(ConversationRow.id) == conversation)
            db.exec(row.values(grants=kept))
