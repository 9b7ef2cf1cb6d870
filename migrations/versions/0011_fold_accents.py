"""Index every entry again, because a search now ignores accents and typographic quotes.

The entries are only queued, so that a long history does not delay the start. A search reads a
queued entry from the ordinary tables.
"""

from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.execute("""
        INSERT OR IGNORE INTO search_queue
        SELECT id FROM turns UNION ALL SELECT -id FROM inbox WHERE turn_id IS NULL
    """)
