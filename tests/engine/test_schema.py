"""The migrations match the models, and an unusable database is left untouched."""

import shutil
import sqlite3
from contextlib import closing
from importlib.resources import files
from subprocess import PIPE

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import NullPool, create_engine

from lastword.runtime.store import schema, tables
from lastword.runtime.utils.errors import LastwordError
from lastword.testing import Stage


@pytest.fixture(scope="module")
def migrated(tmp_path_factory):
    path = tmp_path_factory.mktemp("schema") / "lastword.db"
    schema.upgrade(path)
    return path


def engine(path):
    return create_engine(f"sqlite:///{path}", poolclass=NullPool)


def has_a_model(name, *_):
    """No model can describe an FTS5 table or a trigger. The search tests cover those."""
    return not (name or "").startswith("search_") or name == "search_queue"


def unseen_by_alembic(path):
    """Return what Alembic does not compare: AUTOINCREMENT and the conditions of partial indexes."""
    with closing(sqlite3.connect(path)) as db:
        rows = db.execute("SELECT name, type, sql FROM sqlite_master WHERE sql IS NOT NULL")
        return {
            name: sql if kind == "index" else "AUTOINCREMENT" in sql
            for name, kind, sql in rows
            if name != "alembic_version" and has_a_model(name)
        }


def test_models_and_migrations_agree(migrated, tmp_path):
    with engine(migrated).connect() as db:
        context = MigrationContext.configure(
            db, opts={"compare_server_default": True, "include_name": has_a_model}
        )
        assert compare_metadata(context, tables.Base.metadata) == []
    tables.Base.metadata.create_all(engine(tmp_path / "models.db"))
    assert unseen_by_alembic(migrated) == unseen_by_alembic(tmp_path / "models.db")


def test_revisions_read_from_file_names_match_alembics(migrated):
    scripts = ScriptDirectory(str(files("lastword.migrations"))).walk_revisions()
    assert schema.revisions() == [script.revision for script in scripts][::-1]
    assert schema.check(migrated)


@pytest.mark.parametrize("ended", ["in order", "by a crash"])
@pytest.mark.slow
async def test_a_newer_database_is_refused_and_left_untouched(migrated, tmp_path, ended):
    newer = shutil.copy(migrated, tmp_path / "newer.db")
    async with Stage(tmp_path) as stage:
        database = stage.home.database
        with closing(sqlite3.connect(newer, isolation_level=None)) as db:
            db.execute("UPDATE alembic_version SET version_num = '9999'")
            if ended == "by a crash":  # the new revision is still in the write-ahead log
                shutil.copy(f"{newer}-wal", f"{database}-wal")
            else:
                db.execute("PRAGMA wal_checkpoint")
            shutil.copy(newer, database)
        before = {file: file.read_bytes() for file in database.parent.glob("lastword.db*")}

        stage.telegram.person().post("Hello")
        process = await stage.spawn("run", stderr=PIPE)
        _, error = await process.communicate()

        assert process.returncode == 1
        [line] = error.decode().splitlines()
        assert line.endswith("by a newer Lastword (schema 9999). Upgrade Lastword.")
        assert {file: file.read_bytes() for file in before} == before
        assert {call.method for call in stage.telegram.calls} <= {"getMe", "getUpdates"}
        assert len(stage.telegram.updates.pending) == 1 and stage.model.count == 0


def test_a_file_that_is_not_a_lastword_database_is_refused_and_left_untouched(tmp_path):
    text, foreign = tmp_path / "text.db", tmp_path / "foreign.db"
    text.write_text("Not a database, but long enough to have been one's header.\n" * 5)
    with closing(sqlite3.connect(foreign)) as db:
        db.execute("CREATE TABLE recipes (name)")
    for path, why in ((text, "Cannot read"), (foreign, "not a Lastword database")):
        before = path.read_bytes()
        with pytest.raises(LastwordError, match=why):
            schema.migrate(path)
        assert path.read_bytes() == before
