"""A new user's first task, on `lastword run` with default settings."""

import resource
import shutil
import sys
import zipfile
from functools import partial

import pytest

from lastword.testing import final, shell
from tests.e2e.repos import REMEMBER, git, repository, writing
from tests.programs import require

PROJECT = {
    "pyproject.toml": '[project]\nname = "app"\nversion = "1"\ndependencies = ["tiny"]\n'
    '[tool.uv]\nno-index = true\nfind-links = ["../wheels"]\n',
    "test_app.py": "import unittest, tiny\n"
    "class Test(unittest.TestCase):\n    def test(self): self.assertEqual(tiny.ANSWER, 42)\n",
    "AGENTS.md": "Run the tests before each commit.",
}


@pytest.mark.slow
async def test_making_a_venv_testing_and_committing_twice_needs_one_approval(stage):
    require(uv := shutil.which("uv"), "uv", "pip install uv")
    stage.configure(agent={"readable": [stage.folder / "wheels"]})
    stage.configure_codex(features=None, skills=None, project_doc_max_bytes=None)
    folder = repository(stage.workspace) / ".git"
    for name, text in PROJECT.items():
        (stage.workspace / name).write_text(text)
    (stage.folder / "wheels").mkdir()
    with zipfile.ZipFile(stage.folder / "wheels/tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "ANSWER = 42")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    stage.model.will(
        shell(f"{uv} venv --python {sys.executable}", yield_time_ms=30_000),
        shell(f"{uv} run python -m unittest", yield_time_ms=30_000),
        writing("git add pyproject.toml uv.lock && git commit -m 'Add the project'", folder),
        writing("git add test_app.py && git commit -m 'Add a test'", folder),
        final("The tests pass, and both commits are in."),
    )
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    as_on_macos = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (256, most))
    bot = await stage.spawn("run", preexec_fn=as_on_macos)
    ann = stage.telegram.person()
    ann.post("Set it up, test it and commit")
    ann.tap(REMEMBER, await stage.until(lambda: ann.with_button(REMEMBER)))
    await stage.until(lambda: "The tests pass, and both commits are in." in ann.texts)

    tested = stage.model.last.results[1]
    assert "Ran 1 test" in tested and "\nOK" in tested
    assert PROJECT["AGENTS.md"] in stage.model.last.text
    assert git(stage.workspace, "log", "--format=%s") == "Add a test\nAdd the project\nStart\n"
    assert sum("Run this command?" in text for text in ann.texts) == 1
    assert resource.prlimit(bot.pid, resource.RLIMIT_NOFILE)[0] > 256
