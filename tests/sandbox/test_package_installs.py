"""Installing, testing, signing and pushing work under `lastword run` with default settings."""

import os
import sys

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from lastword.testing import final, shell
from tests.e2e.repos import git, repository
from tests.sandbox.helpers import (
    LONG_ENOUGH_MS,
    asking,
    cards,
    install_nvm,
    install_pyenv,
    make_gpg_key,
    ssh_server,
    use_ssh_key_of,
    write,
    write_wheel,
)

TEST = """
import socket, unittest, tiny

class Test(unittest.TestCase):
    def test_listening(self):
        with socket.create_server(("127.0.0.1", 0)) as server:
            with socket.create_connection(server.getsockname()) as client:
                client.send(bytes([tiny.ANSWER]))
                self.assertEqual(server.accept()[0].recv(1), b"*")
"""


@pytest.fixture
async def index(stage):
    write_wheel(stage.folder / "index/tiny")
    app = web.Application()
    app.router.add_static("/", stage.folder / "index", show_index=True)
    async with TestServer(app) as server:
        yield str(server.make_url("/"))


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["codex", "claude"])
async def test_installing_testing_signing_and_pushing_take_three_approvals(
    stage, index, agent, request
):
    if agent == "claude":
        request.getfixturevalue("claude_installed")
        stage.use_claude()
    stage.configure_codex(features=None, skills=None, project_doc_max_bytes=None)
    stage.patience_s *= 4
    home, dot_git = stage.folder / "home", repository(stage.workspace) / ".git"
    toolchains = (install_pyenv(home, os.path.realpath(sys.executable)), install_nvm(home))
    stage.env["PATH"] = os.pathsep.join(map(str, (*toolchains, os.defpath)))
    make_gpg_key(home)
    write(home / ".gitconfig", f"[commit]\ngpgsign = true\n{use_ssh_key_of(home)}")
    write(stage.workspace / "test_app.py", TEST)
    git(stage.folder, "init", "--bare", "remote.git")

    install = (
        f"python -m venv .venv && .venv/bin/pip install --disable-pip-version-check -i {index} tiny"
    )
    stage.model.will(
        shell(install, yield_time_ms=LONG_ENOUGH_MS),
        shell("npm && .venv/bin/python -m unittest", yield_time_ms=LONG_ENOUGH_MS),
        asking("git add test_app.py && git commit -m Signed", write=[dot_git, home / ".gnupg"]),
        asking("git push origin main", read=[home / ".ssh"], write=[dot_git]),
        final("Pushed."),
    )
    async with ssh_server(stage.folder, home) as url:
        git(stage.workspace, "remote", "add", "origin", f"{url}{stage.folder}/remote.git")
        await stage.spawn("run")
        ann, pressed = stage.telegram.person(), []
        ann.post("Install it, test it, commit and push")

        def allow_until_done():
            if (card := ann.with_button("Allow")) and card not in pressed:
                pressed.append(card)
                ann.tap("Allow", card)
            return "Pushed." in ann.texts

        await stage.until(allow_until_done)

    tested = next(result for result in stage.model.last.results if "npm 11" in result)
    assert "Ran 1 test" in tested and "\nOK" in tested
    pushed = git(stage.folder / "remote.git", "cat-file", "commit", "main")
    assert "gpgsig" in pushed and "Signed" in pushed
    assert len(cards(ann)) == len(pressed) == 3
