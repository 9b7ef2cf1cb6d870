"""Backs up and prunes the database while the bot runs."""

import json
import logging
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile

from runtime.store.connection import require_current, require_file, visit
from runtime.store.reports.audit import CLOSING_NOTICE, CONFIRMED_FINALS
from runtime.support.clock import stamp
from runtime.support.errors import LastwordError
from runtime.support.home import Home
from runtime.workspace.folders import ATTACHMENTS, opened

log = logging.getLogger(__name__)

KEYS_KEPT_S = 7 * 86_400  # Telegram offers an update again for a day at most
_BATCH = 200

_THESE = "IN (SELECT value FROM json_each(:ids))"
_OLD_LOOSE_INPUTS = """
    SELECT i.id FROM inbox i LEFT JOIN deliveries r ON r.id = i.reply_id
    WHERE i.turn_id IS NULL AND i.settled_at < :before AND (
        i.kind = 'press' AND i.reply_id IS NULL OR r.state = 'confirmed' AND r.settled_at < :before)
"""
_NEEDED_REPLIES = "SELECT reply_id FROM inbox WHERE turn_id IS NULL AND reply_id IS NOT NULL"
# A failed turn's unconfirmed final is an answer that nobody has read, and /last can still fetch it.
_OLD_TURNS = f"""
    SELECT id FROM turns t WHERE started_at < :before AND ended_at < :before
        AND CASE outcome
            WHEN 'answered' THEN ({CONFIRMED_FINALS}) > 0
            WHEN 'silent' THEN true
            ELSE EXISTS ({CLOSING_NOTICE} AND n.state = 'confirmed') END
        AND NOT EXISTS (SELECT 1 FROM inbox WHERE turn_id = t.id AND settled_at IS NULL)
        AND NOT EXISTS (SELECT 1 FROM deliveries d WHERE d.turn_id = t.id AND (
            d.settled_at IS NULL OR d.settled_at >= :before OR d.id IN ({_NEEDED_REPLIES})
            OR t.outcome = 'failed' AND d.intent = 'final'))
"""
_OLD_LOOSE_SENDS = f"""
    SELECT id FROM deliveries WHERE turn_id IS NULL AND state = 'confirmed'
        AND settled_at < :before AND id NOT IN ({_NEEDED_REPLIES})
"""
_OLD_KEYS = "SELECT id FROM inbox WHERE turn_id IS NULL AND kind = 'pruned' AND received_at < :keys"


@dataclass(slots=True)
class Pruned:
    turns: int = 0
    inputs: int = 0
    sends: int = 0
    files: int = 0


def backup(database: Path, target: Path) -> None:
    """One snapshot, which only its owner can read. It appears whole or not at all."""
    require_file(database)
    if os.path.lexists(target):
        raise LastwordError(f"{target} already exists. Name a new file for the backup.")
    try:
        with ExitStack() as stack:
            draft = stack.enter_context(NamedTemporaryFile(dir=target.parent, delete=False))
            stack.callback(Path(draft.name).unlink, missing_ok=True)
            with visit(database) as db, closing(sqlite3.connect(draft.name)) as copy:
                try:
                    db.backup(copy)
                except sqlite3.Error as error:
                    raise LastwordError(f"Cannot copy {database} to {target}: {error}.") from None
            Path(draft.name).rename(target)
    except OSError as error:
        raise LastwordError(f"Cannot write {target}: {error.strerror}.") from None


def prune(home: Home, before: float) -> Pruned:
    """Remove what was over before that time, but nothing that is unanswered or unsent."""
    require_current(home.database)
    with visit(home.database, write=True) as db:
        return _Pruner(db, home.outgoing, before).run()


class _Pruner:
    def __init__(self, db: sqlite3.Connection, outgoing: Path, before: float) -> None:
        self._db = db
        self._outgoing = outgoing
        self._values = {"before": stamp(max(0, before)), "keys": stamp(time.time() - KEYS_KEPT_S)}
        self._pruned = Pruned()

    def run(self) -> Pruned:
        self._run("PRAGMA secure_delete = ON")
        # Inputs go before the replies that they point to, so the audit holds at every commit.
        for _ in self._batches(_OLD_LOOSE_INPUTS):
            self._remove_inputs("id")
        for _ in self._batches(_OLD_TURNS):
            self._remove_inputs("turn_id")
            self._remove_sends("turn_id")
            self._run(f"DELETE FROM turn_events WHERE turn_id {_THESE}")
            self._pruned.turns += self._run(f"DELETE FROM turns WHERE id {_THESE}").rowcount
        for _ in self._batches(_OLD_LOOSE_SENDS):
            self._remove_sends("id")
        for _ in self._batches(_OLD_KEYS):
            self._run(f"DELETE FROM inbox WHERE id {_THESE}")
        return self._pruned

    def _batches(self, query: str) -> Iterator[None]:
        """One short transaction for each batch of `:ids`. The search itself takes no lock."""
        ids = [row[0] for row in self._run(query)]
        for start in range(0, len(ids), _BATCH):
            self._values["ids"] = json.dumps(ids[start : start + _BATCH])
            self._run("BEGIN IMMEDIATE")
            began = time.monotonic()
            yield
            self._run("COMMIT")
            time.sleep(time.monotonic() - began)  # SQLite's lock is not fair: let the bot have it

    def _remove_inputs(self, column: str) -> None:
        for (details,) in self._run(f"SELECT details FROM inbox WHERE {column} {_THESE}"):
            for attachment in json.loads(details).get("attachments", ()):
                path = Path(attachment.get("path") or "")
                if path.parts[-4:-2] == ATTACHMENTS:
                    self._remove_file(path.parents[3], path)
        # The row stays a while longer, because its key is what drops a repeat.
        self._pruned.inputs += self._run(f"""
            UPDATE inbox SET kind = 'pruned', text = '', sender = NULL, details = '{{}}',
                turn_id = NULL, reply_id = NULL
            WHERE {column} {_THESE}
        """).rowcount

    def _remove_sends(self, column: str) -> None:
        files = "SELECT value FROM deliveries, json_each(details, '$.files') WHERE"
        for (file,) in self._run(
            f"{files} deliveries.{column} {_THESE} EXCEPT {files} settled_at IS NULL"
        ):
            if (path := Path(file)).is_relative_to(self._outgoing):
                self._remove_file(self._outgoing, path)
        self._pruned.sends += self._run(f"DELETE FROM deliveries WHERE {column} {_THESE}").rowcount

    def _remove_file(self, root: Path, path: Path) -> None:
        """With its folder, if that leaves it empty."""
        *folders, name = path.relative_to(root).parts
        if ".." in folders or not folders:
            return
        try:
            with opened(root, folders) as folder:
                os.unlink(name, dir_fd=folder)
            self._pruned.files += 1
            with suppress(OSError), opened(root, folders[:-1]) as parent:
                os.rmdir(folders[-1], dir_fd=parent)
        except FileNotFoundError:
            pass
        except OSError as error:
            log.warning("Left %r in place: %s", str(path), error.strerror)

    def _run(self, query: str) -> sqlite3.Cursor:
        return self._db.execute(query, self._values)
