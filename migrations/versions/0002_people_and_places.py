"""Release 0.2.0: people, workspaces, jobs, approvals, spending, restore marks and search."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _add_jobs()
    op.add_column("conversations", sa.Column("agent", sa.String()))
    op.add_column("conversations", sa.Column("chosen_agent", sa.String()))
    op.add_column(
        "conversations", sa.Column("moves", sa.JSON(), server_default="[]", nullable=False)
    )
    op.add_column("conversations", sa.Column("default_model", sa.String()))
    op.add_column("conversations", sa.Column("context", sa.JSON()))
    op.add_column("turns", sa.Column("agent", sa.String()))
    op.add_column("turns", sa.Column("workspace", sa.String()))
    op.add_column("turns", sa.Column("worker", sa.String()))
    op.add_column("turns", sa.Column("tries", sa.Integer(), server_default="0", nullable=False))
    op.add_column("inbox", sa.Column("person", sa.String()))
    op.add_column("inbox", sa.Column("workspace", sa.String()))
    op.add_column("inbox", sa.Column("dropped", sa.String()))
    for table in ("inbox", "deliveries"):
        op.add_column(
            table, sa.Column("restored", sa.Boolean(), server_default="0", nullable=False)
        )

    op.create_table(
        "approvals",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("token", sa.String(), nullable=False, unique=True),
        sa.Column("turn_id", sa.Integer(), nullable=False, index=True),
        *(sa.Column(n, sa.String(), nullable=False) for n in ("conversation", "what", "asked_at")),
        *(
            sa.Column(name, sa.String())
            for name in ("asked_by", "asker", "verdict", "decided_at", "decided_by", "decider")
        ),
    )
    op.create_table(
        "spending",
        sa.Column("day", sa.String(), primary_key=True),
        sa.Column("person", sa.String(), primary_key=True),
        sa.Column("name", sa.String()),
        *(
            sa.Column(name, sa.Integer(), server_default="0", nullable=False)
            for name in ("input_tokens", "cached_input_tokens", "output_tokens")
        ),
    )

    op.execute("UPDATE conversations SET agent = 'codex' WHERE thread IS NOT NULL")
    op.execute("UPDATE turns SET agent = 'codex'")
    op.execute("""
        UPDATE inbox SET person = source || ':' || coalesce(
            json_extract(details, '$.meta.sender_id'), 'local')
        WHERE kind IN ('message', 'command', 'press') AND json_valid(details)
    """)
    op.execute("""
        INSERT INTO spending
        SELECT substr(started_at, 1, 10), person, max(sender),
            sum(input_tokens), sum(cached_input_tokens), sum(output_tokens)
        FROM turns JOIN inbox ON inbox.id = (
            SELECT min(id) FROM inbox WHERE turn_id = turns.id AND person IS NOT NULL)
        GROUP BY 1, 2
    """)
    op.execute("""
        UPDATE conversations SET grants = (
            SELECT json_group_array(json_object('key', value, 'label', 'a request allowed earlier'))
            FROM json_each(grants))
        WHERE json_valid(grants)
    """)
    _add_earlier_conversations()
    _add_search()


def _add_jobs() -> None:
    op.add_column("inbox", sa.Column("job", sa.Integer()))
    op.create_table(
        "jobs",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("conversation", sa.String(), nullable=False),
        sa.Column("turn_id", sa.Integer(), nullable=False),
        sa.Column("person", sa.String()),
        sa.Column("sender", sa.String()),
        sa.Column("workspace", sa.String(), nullable=False),
        sa.Column("prompt", sa.String(), nullable=False),
        sa.Column("rule", sa.String(), nullable=False),
        sa.Column("cron", sa.String()),
        sa.Column("chain", sa.Integer(), nullable=False),
        sa.Column("created_at", sa.String(), nullable=False),
        sa.Column("due_at", sa.String(), nullable=False),
        sa.Column("counted_at", sa.String(), nullable=False),
        sa.Column("fired", sa.Integer(), server_default="0", nullable=False),
        sa.Column("ended_at", sa.String()),
        sa.Column("outcome", sa.String()),
        sa.Column("restored", sa.Boolean(), server_default="0", nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_jobs_turn_id", "jobs", ["turn_id"])
    op.create_table(
        "background_commands",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("conversation", sa.String(), nullable=False),
        sa.Column("turn_id", sa.Integer()),
        sa.Column("person", sa.String()),
        sa.Column("sender", sa.String()),
        sa.Column("agent", sa.String(), nullable=False),
        sa.Column("step", sa.String(), nullable=False),
        sa.Column("command", sa.String(), nullable=False),
        sa.Column("created_at", sa.String(), nullable=False),
        sa.Column("ended_at", sa.String()),
        sa.Column("outcome", sa.String()),
        sa.Column("restored", sa.Boolean(), server_default="0", nullable=False),
        sqlite_autoincrement=True,
    )
    for table in ("jobs", "background_commands"):
        op.create_index(f"ix_{table}_open", table, ["id"], sqlite_where=sa.text("ended_at IS NULL"))


def _add_earlier_conversations() -> None:
    op.create_table(
        "earlier_conversations",
        sa.Column("conversation", sa.String(), primary_key=True),
        sa.Column("first_turn", sa.Integer(), primary_key=True),
        *(sa.Column(n, sa.String()) for n in ("project", "agent", "thread", "fingerprint", "note")),
    )
    op.add_column("turns", sa.Column("first_turn", sa.Integer()))
    op.execute("""
        UPDATE turns SET first_turn = (
            SELECT first_turn FROM conversations
            WHERE conversations.id = turns.conversation AND first_turn <= turns.id)
    """)
    op.create_index("ix_turns_first_turn", "turns", ["first_turn", "conversation"])


def _add_search() -> None:
    """What is there already is only queued, so that a long history does not delay the start."""
    op.execute("""
        CREATE VIRTUAL TABLE search_index
        USING fts5(text, tokenize = 'trigram case_sensitive 1', detail = none, columnsize = 0)
    """)
    op.execute("CREATE VIRTUAL TABLE search_terms USING fts5vocab(search_index, instance)")
    op.create_table("search_queue", sa.Column("entry", sa.Integer(), primary_key=True))
    op.execute("""
        INSERT INTO search_queue
        SELECT id FROM turns UNION ALL SELECT -id FROM inbox WHERE turn_id IS NULL
    """)
    was, becomes = "coalesce(old.turn_id, -old.id)", "coalesce(new.turn_id, -new.id)"
    for table, change, entries in (
        ("turns", "INSERT", ["new.id"]),
        ("turns", "UPDATE OF error", ["new.id"]),
        ("turns", "DELETE", ["old.id"]),
        ("inbox", "INSERT", [becomes]),
        ("inbox", "UPDATE OF text, details, turn_id, reply_id, dropped", [was, becomes]),
        ("inbox", "DELETE", [was]),
        ("deliveries", "INSERT", ["new.turn_id"]),
        ("deliveries", "UPDATE OF text, error", ["new.turn_id"]),
        ("deliveries", "DELETE", ["old.turn_id"]),
    ):
        queue = "".join(
            f"INSERT INTO search_queue SELECT {each} WHERE {each} NOT NULL ON CONFLICT DO NOTHING; "
            for each in entries
        )
        name = f"search_{table}_{change.split()[0].lower()}"
        op.execute(f"CREATE TRIGGER {name} AFTER {change} ON {table} BEGIN {queue}END")
