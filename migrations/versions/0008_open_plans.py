"""Add the column that keeps a conversation's undecided /plan."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("conversations", sa.Column("plan", sa.JSON()))
