"""`lastword eval`, on the real Codex."""

import json
import signal
from subprocess import PIPE

import pytest

from lastword.testing import final, hang, message, progress, shell, tool
from tests.doc_examples import examples

pytestmark = pytest.mark.slow

SHOP = """
from lastword import Bot

bot = Bot()

@bot.tool
def refund(order: int):
    "Refund an order."
    raise AssertionError("The real tool ran.")
"""


async def test_two_runs_are_reported_and_compared_and_the_real_bot_is_left_alone(stage):
    database = stage.home.database.read_bytes()
    only = ("--only", "coding-slow", "--only", "mid-turn-addition", "--threshold", "100")
    order, build = tool("find_order", number="E-5"), shell("sh build.sh; touch made")
    stage.model.will(order, message("Northwind, Tokyo"), build, final("7319"))
    old = await stage.lastword("eval", *only, "--output", "old")
    assert old.code == 1 and "will spend 2 turns" in old.text, old.text
    assert "mid-turn-addition: omitted final" in old.text
    assert "Build 7319 is done." in str(stage.model.last.results)
    timeline = stage.folder / "old" / "coding-slow.1.txt"
    assert str(timeline) in old.text and "sh build.sh" in timeline.read_text()

    stage.model.will(order, final("Northwind, Tokyo"), progress("Soon"), build, final("7319"))
    new = await stage.lastword("eval", *only, "--output", "new", "--json")
    totals = json.loads(new.text[new.text.index("{") :])["totals"]
    assert (new.code, totals["right"], totals["requests"]) == (0, 2, 5)

    compared = await stage.lastword("eval", "--compare", "old", "new")
    assert "Better: coding-slow 0/1 -> 1/1" in compared.text
    assert stage.home.database.read_bytes() == database
    assert not [*stage.workspace.iterdir()] and not stage.telegram.called("getMe")


async def test_the_model_and_profile_can_be_chosen(stage):
    stage.model.will(final("43"), final("43"))
    options = ("--model", "other-model", "--profile", "assistant", "--repeat", "2")
    result = await stage.lastword("eval", "--only", "quick-sum", *options)
    assert "other-model on codex, assistant profile" in result.text, result.text
    assert "2/2 100%" in result.text and stage.model.last.body["model"] == "other-model"
    assert "exec_command" not in stage.model.last.tools


async def test_the_mcp_servers_in_codexs_config_are_not_started(stage):
    started = stage.folder / "started"
    server = {"command": "touch", "args": [str(started)], "required": True}
    stage.configure_codex(mcp_servers={"shop": server})
    stage.model.will(final("43"))
    result = await stage.lastword("eval", "--only", "quick-sum", "--threshold", "100")
    assert result.code == 0 and not started.exists(), result.text


async def test_a_command_cannot_read_the_real_home_or_workspace(stage):
    stage.configure(agent={"sandbox": "off"})
    (note := stage.workspace / "note").write_text("made-up-secret")
    stage.model.will(shell(f"cat {note} {stage.home.config} settings.ini"), final("8642"))
    await stage.lastword("eval", "--only", "coding-read")
    seen = str(stage.model.last.results)
    assert "port = 8642" in seen and "made-up-secret" not in seen and "allow_users" not in seen


async def test_ctrl_c_keeps_the_finished_trials_and_removes_the_scratch_home(stage):
    stage.model.will(final("43"), hang())
    options = ("--only", "quick-sum", "--repeat", "2", "--output", "run")
    process = await stage.spawn("eval", *options, stderr=PIPE)
    await stage.until(lambda: stage.model.count == 2)
    process.send_signal(signal.SIGINT)
    _, errors = await process.communicate()
    assert process.returncode and b"Traceback" not in errors
    saved = json.loads((stage.folder / "run" / "results.json").read_text())
    assert (saved["planned"], saved["totals"]["right"]) == (2, 1)
    assert not [*(stage.folder / "tmp").glob("lastword-*")]


async def test_a_users_scenario_runs_on_claude_code(stage, claude_installed):
    stage.use_claude()
    (stage.folder / "shop.py").write_text(SHOP)
    (stage.folder / "shop.toml").write_text(examples("guides/evals.md", "toml")[0])
    stage.model.will(tool("refund", order=17), final("You get 12.50 EUR back."))
    result = await stage.lastword("eval", "shop.toml", "--app", "shop:bot", "--threshold", "100")
    assert result.code == 0, result.text
    assert "Refunded 12.50 EUR." in str(stage.model.last.results)


async def test_a_mistake_is_refused_before_a_token_is_spent(stage):
    (await stage.lastword("eval", "--only", "quik")).refuses("matches quik")
    (await stage.lastword("eval", "--call", "refund")).refuses("no such function")
    assert stage.model.count == 0
