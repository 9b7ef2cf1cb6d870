"""Says whether a database is current, and brings it up to date."""

from importlib.resources import files
from pathlib import Path

from sqlalchemy import String, column, func, inspect, table
from sqlmodel import select

from runtime.store.connection import visit
from runtime.support.errors import LastwordError

_VERSION = table("alembic_version", column("version_num", String))


def revisions() -> list[str]:
    """A migration's file name starts with its revision."""
    names = (file.name for file in files("runtime.migrations.versions").iterdir())
    return sorted(name.partition("_")[0] for name in names if name[0].isdigit())


def check(path: Path) -> bool:
    """Whether it is current. One that this release cannot use is an error, and is not touched."""
    if not path.exists():
        return False
    with visit(path) as db:
        if not (tables := inspect(db.connection()).get_table_names()):
            return False
        if _VERSION.name not in tables:
            raise LastwordError(f"{path} is not a Lastword database. Move it away.")
        revision = db.exec(select(func.max(_VERSION.c.version_num))).one()
    if revision not in revisions():
        raise LastwordError(
            f"{path} was written by a newer Lastword (schema {revision}). Upgrade Lastword."
        )
    return bool(revision == revisions()[-1])


def migrate(path: Path) -> None:
    """Creates the database, or brings it up to date."""
    if not check(path):
        from runtime.store.upgrade import upgrade  # Alembic is large, and seldom needed

        upgrade(path)


def require_file(path: Path) -> None:
    if not path.is_file():
        raise LastwordError(
            f"There is no database at {path}. Check LASTWORD_HOME, or start `lastword run` once."
        )


def require_current(path: Path) -> None:
    require_file(path)
    if not check(path):
        raise LastwordError(f"{path} is empty or out of date. Start `lastword run` to upgrade it.")
