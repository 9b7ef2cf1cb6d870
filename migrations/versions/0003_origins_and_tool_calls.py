"""Add the origin of work that waits, the record of tool calls, and grants for a project."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("turns", sa.Column("restarts", sa.Integer(), server_default="0", nullable=False))
    op.create_table(
        "project_grants",
        sa.Column("project_folder", sa.String(), primary_key=True),
        sa.Column("key", sa.String(), primary_key=True),
        sa.Column("label", sa.String(), nullable=False),
        sa.Column("granted_at", sa.String(), nullable=False),
        sa.Column("granted_by", sa.String()),
    )
    op.create_table(
        "tool_calls",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("key", sa.String(), nullable=False, index=True),
        sa.Column("turn_id", sa.Integer(), nullable=False, index=True),
        sa.Column("conversation", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("arguments", sa.String(), nullable=False),
        sa.Column("repeatable", sa.Boolean(), nullable=False),
        sa.Column("started_at", sa.String(), nullable=False),
        sa.Column("ended_at", sa.String()),
        sa.Column("outcome", sa.String()),
        sa.Column("result", sa.String()),
        sqlite_autoincrement=True,
    )
    op.create_index(
        "ix_tool_calls_open", "tool_calls", ["id"], sqlite_where=sa.text("ended_at IS NULL")
    )
    for table in ("turns", "jobs", "background_commands"):
        op.add_column(table, sa.Column("origin", sa.JSON()))
    _fill_origins()


def _fill_origins() -> None:
    """Work out the origin of everything that can still cause work, from the turn that began it."""
    op.execute("""
        UPDATE turns SET origin = (
            SELECT json_object(
                'project', CASE WHEN chat.first_turn = turns.first_turn THEN chat.project ELSE (
                    SELECT project FROM earlier_conversations AS earlier
                    WHERE earlier.conversation = chat.id AND earlier.first_turn = turns.first_turn)
                END,
                'project_folder', coalesce((
                    SELECT json_extract(value, '$.project_folder')
                    FROM json_each(CASE WHEN json_valid(chat.moves) THEN chat.moves END)
                    WHERE type = 'object' AND json_extract(value, '$.worktree') = turns.workspace
                ), turns.workspace),
                'folder', turns.workspace,
                'first_turn', turns.first_turn)
            FROM conversations AS chat WHERE chat.id = turns.conversation)
        WHERE workspace IS NOT NULL AND first_turn IS NOT NULL AND (
            coalesce(outcome, 'failed') = 'failed'
            OR id IN (SELECT turn_id FROM jobs UNION SELECT turn_id FROM background_commands))
    """)
    for table in ("jobs", "background_commands"):
        op.execute(f"UPDATE {table} SET origin = (SELECT origin FROM turns WHERE id = turn_id)")
    # If a job's turn was pruned, only its folder is known.
    op.execute("""
        UPDATE jobs SET origin = (
            SELECT json_object(
                'project', project, 'project_folder', jobs.workspace,
                'folder', jobs.workspace, 'first_turn', first_turn)
            FROM conversations WHERE conversations.id = jobs.conversation)
        WHERE origin IS NULL
    """)
    for origin in (
        "SELECT origin FROM jobs WHERE jobs.id = inbox.job",
        "SELECT origin FROM background_commands AS command"
        " WHERE inbox.key = 'background:' || command.id",
        "SELECT origin FROM inbox AS first JOIN turns ON turns.id = first.turn_id"
        " WHERE inbox.key GLOB 'again:*' AND first.key = substr(inbox.key, 7)",
    ):
        op.execute(f"""
            UPDATE inbox SET details = json_set(details, '$.origin', json(({origin})))
            WHERE settled_at IS NULL AND turn_id IS NULL AND json_valid(details)
                AND ({origin}) IS NOT NULL
        """)
