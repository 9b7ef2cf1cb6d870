"""Add the tables that keep each visitor's limits, and the owner of each private chat."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "visitors",
        sa.Column("person", sa.String(), primary_key=True),
        sa.Column("hour_began_at", sa.String(), nullable=False),
        sa.Column("inputs", sa.Integer(), nullable=False),
        sa.Column("last_input", sa.Integer(), nullable=False),
        sa.Column("notices", sa.JSON(), nullable=False),
    )
    op.create_table(
        "private_chats",
        sa.Column("chat", sa.String(), primary_key=True),
        sa.Column("person", sa.String(), nullable=False),
    )
