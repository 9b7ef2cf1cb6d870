"""Runs the pytest plugin, and the testing guide's examples, in a project of a user's."""

import re
from pathlib import Path

import pytest

from lastword.testing import ScriptedModel, final
from lastword.testing.codex_home import write_codex_home
from tests.doc_examples import examples

pytestmark = pytest.mark.slow

EXAMPLES = examples("guides/testing.md", "python")

MISTAKES = """
from pathlib import Path

import pytest
from lastword.testing import Gate, final, progress, shell

async def test_unused(chat):
    chat.model.will(final("One."), final("Two."))
    await chat.send("Hi")

async def test_missing(chat):
    chat.model.will(progress("Looking"))
    await chat.send("Hi")

@pytest.fixture
def bob(chat):
    return chat.user("Bob")

async def test_wrong(bob, chat):
    gate = Gate()
    chat.model.will(progress("Digging"), shell("sleep 600", yield_time_ms=250), gate, final("No."))
    bob.post("Is it clean?")
    await gate.reached()
    Path("codex.pid").write_text(str(chat.codex_supervisor.pid))
    assert bob.texts == ["Yes."]
"""


def test_the_examples_in_the_docs_pass_in_a_bare_project_under_xdist(
    bare_pytest, processes_in, tmp_path
):
    result = bare_pytest({f"test_{n}": source for n, source in enumerate(EXAMPLES)}, "-n2")
    assert f"{len(EXAMPLES) - 1} passed, 1 skipped" in result.stdout, result.stdout
    assert processes_in(tmp_path) == []


async def test_the_example_with_a_real_model_uses_the_users_own_codex(chat, tmp_path, monkeypatch):
    example = next(text for text in EXAMPLES if "REAL_MODEL" in text)
    exec(example, names := {})
    async with ScriptedModel() as theirs:
        theirs.will(final("42"))
        home = write_codex_home(tmp_path / "codex", theirs.url, {"model": "their-model"})
        monkeypatch.setenv("CODEX_HOME", str(home))
        await names["test_the_model_marks_its_answer"](chat)
    assert (theirs.last.model, chat.model.count) == ("their-model", 0)


def test_a_failing_test_says_why_and_leaves_no_process(bare_pytest, processes_in, tmp_path):
    output = bare_pytest({"test_mistakes": MISTAKES}).stdout
    assert re.search(r"= 3 failed(, \d+ warnings?)? in", output), output
    _, unused, missing, wrong = re.split(r"_{5,} test_\w+ _{5,}", output)
    assert "left these steps unused: final('Two.')" in unused
    assert "The model has no step for request 2" in missing
    assert "Bob: Is it clean?\nBot: Digging" in wrong
    timeline = wrong.partition("Captured timeline")[2]
    assert "Turn 1 in telegram:1002: open" in timeline
    assert "sleep 600" in timeline
    assert not Path("/proc", (tmp_path / "project" / "codex.pid").read_text()).exists()
    assert processes_in(tmp_path) == []


def test_a_run_that_does_not_use_the_kit_is_left_alone(bare_pytest):
    source = """
import sys
import pytest

def test_nothing_is_imported():
    heavy = ("lastword", "aiohttp")
    ours = {name for name in sys.modules if name.split(".")[0] in heavy}
    assert ours == {"lastword", "lastword.testing", "lastword.testing.plugin"}

@pytest.fixture
def chat():
    return "someone else's"

@pytest.mark.skip
async def test_with_its_own_chat(chat): ...

def test_it_got_no_mark(request):
    assert not any(item.get_closest_marker("asyncio") for item in request.session.items)
"""
    result = bare_pytest({"test_other": source})
    assert "2 passed, 1 skipped" in result.stdout, result.stdout
