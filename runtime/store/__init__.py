"""The SQLite database: its tables, migrations, writes and queries. All SQL lives here."""
