import shutil

import pytest
from typer.testing import CliRunner

from lastword.cli import app
from lastword.inspect.server import serving
from lastword.runtime.store.schema import migrate
from tests.inspection.records import Records


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    path = tmp_path_factory.mktemp("empty") / "lastword.db"
    migrate(path)
    return path


@pytest.fixture
def records(tmp_path, empty_database):
    (tmp_path / "records").mkdir()
    return Records(shutil.copy(empty_database, tmp_path / "records" / "lastword.db"))


@pytest.fixture
def lastword(records, tmp_path):
    """Runs a command, in this process, on the home that holds the records."""

    def run(*arguments, exit_code=0):
        env = {"LASTWORD_HOME": str(records.path.parent), "CODEX_HOME": str(tmp_path / "codex")}
        result = CliRunner().invoke(app, [*map(str, arguments)], env=env, catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result.output

    return run


@pytest.fixture
async def link(records):
    async with serving(records.path) as link:
        yield link
