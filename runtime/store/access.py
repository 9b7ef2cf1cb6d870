"""Stores decisions about access: people's roles, allowed groups, invitations and project grants."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, MutableMapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import BeforeValidator, PlainSerializer, TypeAdapter
from sqlalchemy import Delete, Insert, bindparam
from sqlalchemy.dialects.sqlite import insert
from sqlmodel import Session, col, delete, select

from ..types.approval import Grant
from ..types.messages import Role
from ..utils.clock import Clock, from_timestamp, to_timestamp
from ..utils.errors import LastwordError
from ..utils.secrets import scrub
from .query_helpers import primary_key, upsert
from .schema import open_upgraded
from .tables import (
    Base,
    ContactRow,
    GroupDecisionRow,
    InvitationRow,
    PrivateChatRow,
    ProjectGrantRow,
    RoleDecisionRow,
)
from .writer import Writer

log = logging.getLogger(__name__)

ACCESS_TABLES = (RoleDecisionRow, GroupDecisionRow, ContactRow, PrivateChatRow, InvitationRow)

_ADD_GRANT = insert(ProjectGrantRow).on_conflict_do_nothing()
_DELETE_GRANT = delete(ProjectGrantRow).where(
    col(ProjectGrantRow.project_folder) == bindparam("project_folder"),
    col(ProjectGrantRow.key) == bindparam("key"),
)

Record = TypeVar("Record")
# A time that is seconds since the epoch in memory, and text in the database.
Timestamp = Annotated[float, BeforeValidator(from_timestamp), PlainSerializer(to_timestamp)]


@dataclass(frozen=True, slots=True)
class RoleDecision:
    """An owner's decision about a person, with what the settings said about them at the time."""

    role: Role | None  # None if the person was removed
    decided_at: Timestamp
    chat: str | None  # the person's private chat, which is allowed for as long as they are
    listed: bool  # whether their channel's settings allowed them
    configured_role: Role | None  # the role that `[access]` gave them


@dataclass(frozen=True, slots=True)
class GroupDecision:
    """An owner's decision to allow or remove a group."""

    allowed: bool
    listed: bool  # whether the channel's settings allowed the group at the time
    title: str | None


@dataclass(frozen=True, slots=True)
class Contact:
    """The name under which a person last wrote, and their private chat if it is known."""

    name: str
    chat: str | None


@dataclass(frozen=True, slots=True)
class PrivateChat:
    person: str


@dataclass(frozen=True, slots=True)
class LimitNotice:
    """The notice that answers all of a visitor's input that is past one limit."""

    delivery: int
    until: Timestamp


@dataclass(frozen=True, slots=True)
class VisitorCounts:
    """What a visitor has used of their limits."""

    hour_began_at: Timestamp
    inputs: int = 0
    last_input: int = 0  # an inbox id, so that no input is counted twice
    notices: dict[str, LimitNotice] = field(default_factory=dict)  # by limit


@dataclass(frozen=True, slots=True)
class Invitation:
    role: Role
    invited_by: str
    chat: str  # where the owner is told that it was used
    created_at: Timestamp


class CachedTable(MutableMapping[str, Record]):
    """A table that is held in memory, by its primary key. Each change is also committed."""

    def __init__(
        self, model: type[Base], record: type[Record], rows: Sequence[Base], writer: Writer | None
    ) -> None:
        self._model = model
        self._adapter = TypeAdapter(record)
        self._writer = writer
        [self._key] = primary_key(model)
        self._records: dict[str, Record] = {}
        for row in rows:
            if isinstance(row, model):
                self._load(row)

    def __getitem__(self, key: str) -> Record:
        return self._records[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._records)

    def __len__(self) -> int:
        return len(self._records)

    def __setitem__(self, key: str, record: Record) -> None:
        self._records[key] = record
        self._write(upsert(self._model), key, **self._adapter.dump_python(record))

    def __delitem__(self, key: str) -> None:
        del self._records[key]
        self._write(_delete_by(self._model, self._key), key)

    def _load(self, row: Base) -> None:
        key = getattr(row, self._key)
        try:
            self._records[key] = self._adapter.validate_python(row.model_dump(warnings=False))
        except (ValueError, TypeError):
            log.error("Passed over %r in %s: its row could not be read.", key, row.__tablename__)

    def _write(self, statement: Insert | Delete, key: str, /, **columns: object) -> None:
        if self._writer:
            self._writer.write(statement, **{self._key: key}, **columns)
            self._writer.flush_soon()


class AccessStore:
    """The tables of access control. Without a writer, changes stay in memory."""

    def __init__(self, rows: Sequence[Base] = (), writer: Writer | None = None) -> None:
        self.roles = CachedTable(RoleDecisionRow, RoleDecision, rows, writer)
        self.groups = CachedTable(GroupDecisionRow, GroupDecision, rows, writer)
        self.contacts = CachedTable(ContactRow, Contact, rows, writer)
        self.private_chats = CachedTable(PrivateChatRow, PrivateChat, rows, writer)
        self.invitations = CachedTable(InvitationRow, Invitation, rows, writer)


class ProjectGrants:
    """The approvals that hold for a whole project, in every conversation and across restarts.

    A project is identified by its main folder, so its worktrees share its grants.
    """

    def __init__(self, stored: Iterable[tuple[str, Grant]], writer: Writer, clock: Clock) -> None:
        self._grants: defaultdict[str, dict[str, Grant]] = defaultdict(dict)
        for project_folder, grant in stored:
            self._grants[project_folder][grant.key] = grant
        self._writer = writer
        self._clock = clock

    def of(self, project_folder: str) -> tuple[Grant, ...]:
        return tuple(self._grants.get(project_folder, {}).values())

    def add(self, project_folder: str, grant: Grant, person: str | None) -> None:
        self._grants[project_folder][grant.key] = grant
        self._writer.write(
            _ADD_GRANT,
            project_folder=project_folder,
            key=grant.key,
            label=scrub(grant.label),
            granted_at=to_timestamp(self._clock.now()),
            granted_by=person,
        )
        self._writer.flush_soon()

    def remove(self, project_folder: str, grant: Grant) -> None:
        del self._grants[project_folder][grant.key]
        self._writer.write(_DELETE_GRANT, project_folder=project_folder, key=grant.key)
        self._writer.flush_soon()


def read_rows(db: Session) -> list[Base]:
    return [row for model in ACCESS_TABLES for row in db.exec(select(model))]


def stored_access(database: Path) -> AccessStore:
    """Return a copy of the access tables for a process other than the bot.

    The copy is empty if the database is missing or cannot be read.
    """
    with suppress(LastwordError), open_upgraded(database) as db:
        return AccessStore(read_rows(db))
    return AccessStore()


@cache
def _delete_by(model: type[Base], column: str) -> Delete:
    return delete(model).filter_by(**{column: bindparam(column)})
