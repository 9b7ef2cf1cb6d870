"""Fixtures for one real Synapse that all these tests share. Each test has its own accounts."""

import fcntl
from contextlib import AsyncExitStack
from importlib.util import find_spec

import pytest

from benchmarks.matrix_server import INSTALL, PYTHON, Synapse
from tests.programs import require


@pytest.fixture(scope="session")
def matrix_installed():
    require(find_spec("nio"), "the matrix extra", "uv run --extra matrix pytest")
    require(PYTHON.exists(), "Synapse", INSTALL)


@pytest.fixture(scope="session")
def synapse(matrix_installed, tmp_path_factory, worker_id):
    """Provide the server. The first xdist worker to need it starts it, and stops it at the end."""
    base = tmp_path_factory.getbasetemp()
    shared = base if worker_id == "master" else base.parent
    with (shared / "using").open("a") as using:
        fcntl.flock(using, fcntl.LOCK_SH)
        with (shared / "starting").open("a") as starting:
            fcntl.flock(starting, fcntl.LOCK_EX)
            server = Synapse(shared / "synapse")
            if is_ours := not server.is_up():
                server.start()
        yield server
        if is_ours:
            fcntl.flock(using, fcntl.LOCK_EX)
            server.kill()


@pytest.fixture
async def world(synapse, chat):
    """Provide a Matrix-only bot with the fake agent, not yet started, and its owner Ann."""
    from tests.matrix.world import World

    async with AsyncExitStack() as stack:
        chat.use_fake_agent()
        world = await World(synapse, chat, stack).prepare()
        stack.push_async_callback(chat.crash)
        yield world


@pytest.fixture
async def direct(world):
    """Start the bot, and provide Ann's encrypted direct chat with it."""
    await world.chat.start()
    return await world.room()
