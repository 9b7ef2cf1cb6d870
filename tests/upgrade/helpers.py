"""Builds and reads the databases that earlier releases left behind."""

import sqlite3
from contextlib import closing


def load_dump(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = OFF")
        db.executescript(script)
    return path


def execute(path, statement, *values):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(statement, values)


def rows(path, table):
    with closing(sqlite3.connect(path)) as db:
        db.row_factory = sqlite3.Row
        return [dict(row) for row in db.execute(f"SELECT * FROM {table}")]


def memos(path):
    return {row["key"]: row["value"] for row in rows(path, "memos")}


def contents(path):
    """Return the rows of every table that a migration must leave as they are."""
    tables = [row["name"] for row in rows(path, "sqlite_master") if row["type"] == "table"]
    return {
        table: rows(path, table)
        for table in tables
        if table not in ("alembic_version", "memos") and not table.startswith("search_")
    }


def assert_contains(path, before):
    """Check that the database has exactly these rows, apart from columns that were added."""
    for table, old_rows in before.items():
        columns = old_rows[0] if old_rows else {}
        assert [{name: row[name] for name in columns} for row in rows(path, table)] == old_rows
