"""Add the columns for plain reminders, and for work that waits out a limit or an outage."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column("turns", sa.Column("resets_at", sa.String()))
    op.add_column("jobs", sa.Column("plain", sa.Boolean(), server_default="0", nullable=False))
    op.add_column("jobs", sa.Column("retries", sa.JSON(), server_default="[]", nullable=False))
