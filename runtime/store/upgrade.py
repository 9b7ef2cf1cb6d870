"""Runs the Alembic migrations."""

import threading
from importlib.resources import files
from pathlib import Path

from alembic import command
from alembic.config import Config

from .connection import ERRORS, connect, driver, explained, transaction

_ONE_AT_A_TIME = threading.Lock()  # Alembic keeps the running migration in module globals


def upgrade(path: Path) -> None:
    config = Config()
    config.set_main_option("script_location", str(files("lastword.migrations")).replace("%", "%%"))
    try:
        with _ONE_AT_A_TIME, connect(path, "rwc") as db:
            driver(db).execute("PRAGMA journal_mode = WAL")
            with transaction(db):  # one for all, so that a crash cannot leave half a schema
                config.attributes["connection"] = db.connection()
                command.upgrade(config, "head")
    except ERRORS as error:
        raise explained(error, path, "set up") from None
