"""Add the table of requests to forget a person, and say whose chat an owner's report is about."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("deliveries", sa.Column("about", sa.String()))
    lists = ("chats", "remaining", "files", "notify")
    op.create_table(
        "erasures",
        sa.Column("id", sa.String(), primary_key=True),
        sa.Column("person", sa.String(), nullable=False),
        sa.Column("requested_at", sa.String(), nullable=False),
        sa.Column("finished_at", sa.String()),
        sa.Column("problem", sa.String()),
        sa.Column("last_input", sa.Integer()),
        sa.Column("threads", sa.JSON(), nullable=False),
        *(sa.Column(name, sa.JSON(), nullable=False, server_default="[]") for name in lists),
    )
    op.create_index(
        "ix_erasures_open", "erasures", ["id"], sqlite_where=sa.column("finished_at").is_(None)
    )
