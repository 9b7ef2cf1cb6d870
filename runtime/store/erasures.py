"""Records requests to forget a person, and deletes their private conversations from the tables.

The first step of an erasure deletes the rows. In the same commit it notes what those rows said
about every other place: the threads, the files, and the agents and workers that have them.
"""

import os
from collections.abc import Collection, Iterable, Iterator
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from sqlalchemy import ColumnElement, false, func, or_, true
from sqlmodel import Session, col, delete, select, update

from ..types.messages import Kind
from ..utils.clock import to_timestamp
from ..utils.errors import LastwordError
from ..utils.home import Home
from ..utils.vacuum import vacuum
from ..workspace import attachment_files, staging
from ..workspace.ref import WorkspaceRef
from . import deliveries, search
from .connection import open_database, transaction
from .query_helpers import UNANSWERED, upsert
from .schema import open_upgraded
from .tables import (
    EMPTIED_INPUT,
    ApprovalRow,
    ArchivedThreadRow,
    BackgroundRow,
    ContactRow,
    ConversationRow,
    DeliveryRow,
    ErasureRow,
    InboxRow,
    JobRow,
    MemoryRow,
    PrivateChatRow,
    SpendingRow,
    ToolCallRow,
    TurnEventRow,
    TurnRow,
)

FORGOTTEN = "its conversation was deleted"  # why input is dropped

# The places that may hold something. An agent's or a worker's name follows its prefix.
ROWS, FILES, CHANNEL, FREE_PAGES = "rows", "files", "channel", "free pages"
AGENT, WORKER = "agent ", "worker "


@dataclass(eq=False)
class Erasure:
    """One request to forget a person. `ErasureRow` describes the fields."""

    person: str
    requested_at: str
    id: str = field(default_factory=lambda: os.urandom(12).hex())
    finished_at: str | None = None
    problem: str | None = None
    chats: list[str] = field(default_factory=list)
    last_input: int | None = None  # None until `chats` have been found
    remaining: list[str] = field(default_factory=lambda: [ROWS])
    threads: dict[str, list[str]] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)
    notify: list[str] = field(default_factory=list)


def unfinished(db: Session) -> list[Erasure]:
    return _read(db, col(ErasureRow.finished_at).is_(None))


def get(database: Path, id: str) -> Erasure:
    with open_database(database) as db:
        return _read(db, col(ErasureRow.id) == id)[0]


def add_from_outside(database: Path, person: str, now: float) -> Erasure:
    """Record a request from another process, whether or not the bot is running."""
    erasure = Erasure(person, to_timestamp(now))
    with open_database(database, write=True) as db, transaction(db):
        _save(db, erasure)
    return erasure


def is_known(database: Path, person: str) -> bool:
    """Return whether the database has any sign of the person."""
    with open_database(database) as db:
        tables = (ContactRow, SpendingRow, ErasureRow, MemoryRow, InboxRow)
        found = (select(table.person).where(table.person == person).limit(1) for table in tables)
        return any(db.exec(query).first() for query in found)


def newest_input(db: Session) -> int:
    return db.exec(select(func.max(InboxRow.id))).one() or 0


def own_chats(db: Session, person: str) -> set[str]:
    """Return the chats that are recorded as the person's, or in which only they have written."""
    wrote = col(InboxRow.kind).in_([Kind.MESSAGE, Kind.COMMAND])

    def written_in(*conditions: Any) -> set[str]:
        query = select(InboxRow.conversation).where(wrote, *conditions).distinct()
        return {conversation.partition("/")[0] for conversation in db.exec(query)}

    chats = written_in(InboxRow.person == person)
    chats.update(filter(None, db.exec(select(ContactRow.chat).where(ContactRow.person == person))))
    chats -= written_in(InboxRow.person != person, _in_chats(InboxRow.conversation, chats))
    return chats.union(db.exec(select(PrivateChatRow.chat).where(PrivateChatRow.person == person)))


def delete_rows(
    home: Home, erasure: Erasure, *, agents: Iterable[str], workspaces: Iterable[Path]
) -> Erasure:
    """Delete the conversations' rows, and return the erasure with the places that remain.

    `agents` and `workspaces` may hold something even if the rows do not name them.
    """
    with open_database(home.database, write=True) as db, transaction(db):
        erasure = deepcopy(erasure)  # The caller's stays as it is if this is rolled back.
        _delete_rows(db, home, erasure, agents, workspaces)
        _save(db, erasure)
    return erasure


def delete_files(home: Home, paths: Collection[str]) -> None:
    """Delete attachments' folders, and the staged files that no remaining delivery has too."""
    staged = {path for path in map(Path, paths) if path.is_relative_to(home.outgoing)}
    for folder in {*map(Path, paths)} - staged:
        attachment_files.remove_folder(folder)
    if staged:
        with open_database(home.database) as db:
            staged -= deliveries.files(db, true())
    for path in staged:
        staging.remove_copy(path)


def wipe_free_pages(database: Path) -> None:
    """Remove what deleted rows have left in the search index, the file and its log."""
    with open_database(database, write=True) as db:
        while search.purge(db):
            pass
    vacuum(database)


def carry_over(replaced: Path, restored: Path, home: Home) -> int:
    """Repeat in a restored database the erasures that it lacks, and return their number.

    Their rows are deleted now. The bot deletes the rest when it starts.
    """
    try:
        with open_upgraded(replaced) as db:
            present = _read(db, true())
    except LastwordError:  # It is missing or damaged, which the restore reports.
        return 0
    with open_database(restored, write=True) as db, transaction(db):
        known = set(db.exec(select(ErasureRow.id)))
        later = [erasure for erasure in present if erasure.id not in known]
        for erasure in later:
            erasure.finished_at = erasure.problem = None
            if erasure.last_input is not None:  # Otherwise the bot has yet to find its chats.
                erasure.last_input = newest_input(db)
                owed = erasure.notify  # What the backup has unanswered has had its last word since.
                _delete_rows(db, home, erasure, (), ())
                erasure.notify = owed
            _save(db, erasure)
    if later:
        wipe_free_pages(restored)
    return len(later)


def _delete_rows(
    db: Session, home: Home, erasure: Erasure, agents: Iterable[str], workspaces: Iterable[Path]
) -> None:
    rows = _Rows(db, erasure)
    for conversation, threads in rows.threads().items():
        erasure.threads[conversation] = [*erasure.threads.get(conversation, ()), *threads]
    files = (
        *rows.attachment_folders([home.files, home.incoming, *workspaces], erasure.threads),
        *rows.staged_files(home.outgoing),
    )
    erasure.files = sorted({*erasure.files, *map(str, files)})
    erasure.notify = sorted({*erasure.notify, *rows.unanswered_conversations()})
    places = {*erasure.remaining, *rows.places(), *(AGENT + name for name in agents)}
    erasure.remaining = sorted({*places, FILES, CHANNEL, FREE_PAGES} - {ROWS})
    rows.delete()


def _read(db: Session, condition: ColumnElement[bool]) -> list[Erasure]:
    rows = db.exec(select(ErasureRow).where(condition).order_by(ErasureRow.requested_at))
    return [Erasure(**row.model_dump()) for row in rows]


def _save(db: Session, erasure: Erasure) -> None:
    db.exec(upsert(ErasureRow).values(asdict(erasure)))


def _in_chats(address: Any, chats: Collection[str]) -> ColumnElement[bool]:
    """Test whether an address is that of one of these chats, or of a topic in one."""
    # "0" is the character after "/". Unlike LIKE, a range respects case and uses an index.
    topics = ((col(address) > f"{chat}/") & (col(address) < f"{chat}0") for chat in chats)
    return or_(false(), col(address).in_(chats), *topics)


class _Rows:
    """The rows of one erasure's conversations."""

    def __init__(self, db: Session, erasure: Erasure) -> None:
        self._db = db
        self._erasure = erasure
        self._turns = self._here(TurnRow.conversation)
        self._turn_ids = select(TurnRow.id).where(self._turns)
        is_earlier = col(InboxRow.id) <= (erasure.last_input or 0)
        self._inputs = self._here(InboxRow.conversation) & (is_earlier | ~UNANSWERED)
        # What another conversation's turn sent here is part of that conversation.
        self._sends = col(DeliveryRow.turn_id).in_(self._turn_ids) | (
            col(DeliveryRow.turn_id).is_(None)
            & (self._here(DeliveryRow.target) | self._here(DeliveryRow.about))
        )

    def threads(self) -> dict[str, list[str]]:
        """Return each conversation's address, with the threads that the tables name."""
        found: dict[str, list[str]] = {chat: [] for chat in self._erasure.chats}
        for conversation, thread in (
            (ConversationRow.id, ConversationRow.thread),
            (ArchivedThreadRow.conversation, ArchivedThreadRow.thread),
        ):
            query = select(conversation, thread).where(self._here(conversation))
            for address, id in self._db.exec(query):
                found.setdefault(address, []).extend([id] if id else [])
        return found

    def places(self) -> Iterator[str]:
        """Yield each local agent and each worker that has run a turn."""
        query = select(TurnRow.worker, TurnRow.agent, TurnRow.workspace).where(self._turns)
        for worker, agent, workspace in self._db.exec(query.distinct()):
            if worker:
                yield WORKER + worker
            elif agent and not WorkspaceRef.parse(Path(workspace or "")).is_remote:
                yield AGENT + agent

    def unanswered_conversations(self) -> Iterable[str]:
        """Return the conversations in which someone waits for a last word."""
        cut_off = UNANSWERED | (col(InboxRow.dropped) == FORGOTTEN)
        query = select(InboxRow.conversation).where(self._inputs, cut_off, col(InboxRow.addressed))
        return self._db.exec(query).all()

    def attachment_folders(
        self, workspaces: Iterable[Path], conversations: Collection[str]
    ) -> Iterator[Path]:
        worked_in = self._db.exec(select(TurnRow.workspace).where(self._turns).distinct())
        roots = {*workspaces, *map(Path, filter(None, worked_in))}
        for details in self._db.exec(select(InboxRow.details).where(self._inputs)):
            for attachment in details.get("attachments", ()):
                path = Path(attachment.get("path") or "")
                if workspace := attachment_files.workspace_of(path):
                    roots.add(workspace)
                    if not attachment_files.has_digest(path):  # It is in a folder of its own.
                        yield path.parent
        for root in filter(Path.is_absolute, roots):
            folders = (attachment_files.folder_of(root, name) for name in conversations)
            yield from filter(os.path.lexists, folders)

    def staged_files(self, outgoing: Path) -> set[Path]:
        """Return the copies of sent files. A restored database may name them in another home."""
        sent = deliveries.files(self._db, self._sends)
        return {outgoing.joinpath(*path.parts[-2:]) for path in sent}

    def delete(self) -> None:
        db, person = self._db, self._erasure.person
        input_ids = db.exec(select(InboxRow.id).where(self._inputs)).all()
        turn_ids = db.exec(self._turn_ids).all()
        # An emptied row keeps its key, so that a channel's replay of the input is still dropped.
        settled_at = func.coalesce(InboxRow.settled_at, self._erasure.requested_at)
        db.exec(update(InboxRow).where(self._inputs).values(settled_at=settled_at, **EMPTIED_INPUT))
        db.exec(delete(DeliveryRow).where(self._sends))
        db.exec(delete(TurnEventRow).where(col(TurnEventRow.turn_id).in_(self._turn_ids)))
        for table in (ApprovalRow, ToolCallRow, JobRow, BackgroundRow, ArchivedThreadRow, TurnRow):
            db.exec(delete(table).where(self._here(table.conversation)))
        db.exec(delete(ConversationRow).where(self._here(ConversationRow.id)))
        db.exec(delete(MemoryRow).where(col(MemoryRow.person) == person))
        db.exec(update(SpendingRow).where(col(SpendingRow.person) == person).values(name=None))
        db.exec(update(ContactRow).where(col(ContactRow.person) == person).values(name=""))
        search.forget(db, [*turn_ids, *(-input_id for input_id in input_ids)])

    def _here(self, address: Any) -> ColumnElement[bool]:
        return _in_chats(address, self._erasure.chats)
