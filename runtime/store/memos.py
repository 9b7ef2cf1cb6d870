"""Loads and saves memos, the small JSON values that parts of the bot keep across restarts."""

import json
import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from sqlalchemy import bindparam
from sqlmodel import Session, col, delete, select

from ..utils.errors import LastwordError
from ..utils.memos import Memos
from .connection import open_database
from .query_helpers import upsert
from .tables import MemoRow
from .writer import Writer

log = logging.getLogger(__name__)

STARTED_AT = "engine:started at"  # the key of the memo with the timestamp of the bot's last start

_DELETE = delete(MemoRow).where(col(MemoRow.key) == bindparam("key"))


def read(db: Session, prefix: str = "") -> dict[str, Any]:
    """Return the memos whose keys have this prefix. A damaged one is logged and left out."""
    values = {}
    for memo in db.exec(select(MemoRow).where(col(MemoRow.key).startswith(prefix))):
        try:
            values[memo.key] = json.loads(memo.value)
        except (ValueError, TypeError):
            log.error("Passed over memo %r: its row could not be read.", memo.key)
    return values


def persistent_memos(values: Mapping[str, Any], writer: Writer) -> Memos:
    """Return memos that start with these values, and commit each change through the writer."""

    def save(key: str, value: Any) -> None:
        if value is None:
            writer.write(_DELETE, key=key)
        else:
            writer.write(upsert(MemoRow), key=key, value=json.dumps(value))
        writer.flush_soon()

    return Memos(values, save)


def stored_memos(database: Path, prefix: str) -> Memos:
    """Return a copy of some memos for a process other than the bot. Changes are not saved.

    The copy is empty if the database is missing or cannot be read.
    """
    with suppress(LastwordError), open_database(database) as db:
        return Memos(read(db, prefix))
    return Memos()
