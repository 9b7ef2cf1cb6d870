"""Runs the Alembic migrations. `python -m` runs them apart, so the bot never holds Alembic."""

import sys
from importlib.resources import files
from pathlib import Path

from alembic import command
from alembic.config import Config
from sqlalchemy import URL, NullPool, create_engine
from sqlalchemy.exc import DBAPIError

from runtime.support.errors import LastwordError


def upgrade(path: Path) -> None:
    config = Config()
    config.set_main_option("script_location", str(files("runtime.migrations")).replace("%", "%%"))
    url = URL.create("sqlite", database=str(path))
    try:
        with create_engine(url, poolclass=NullPool, isolation_level="AUTOCOMMIT").connect() as db:
            db.exec_driver_sql("PRAGMA journal_mode = WAL")
            # One explicit transaction, so that a crash cannot leave half a schema.
            db.exec_driver_sql("BEGIN IMMEDIATE")
            config.attributes["connection"] = db
            command.upgrade(config, "head")
            db.exec_driver_sql("COMMIT")
    except DBAPIError as error:
        raise LastwordError(f"Cannot set up {path}: {error.orig}.") from None


if __name__ == "__main__":
    try:
        upgrade(Path(sys.argv[1]))
    except LastwordError as error:
        sys.exit(str(error))
