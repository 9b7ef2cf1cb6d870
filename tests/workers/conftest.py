import shutil
from importlib.util import find_spec

import pytest

from lastword.testing.workers import TemporalServer, WorkerMachine, configure_workers
from tests.programs import require


@pytest.fixture(scope="session")
def temporal():
    require(find_spec("temporalio"), "the workers extra", "uv run --extra workers pytest")
    require(shutil.which("temporal"), "Temporal's CLI", "see docs/guides/workers.md")
    server = TemporalServer()
    server.start()
    yield server
    server.kill()


@pytest.fixture
def bot(chat, temporal):
    """The `chat` fixture, with a project `site` that workers serve."""
    configure_workers(chat, temporal)
    chat.patience_s *= 2
    return chat


@pytest.fixture
def machine(bot, tmp_path_factory, lastword_template):
    """Return a function that makes a machine. Its worker is not started yet."""

    def make(name, **sections):
        made = WorkerMachine(bot, tmp_path_factory.mktemp(name), name, **sections)
        lastword_template.copy_codex_to(made.codex_home)
        return made

    return make
