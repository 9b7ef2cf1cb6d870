"""The bot's memos, for a process that is not the bot."""

import json
from contextlib import suppress
from pathlib import Path

from sqlmodel import col, select

from ...utils.errors import LastwordError
from ...utils.memos import Memos
from ..connection import open_database
from ..tables import MemoRow


def stored_memos(database: Path, prefix: str) -> Memos:
    """Nothing that is set in them is saved. Empty if there is nothing to read."""
    known = {}
    with suppress(LastwordError, ValueError), open_database(database) as db:
        query = select(MemoRow).where(col(MemoRow.key).startswith(prefix))
        known = {row.key: json.loads(row.value) for row in db.exec(query)}
    return Memos(known)
