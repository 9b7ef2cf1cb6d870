"""Deletes old turns, messages and their files, in batches small enough for a running bot."""

import logging
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sqlalchemy import ColumnElement, case, func
from sqlmodel import Session, col, delete, select, update
from sqlmodel.sql.expression import SelectOfScalar

from ..types.messages import Intent, Kind
from ..utils.clock import to_timestamp
from ..utils.home import Home
from ..workspace import attachment_files
from ..workspace.safe_paths import open_folder
from . import deliveries, search
from .archived_threads import LAST_TURN_OF_THREAD
from .connection import driver, open_database, transaction
from .query_helpers import (
    CONFIRMED,
    IS_RETRY,
    TURN_WAS_DROPPED,
    TURNS_CONFIRMED_FINALS,
    UNANSWERED,
    UNSENT,
    turn_has_notice,
    turn_has_send,
)
from .reports.people import first_day
from .schema import require_current
from .tables import (
    EMPTIED_INPUT,
    PRUNED,
    ApprovalRow,
    ArchivedThreadRow,
    BackgroundRow,
    DeliveryRow,
    InboxRow,
    JobRow,
    ModelSpendingRow,
    SpendingRow,
    ToolCallRow,
    TurnEventRow,
    TurnRow,
)

log = logging.getLogger(__name__)

KEYS_KEPT_S = 7 * 86_400  # far longer than a channel keeps redelivering the same input
_BATCH = 200
_PAUSE_S = 0.02

_IN_NO_TURN = col(InboxRow.turn_id).is_(None)
_NEEDED_AS_REPLY = col(DeliveryRow.id).in_(
    select(InboxRow.reply_id).where(_IN_NO_TURN, col(InboxRow.reply_id).is_not(None))
)


@dataclass(slots=True)
class Pruned:
    turns: int = 0
    inputs: int = 0
    sends: int = 0
    files: int = 0
    edited: int = 0  # attachments that were kept, since the agent has changed them


def prune(home: Home, before: float) -> Pruned:
    """Remove what ended before this time, except anything that is unanswered or unsent."""
    require_current(home.database)
    with open_database(home.database, write=True) as db:
        return _Pruner(db, home.outgoing).run(to_timestamp(max(0, before)))


def _old_unassigned_inputs(before: str) -> SelectOfScalar[int]:
    """Select the old inputs that had no turn, and whose reply arrived if they needed one."""
    needs_no_reply = (col(InboxRow.kind) == Kind.PRESS) | col(InboxRow.dropped).is_not(None)
    return (
        select(InboxRow.id)
        .outerjoin(DeliveryRow, col(DeliveryRow.id) == InboxRow.reply_id)
        .where(_IN_NO_TURN, col(InboxRow.settled_at) < before)
        .where(
            needs_no_reply & col(InboxRow.reply_id).is_(None)
            | CONFIRMED & (col(DeliveryRow.settled_at) < before)
        )
    )


def _old_turns(before: str) -> SelectOfScalar[int]:
    """Select the old turns that had their last word, and that nothing else still needs."""
    outcome = col(TurnRow.outcome)
    had_last_word = case(
        (outcome == "answered", TURNS_CONFIRMED_FINALS > 0),
        (outcome == "silent", True),
        else_=turn_has_notice(CONFIRMED) | TURN_WAS_DROPPED,
    )
    owed = select(InboxRow.id).where(InboxRow.turn_id == TurnRow.id, UNANSWERED)
    # A failed turn's final is an answer that nobody has read, and /last can still fetch it.
    unread = (outcome == "failed") & (col(DeliveryRow.intent) == Intent.FINAL)
    recent = col(DeliveryRow.settled_at) >= before
    # A retry needs the tool calls of every earlier try, so that it does not make them again.
    retrying = select(JobRow.conversation).where(IS_RETRY, col(JobRow.ended_at).is_(None))
    return select(TurnRow.id).where(
        ~((outcome == "failed") & col(TurnRow.conversation).in_(retrying)),
        TurnRow.started_at < before,
        col(TurnRow.ended_at) < before,
        had_last_word,
        ~owed.exists(),
        ~turn_has_send(UNSENT | recent | _NEEDED_AS_REPLY | unread),
    )


def _old_unassigned_sends(before: str) -> SelectOfScalar[int]:
    """Select the old, confirmed deliveries that belong to no turn and answer no remaining input."""
    return select(DeliveryRow.id).where(
        col(DeliveryRow.turn_id).is_(None),
        CONFIRMED,
        col(DeliveryRow.settled_at) < before,
        ~_NEEDED_AS_REPLY,
    )


def _old_keys() -> SelectOfScalar[int]:
    """Select the emptied inbox rows whose keys are too old to meet a duplicate."""
    expired = InboxRow.received_at < to_timestamp(time.time() - KEYS_KEPT_S)
    return select(InboxRow.id).where(_IN_NO_TURN, InboxRow.kind == PRUNED, expired)


class _Pruner:
    def __init__(self, db: Session, outgoing: Path) -> None:
        self._db = db
        self._outgoing = outgoing
        self._pruned = Pruned()

    def run(self, before: str) -> Pruned:
        driver(self._db).execute("PRAGMA secure_delete = ON")
        # A row is deleted before the rows that it refers to, so the audit passes at every commit.
        for table in (JobRow, BackgroundRow):
            ended = select(table.id).where(col(table.ended_at) < before)
            self._in_batches(ended, partial(self._remove_rows, table))
        self._in_batches(_old_unassigned_inputs(before), self._remove_unassigned_inputs)
        self._in_batches(_old_turns(before), self._remove_turns)
        self._in_batches(_old_unassigned_sends(before), self._remove_unassigned_sends)
        self._in_batches(_old_keys(), partial(self._remove_rows, InboxRow))
        if self._pruned != Pruned():
            while search.purge(self._db):
                time.sleep(_PAUSE_S)
        with transaction(self._db):  # Spending is kept for as long as the reports show it.
            oldest = min(before[:10], first_day(time.time()))
            for spending in (SpendingRow, ModelSpendingRow):
                self._db.exec(delete(spending).where(col(spending.day) < oldest))
            self._db.exec(
                delete(ArchivedThreadRow).where(LAST_TURN_OF_THREAD.scalar_subquery().is_(None))
            )
        return self._pruned

    def _in_batches(
        self, query: SelectOfScalar[int], remove: Callable[[Sequence[int]], None]
    ) -> None:
        """Select ids without a lock, and remove them in one short transaction for each batch."""
        ids = self._db.exec(query).all()
        for start in range(0, len(ids), _BATCH):
            with transaction(self._db):
                began = time.monotonic()
                remove(ids[start : start + _BATCH])
            time.sleep(time.monotonic() - began)  # SQLite's lock is not fair: let the bot have it

    def _remove_unassigned_inputs(self, ids: Sequence[int]) -> None:
        self._remove_inputs(col(InboxRow.id).in_(ids))
        search.forget(self._db, (-input_id for input_id in ids))

    def _remove_unassigned_sends(self, ids: Sequence[int]) -> None:
        self._remove_sends(col(DeliveryRow.id).in_(ids))

    def _remove_rows(
        self, table: type[InboxRow | JobRow | BackgroundRow], ids: Sequence[int]
    ) -> None:
        self._db.exec(delete(table).where(col(table.id).in_(ids)))

    def _remove_turns(self, ids: Sequence[int]) -> None:
        self._remove_inputs(col(InboxRow.turn_id).in_(ids))
        self._remove_sends(col(DeliveryRow.turn_id).in_(ids))
        self._db.exec(delete(TurnEventRow).where(col(TurnEventRow.turn_id).in_(ids)))
        self._db.exec(delete(ApprovalRow).where(col(ApprovalRow.turn_id).in_(ids)))
        self._db.exec(delete(ToolCallRow).where(col(ToolCallRow.turn_id).in_(ids)))
        removed = self._db.exec(delete(TurnRow).where(col(TurnRow.id).in_(ids)))
        self._pruned.turns += removed.rowcount
        search.forget(self._db, ids)

    def _remove_inputs(self, condition: ColumnElement[bool]) -> None:
        saved_by = func.coalesce(InboxRow.handed_at, InboxRow.settled_at, InboxRow.received_at)
        for details, when in self._db.exec(select(InboxRow.details, saved_by).where(condition)):
            for attachment in details.get("attachments", ()):
                self._remove_attachment(Path(attachment.get("path") or ""), when)
        # The row stays a while longer, because its key is needed to detect a duplicate.
        blank = update(InboxRow).values(EMPTIED_INPUT)
        self._pruned.inputs += self._db.exec(blank.where(condition)).rowcount

    def _remove_attachment(self, path: Path, saved_by: str) -> None:
        """Remove an attachment unless it was edited. No turn had the file before `saved_by`."""
        workspace = attachment_files.workspace_of(path)
        if not workspace or not os.path.lexists(path):
            return
        if attachment_files.has_digest(path):
            is_unedited = attachment_files.is_unedited(path)
        else:
            is_unedited = to_timestamp(path.lstat().st_mtime) <= saved_by
        if is_unedited:
            self._remove_file(workspace, path)
        else:
            self._pruned.edited += 1
            log.info("Kept the attachment %r, which has been edited.", str(path))

    def _remove_sends(self, condition: ColumnElement[bool]) -> None:
        for path in deliveries.files(self._db, condition) - deliveries.files(self._db, UNSENT):
            if path.is_relative_to(self._outgoing):
                self._remove_file(self._outgoing, path)
        self._pruned.sends += self._db.exec(delete(DeliveryRow).where(condition)).rowcount

    def _remove_file(self, root: Path, path: Path) -> None:
        """Remove a file below `root`, and also its folder if that is then empty."""
        *folders, name = path.relative_to(root).parts
        if ".." in folders or not folders:
            return
        try:
            with open_folder(root, folders) as folder:
                os.unlink(name, dir_fd=folder)
            self._pruned.files += 1
            with suppress(OSError), open_folder(root, folders[:-1]) as parent:
                os.rmdir(folders[-1], dir_fd=parent)
        except FileNotFoundError:
            pass
        except OSError as error:
            log.warning("Left %r in place: %s", str(path), error.strerror)
