"""Says whether a database is current, without the cost of importing Alembic."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from importlib.resources import files
from pathlib import Path

from runtime.support.errors import LastwordError


def revisions() -> list[str]:
    """A migration's file name starts with its revision."""
    names = (file.name for file in files("runtime.migrations.versions").iterdir())
    return sorted(name.partition("_")[0] for name in names if name[0].isdigit())


def check(path: Path) -> bool:
    """Whether it is current. One that this release cannot use is an error, and is not touched."""
    if not path.exists():
        return False
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as db:
            tables = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
            if not tables:
                return False
            if "alembic_version" not in tables:
                raise LastwordError(f"{path} is not a Lastword database. Move it away.")
            (revision,) = db.execute("SELECT max(version_num) FROM alembic_version").fetchone()
    except sqlite3.Error as error:
        raise LastwordError(
            f"Cannot read {path}: {error}. Restore it from a backup, or move it away."
        ) from None
    if revision not in revisions():
        raise LastwordError(
            f"{path} was written by a newer Lastword (schema {revision}). Upgrade Lastword."
        )
    return bool(revision == revisions()[-1])


def migrate(path: Path) -> None:
    """Create the database, or bring it up to date. Apart, so that the bot never holds Alembic."""
    if not check(path):
        command = [sys.executable, "-P", "-m", "runtime.store.upgrade", str(path)]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode:
            cause = result.stderr.strip().rpartition("\n")[2]
            raise LastwordError(cause or f"Setting up {path} was cut off. Try again.")
