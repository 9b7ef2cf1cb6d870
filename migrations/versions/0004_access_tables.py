"""Move access decisions from memos into tables, and convert 0.1.0's edits and folders."""

import json
import logging
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

log = logging.getLogger("lastword.migrations")

_MEMOS = sa.table("memos", sa.column("key"), sa.column("value"))
_MESSAGES_PER_PAGE = 50
# The errors that a memo of the wrong shape causes, in Python or as its row is inserted.
_DAMAGED = (
    ValueError,
    TypeError,
    KeyError,
    OverflowError,
    sa.exc.IntegrityError,
    sa.exc.ProgrammingError,
)


def upgrade() -> None:
    _add_access_tables()
    op.execute("UPDATE memos SET key = 'restore:known_until' WHERE key = 'access:known until'")
    _convert_memos("telegram:seen:", _convert_message_versions, unless="telegram:seen:*:*")
    # Release 0.1.0 noted an edit only among the fields of the model's envelope.
    op.execute("""
        UPDATE inbox SET details = json_insert(details, '$.edited', json('true'))
        WHERE CASE WHEN json_valid(details) THEN
            json_type(details, '$.meta.edited') IS NOT NULL
            AND json_type(details, '$.edited') IS NULL
        END
    """)
    _mark_unrecorded_folders()


def _mark_unrecorded_folders() -> None:
    """Keep the unfinished work of 0.1.0's `lastword chat` from running in the wrong folder.

    That command worked in any folder, and did not record which. No bot has a workspace of this
    name, so the work ends in a notice that quotes it. Work in a named project goes on.
    """
    op.execute("""
        UPDATE turns SET workspace = 'an unrecorded folder'
        WHERE conversation = 'terminal:local' AND workspace IS NULL AND ended_at IS NULL
            AND (SELECT project FROM conversations WHERE id = turns.conversation) IS NULL
    """)
    op.execute("""
        UPDATE inbox SET workspace = 'an unrecorded folder'
        WHERE conversation = 'terminal:local' AND workspace IS NULL AND settled_at IS NULL
            AND kind = 'message'
    """)


def _add_access_tables() -> None:
    roles = op.create_table(
        "role_decisions",
        sa.Column("person", sa.String(), primary_key=True),
        sa.Column("role", sa.String()),
        sa.Column("decided_at", sa.String(), nullable=False),
        sa.Column("chat", sa.String()),
        sa.Column("listed", sa.Boolean(), nullable=False),
        sa.Column("configured_role", sa.String()),
    )
    groups = op.create_table(
        "group_decisions",
        sa.Column("chat", sa.String(), primary_key=True),
        sa.Column("allowed", sa.Boolean(), nullable=False),
        sa.Column("listed", sa.Boolean(), nullable=False),
        sa.Column("title", sa.String()),
    )
    contacts = op.create_table(
        "contacts",
        sa.Column("person", sa.String(), primary_key=True),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("chat", sa.String()),
    )
    invitations = op.create_table(
        "invitations",
        sa.Column("code_hash", sa.String(), primary_key=True),
        sa.Column("role", sa.String(), nullable=False),
        sa.Column("invited_by", sa.String(), nullable=False),
        sa.Column("chat", sa.String(), nullable=False),
        sa.Column("created_at", sa.String(), nullable=False),
    )
    _move_memos("access:person:", roles, "role", "at", "chat", "listed", "named")
    _move_memos("access:group:", groups, "allowed", "listed", "name")
    _move_memos("access:seen:", contacts, "name", "chat")
    _move_memos("access:invitation:", invitations, "role", "by", "chat", "at")


def _move_memos(prefix: str, table: sa.Table, *fields: str) -> None:
    """Turn memos into rows. The rest of a memo's key and then its `fields` fill the columns."""

    def insert(key: str, memo: Any) -> None:
        values = [_timestamp(memo[name]) if name == "at" else memo[name] for name in fields]
        op.execute(table.insert().values((key, *values)))

    _convert_memos(prefix, insert)


def _convert_message_versions(chat: str, versions: Any) -> None:
    """Move the last 20 messages of a chat, as 0.1.0 kept them, into the pages that are used now."""
    numbers = sorted(map(int, versions))
    for number in numbers:
        checksum, update = versions[str(number)]
        key = f"telegram:seen:{chat}:{number // _MESSAGES_PER_PAGE}"
        stored = op.get_bind().scalar(sa.select(_MEMOS.c.value).where(_MEMOS.c.key == key))
        page = json.loads(stored or '""').split()
        if not any(entry.startswith(f"{number}:") for entry in page):  # 0.2.0's entry is newer
            _set_memo(key, " ".join([*page, f"{number}:{checksum:d}:{update:d}"]))
    if numbers:
        _set_memo(f"telegram:seen_from:{chat}", numbers[0])


def _convert_memos(prefix: str, convert: Callable[[str, Any], None], *, unless: str = "") -> None:
    """Convert and delete each memo with this prefix, except those that match the glob `unless`.

    A damaged memo is left where it is, so that it cannot stop the upgrade.
    """
    matches = _MEMOS.c.key.op("GLOB", is_comparison=True)
    query = sa.select(_MEMOS).where(matches(f"{prefix}*"), ~matches(unless))
    for key, value in op.get_bind().execute(query.order_by(sa.column("rowid"))).all():
        try:
            convert(key.removeprefix(prefix), json.loads(value))
        except _DAMAGED:
            log.error("Passed over memo %r: its row could not be read.", key)
        else:
            op.execute(_MEMOS.delete().where(_MEMOS.c.key == key))


def _set_memo(key: str, value: object) -> None:
    op.execute(_MEMOS.insert().prefix_with("OR REPLACE").values(key=key, value=json.dumps(value)))


def _timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M:%S.%f")[:-3]
