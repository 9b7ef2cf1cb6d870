"""`lastword eval`, on the real Codex."""

import json

import pytest

from lastword.testing import final, message, progress, shell, tool

pytestmark = pytest.mark.slow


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


async def test_a_mistake_is_refused_before_a_token_is_spent(stage):
    (await stage.lastword("eval", "--only", "quik")).refuses("matches quik")
    (await stage.lastword("eval", "--call", "refund")).refuses("no such function")
    assert stage.model.count == 0
