"""A project whose own modules are called bot.py and runtime.py."""

import asyncio
import sys
from functools import partial
from subprocess import PIPE, STDOUT

import pytest

from lastword.testing import final, tool
from tests.cli.conftest import stage  # noqa: F401

pytestmark = pytest.mark.slow

BOT = '''
from lastword import Bot, Context
from lastword.agents import Finding, SimpleAgent

bot = Bot()


@bot.tool
def who(context: Context):
    """Say who is asking."""
    return context.person.id


@bot.command
def ping():
    """Check that the bot is up."""
    return "pong"


class Spare(SimpleAgent):
    name = "spare"

    async def work(self, start, line): ...

    async def check(self):
        return [Finding("spare", "ok", "It has a key.")]


bot.add_agent(Spare())

if __name__ == "__main__":
    bot.run()
'''
TEST = """
from bot import bot
from lastword.testing import final, tool

async def test_who(chat):
    chat.use(bot)
    chat.model.will(tool("who"), final("You."))
    await chat.send("Who am I?")
    assert chat.model.last.results == ["telegram:1001"]
"""


@pytest.fixture
def project(stage):  # noqa: F811
    (folder := stage.folder / "project").mkdir()
    (folder / "bot.py").write_text(BOT)
    (folder / "runtime.py").write_text("raise AssertionError('Lastword imported this.')")
    stage.options = {"cwd": folder, "env": stage.env}
    stage.spawn = partial(stage.spawn, cwd=folder)
    return stage


@pytest.mark.parametrize("how", ["--app", "python"])
async def test_a_custom_bot_runs_until_a_signal(project, how):
    project.model.will(tool("who"), final("You."))
    if how == "--app":  # in the stage's own folder, which holds a folder called lastword
        project.env["PYTHONPATH"] = str(project.options["cwd"])
        process = await project.spawn("run", "--app", "bot:bot", cwd=project.folder)
    else:
        process = await asyncio.create_subprocess_exec(sys.executable, "bot.py", **project.options)
    try:
        ann = project.telegram.person()
        ann.post("/ping")
        ann.post("Who am I?")
        await ann.receives("You.")
    finally:
        process.terminate()
    assert await process.wait() == 0
    assert (ann.texts, project.model.last.results) == (["pong", "You."], ["telegram:1001"])


async def test_run_exits_with_the_reason_why_it_cannot_start(project):
    project.configure(agent={"name": "sprae"})
    options = {**project.options, "stdout": PIPE, "stderr": STDOUT}
    process = await asyncio.create_subprocess_exec(sys.executable, "bot.py", **options)
    (line,) = (await process.communicate())[0].decode().splitlines()
    assert process.returncode == 1 and "Choose codex or spare" in line


async def test_chat_accepts_a_custom_bot(project):
    project.model.will(tool("who"), final("You."))
    result = await project.lastword("chat", "--app", "bot:bot", input="/ping\nWho am I?\n")
    assert (result.code, result.text.split()) == (0, ["pong", "You."])
    assert project.model.last.results[0].startswith("terminal:")


async def test_doctor_accepts_a_custom_bot_and_runs_its_agents_checks(project):
    project.configure(agent={"name": "spare"}, telegram={"allow_groups": None})
    result = await project.lastword("doctor", "--app", "bot.py")
    assert result.code == 0, result.text
    assert "Tools: who. Commands: /ping. Agents: spare." in result.text
    assert "It has a key." in result.text


@pytest.mark.parametrize(
    ("app", "words"),
    [("shop:bot", "no module shop"), ("bot:ping", "no Bot called ping"), ("a b", "MODULE:NAME")],
)
async def test_a_wrong_app_option_is_refused_with_the_cause(project, app, words):
    (await project.lastword("run", "--app", app)).refuses(words)


def test_a_custom_bot_can_be_tested_with_the_kit(bare_pytest):
    assert "1 passed" in (output := bare_pytest({"bot": BOT, "test_bot": TEST}).stdout), output
    output = bare_pytest({"test_plain": "def test_it(): import bot"}, "-p", "no:lastword").stdout
    assert "fixture 'chat' not found" in output and "1 passed" in output, output
