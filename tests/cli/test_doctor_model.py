"""`lastword doctor --model`."""

import os

import pytest

from lastword.cli.doctor_model import check_model
from lastword.config.settings import load
from lastword.registry import Extensions
from lastword.testing import final, message, progress, prose, provider_error


@pytest.mark.slow
async def test_the_trial_runs_one_turn_and_leaves_a_running_bots_files_alone(stage):
    stage.configure(codex=None)
    stage.home.released.mkdir()
    (flag := stage.home.released / "turn").touch()
    stage.model.will(progress("Soon"), final("Hello."))
    result = await stage.lastword("doctor", "--model")
    assert result.code == 0 and "mock-model used the message tool, and set final." in result.text
    assert "message" in stage.model.last.tools and stage.model.count == 2
    assert flag.exists() and not stage.telegram.called("sendMessage")


@pytest.mark.slow
async def test_a_failed_trial_says_what_the_model_did_instead(stage, monkeypatch):
    monkeypatch.setattr(os, "environ", stage.env)
    for steps, verdict, words in [
        ([message("Hello.")], "warn", "did not set final"),
        ([prose("Hello."), final("Hello.")], "fail", "did not use the message tool"),
        ([provider_error(400, "No such thing.")], "fail", "No such thing."),
    ]:
        stage.model.will(*steps)
        finding = await check_model(load(stage.home.config), Extensions(), stage.home)
        assert finding.verdict == verdict and words in finding.text


@pytest.mark.slow
async def test_only_a_deliverable_message_counts_as_the_final(stage, monkeypatch):
    monkeypatch.setattr(os, "environ", stage.env)
    no_answers = [
        message(action="skip", final=True),
        message("Hello.", target="telegram:5", final=True),
        message(final=True),
    ]
    for last, verdict, words in [
        ([prose("Hello."), prose("Hello.")], "fail", "did not use the message tool"),
        ([final("Hello.")], "ok", "set final"),
    ]:
        stage.model.will(*no_answers, *last)
        finding = await check_model(load(stage.home.config), Extensions(), stage.home)
        assert finding.verdict == verdict and words in finding.text
    assert stage.model.count == 9


async def test_the_trial_uses_the_default_agent(stage, claude_installed):
    stage.use_claude()
    stage.model.will(final("Hello."))
    result = await stage.lastword("doctor", "--model")
    assert "used the message tool, and set final." in result.text
    assert "messages" in stage.model.last.body  # the form of Claude Code's requests


@pytest.mark.slow
async def test_an_unknown_default_agent_fails_the_trial_without_a_traceback(stage):
    stage.configure(agent={"name": "codx"})
    result = await stage.lastword("doctor", "--model")
    assert result.code == 1 and "there is no agent codx" in result.text.splitlines()[-1]
