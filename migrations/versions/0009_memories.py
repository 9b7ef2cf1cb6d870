"""Add the table of what the bot remembers about each person."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.create_table(
        "memories",
        sa.Column("person", sa.String(), primary_key=True),
        sa.Column("entries", sa.JSON(), nullable=False, server_default="[]"),
    )
