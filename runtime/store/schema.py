"""Checks the database for damage and for the version of its schema, and migrates it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import String, column, func, inspect, table
from sqlmodel import Session, select

from ..utils.errors import LastwordError
from .connection import ERRORS, Damaged, connect, driver, explain_error, open_database, transaction
from .tables import Base

# Only a file of up to this many bytes is verified at the start, which must not slow as it grows.
CHECKED_AT_START = 32_000_000
_ALEMBIC_LOCK = threading.Lock()  # Alembic keeps the running migration in module globals.
_VERSION = table("alembic_version", column("version_num", String))


def revisions() -> list[str]:
    """Return the revisions of all migrations in order, from the start of their file names."""
    names = (file.name for file in files("lastword.migrations.versions").iterdir())
    return sorted(name.partition("_")[0] for name in names if name[0].isdigit())


def check(path: Path) -> bool:
    """Return whether the schema is current. Raise if this release cannot use the file at all."""
    if not path.exists():
        return False
    with open_database(path) as db:
        revision = _revision(db, path)
    if revision and revision not in revisions():
        raise LastwordError(
            f"{path} was written by a newer Lastword (schema {revision}). Upgrade Lastword."
        )
    return revision == revisions()[-1]


def _revision(db: Session, path: Path) -> str | None:
    """Return the revision of the database's schema, or None if it has no tables yet."""
    if not (tables := inspect(db.connection()).get_table_names()):
        return None
    if _VERSION.name not in tables:
        raise LastwordError(f"{path} is not a Lastword database. Move it away.")
    revision = db.exec(select(func.max(_VERSION.c.version_num))).one()
    if not (isinstance(revision, str) and revision.isdigit()):
        raise Damaged(path, "it names no schema")
    return revision


def verify(path: Path, *, name: Path | None = None) -> None:
    """Read every page, and raise `Damaged` if any is corrupt. Errors call the file `name`."""
    try:
        with open_database(path) as db:
            (verdict,) = driver(db).execute("PRAGMA integrity_check(1)").fetchone()
    except Damaged as error:
        verdict = str(error.cause)
    if verdict != "ok":
        raise Damaged(name or path, verdict.splitlines()[-1])


def _require_tables(path: Path) -> None:
    """Raise `Damaged` if a database with the current schema lacks a table or a column."""
    with open_database(path) as db:
        inspector = inspect(db.connection())
        tables = inspector.get_table_names()
        for name, wanted in Base.metadata.tables.items():
            columns = inspector.get_columns(name) if name in tables else []
            if not {info["name"] for info in columns}.issuperset(wanted.columns.keys()):
                raise Damaged(path, f"all or part of the table {name} is missing")


def examine(path: Path) -> bool:
    """Check the whole file for damage, and return whether its schema is current."""
    if current := check(path):
        _require_tables(path)
    if path.exists():
        verify(path)
    return current


def migrate(path: Path) -> None:
    """Create the database or bring it up to date. Raise `Damaged` if it is corrupt."""
    current = check(path)
    if path.exists() and path.stat().st_size <= CHECKED_AT_START:
        verify(path)
    if not current:
        upgrade(path)
    _require_tables(path)


@contextmanager
def open_upgraded(path: Path) -> Iterator[Session]:
    """Open a database of any release for reading with today's tables, and leave it unchanged.

    If its schema is older, a temporary copy is migrated and read in its place.
    """
    with open_database(path) as db:
        revision = _revision(db, path)
        if revision and revision >= revisions()[-1]:
            yield db
            return
        try:
            # The copy holds everyone's chats, so it stays in the same protected folder.
            with TemporaryDirectory(prefix=".upgraded-", dir=path.parent) as folder:
                (copy := Path(folder, path.name)).touch(0o600)
                with open_database(copy, write=True) as target:
                    driver(db).backup(driver(target))
                upgrade(copy)
                with open_database(copy) as upgraded:
                    yield upgraded
        except OSError as error:
            raise LastwordError(f"Cannot make a copy of {path}: {error.strerror}.") from None


def upgrade(path: Path) -> None:
    """Run the migrations that the database lacks, and create it if it does not exist."""
    # Alembic is slow to import, and seldom needed.
    from alembic import command
    from alembic.config import Config

    config = Config()
    config.set_main_option("script_location", str(files("lastword.migrations")).replace("%", "%%"))
    try:
        with _ALEMBIC_LOCK, connect(path, "rwc") as db:
            driver(db).execute("PRAGMA journal_mode = WAL")
            with transaction(db):  # All steps share it, so a crash cannot leave half a schema.
                config.attributes["connection"] = db.connection()
                command.upgrade(config, "head")
    except ERRORS as error:
        raise explain_error(error, path, "set up") from None


def require_file(path: Path) -> None:
    if not path.is_file():
        raise LastwordError(
            f"There is no database at {path}. Check LASTWORD_HOME, or start `lastword run` once."
        )


def require_current(path: Path) -> None:
    require_file(path)
    if not check(path):
        raise LastwordError(f"{path} is empty or out of date. Start `lastword run` to upgrade it.")
    _require_tables(path)
