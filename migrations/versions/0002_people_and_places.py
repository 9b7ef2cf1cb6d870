"""Whose each input is, where each turn works, and what a restored backup may repeat."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("conversations", sa.Column("agent", sa.String()))
    op.add_column("turns", sa.Column("agent", sa.String()))
    op.add_column("turns", sa.Column("workspace", sa.String()))
    op.add_column("inbox", sa.Column("person", sa.String()))
    op.add_column("inbox", sa.Column("workspace", sa.String()))
    op.add_column("inbox", sa.Column("dropped", sa.String()))
    for table in ("inbox", "deliveries"):
        op.add_column(
            table, sa.Column("restored", sa.Boolean(), server_default="0", nullable=False)
        )

    op.execute("UPDATE conversations SET agent = 'codex' WHERE thread IS NOT NULL")
    op.execute("UPDATE turns SET agent = 'codex'")
    op.execute("""
        UPDATE inbox SET person = source || ':' || coalesce(
            json_extract(details, '$.meta.sender_id'), 'local')
        WHERE kind IN ('message', 'command', 'press') AND json_valid(details)
    """)
    op.execute("""
        UPDATE conversations SET grants = (
            SELECT json_group_array(json_object('key', value, 'label', 'a request allowed earlier'))
            FROM json_each(grants))
        WHERE json_valid(grants)
    """)
