"""An error in one request to a worker fails that request, and the worker goes on."""

import asyncio
from pathlib import Path

import pytest

from lastword.agents import SimpleAgent
from lastword.runtime.types.agent import ListSkills
from lastword.runtime.utils.clock import Clock
from lastword.runtime.utils.tasks import Tasks
from lastword.runtime.workers.client.folders import WorkerFolders
from lastword.runtime.workers.client.handlers import RemoteCallHandler
from lastword.runtime.workers.client.session import WorkerSession
from lastword.runtime.workers.messages import Frame, RunGit
from lastword.runtime.workspace.ref import WorkspaceRef

SITE = WorkspaceRef("site").encode()


class Idle(SimpleAgent):
    name = "idle"

    async def work(self, start, line):
        pass


class BrokenGit:
    async def checkout(self, folder):
        raise KeyError("made-up detail")


class Wire:
    """Stands in for the WebSocket, and keeps the first message that the worker sends."""

    def __init__(self):
        self.first = asyncio.Future()

    def send(self, body, ref, agent):
        self.first.set_result(body)


@pytest.fixture
async def ask():
    """Return a function that sends a request to a worker whose project is in `folder`."""
    tasks = Tasks()

    async def ask(folder, request):
        folders = WorkerFolders("laptop", {"site": folder}, folder / "branches")
        calls = RemoteCallHandler(None, None, folders, BrokenGit(), None, None)
        session = WorkerSession([Idle()], folders, calls, None, lambda: None, Clock(), tasks)
        session.transport = wire = Wire()
        session.handle_frame(Frame(request, "1", "idle"))
        await asyncio.wait([wire.first, tasks.failure], return_when=asyncio.FIRST_COMPLETED)
        assert not tasks.failure.done(), tasks.failure.exception()
        return wire.first.result()

    yield ask
    await tasks.close()


async def test_an_unexpected_error_fails_only_its_call(ask, tmp_path, caplog):
    answer = await ask(tmp_path, RunGit("checkout", SITE))
    assert "laptop" in answer.reason and "made-up detail" not in answer.reason
    assert "made-up detail" in caplog.text
    caplog.clear()


async def test_a_folder_that_cannot_be_examined_fails_only_its_order(ask):
    ended = await ask(Path("/", "x" * 300), ListSkills("1", SITE))
    assert "is missing on the worker laptop" in ended.failure.detail
