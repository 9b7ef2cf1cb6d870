"""Add the table that splits each person's tokens by model, so that they can be priced."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    counts = ("requests", "input_tokens", "cached_input_tokens", "output_tokens")
    op.create_table(
        "spending_by_model",
        *(sa.Column(name, sa.String(), primary_key=True) for name in ("day", "person", "model")),
        *(sa.Column(name, sa.Integer(), nullable=False, server_default="0") for name in counts),
    )
