"""Tests /review, skills as commands, mistyped commands, and what /start and /status show."""

import pytest

from lastword import Bot, Context
from lastword.testing import Gate, final, hang, provider_error, shell, together, tokens
from tests.e2e.helpers import REVIEWED, ask
from tests.e2e.repos import attempts, commit, repository


def skill(folder, name):
    folder.mkdir(parents=True)
    (folder / "SKILL.md").write_text(
        f"---\nname: {name}\ndescription: '*Does* it'\n---\nSTEPS: {name}"
    )
    return folder


@pytest.mark.slow
async def test_a_review_is_its_own_sandboxed_turn_and_stays_in_the_history(chat):
    commit(repository(chat.workspace), {"AGENTS.md": "THE RULES"})
    tries = {"reads": "cat AGENTS.md", "spies": f"cat {chat.home.config}", "git": "touch .git/x"}
    chat.model.will(gate := Gate(), shell(attempts(tries)), REVIEWED, final("Fixed."))
    await chat.send("/model gpt-5.5")
    asked = chat.post("/review")
    await gate.reached()
    after = chat.post("Fix that")
    assert "Waiting for their turn: 1" in await ask(chat, "/status")
    gate.open()
    turn = await chat.turn_of(asked)
    await chat.turn_of(after)

    _, reviewer, next_turn = chat.model.requests
    assert reviewer.model == "gpt-5.5" and "Review the current code changes" in reviewer.text
    assert reviewer.results[0].partition("Output:\n")[2] == "reads\n"
    [sent] = turn.deliveries
    assert (turn.outcome, sent.intent) == ("answered", "final")
    assert "Off by one" in sent.text and "confidence_score" not in sent.text
    assert (turn.model_requests, turn.input_tokens, turn.output_tokens) == (2, 200, 20)
    assert "Off by one" in next_turn.text and "THE RULES" in next_turn.text
    assert chat.texts[-1] == "Fixed."


@pytest.mark.slow
async def test_a_review_waits_its_turn_and_can_fail_be_stopped_and_outlive_a_crash(chat):
    repository(chat.workspace)
    chat.model.will(gate := Gate(), final("Done."), provider_error(400, "Not today"))
    chat.post("Work")
    await gate.reached()
    asked = chat.post("/review the *error* handling")
    await ask(chat, "/status")
    gate.open()
    assert (await chat.turn_of(asked)).outcome == "failed" and "Not today" in chat.texts[-1]
    assert chat.model.last.news.endswith("the *error* handling")

    chat.model.will(hang(), hang(), REVIEWED)
    asked = chat.post("/review")
    await chat.until(lambda: chat.model.count == 3)
    await chat.send("/stop")
    assert (await chat.turn_of(asked)).outcome == "stopped"
    pid, asked = chat.codex_supervisor.pid, chat.post("/review")
    await chat.until(lambda: chat.model.count == 4)
    assert chat.codex_supervisor.pid == pid
    await chat.restart(crash=True)
    assert (await chat.turn_of(asked)).outcome == "answered" and "Off by one" in chat.texts[-1]


@pytest.mark.slow
async def test_a_skill_is_listed_and_runs_by_its_name(chat):
    skills = repository(chat.workspace) / ".agents/skills"
    chat.model.respond = lambda request: final("Done.")
    await chat.send("/model")  # /help does not wait long for Codex to start
    assert "Skills" not in await ask(chat, "/help")
    skill(skills / "ship", "ship-it")
    skill(chat.codex_home / "skills/own", "own")
    (skills / "spy").symlink_to(skill(chat.home.path / "hidden", "spy"))
    assert (await ask(chat, "/help")).endswith("Skills:\n/own: *Does* it\n/ship_it: *Does* it")

    topic = chat.user(group=True, topic=7)
    for person, text in ((chat, "/ship_it now"), (topic, "/ship-it now")):
        await person.send(text)
        assert "STEPS: ship-it" in chat.model.last.news and text in chat.model.last.news
    assert await topic.send("/weather") is None and topic.texts == ["Done."]  # another bot's

    chat.model.will(gate := Gate(), final("First."))
    chat.post("Work")
    await gate.reached()
    assert "Did you mean /own?" in await ask(chat, "/onw")
    await chat.press("/own")
    await ask(chat, "/status")
    gate.open()
    await chat.settle()
    assert "STEPS: own" in chat.model.last.news and chat.texts[-2:] == ["First.", "Done."]


async def test_a_mistyped_command_gets_a_suggestion_instead_of_a_turn(chat):
    chat.use_fake_agent()
    chat.model.will(hang())
    asked = chat.post("Work")
    await chat.until(lambda: chat.model.count)
    assert "Did you mean /stop?" in await ask(chat, "/stpo")
    await chat.press("/stop")
    assert (await chat.turn_of(asked)).outcome == "stopped" and chat.model.count == 1

    chat.model.respond = lambda request: final("Done.")
    assert "Did you mean /model?" in await ask(chat, "/models is which route?")
    await chat.press("Send it to the agent")
    await chat.receives("Done.")
    assert ">/models is which route?<" in chat.model.last.news
    long = "/news " + "is slow. " * 20
    assert "Did you mean /new?" in await ask(chat, long)
    for text in (long, "/tmp is full", "/etc/hosts", "/"):
        assert (await chat.send(text)).outcome == "answered"


async def test_the_introduction_offers_only_what_is_switched_on(chat):
    optional = ["voice note", "/project", "/branch", "/diff", "/model", "/review", "/handoff"]

    async def offered():
        text = await ask(chat, "/start")
        return [feature for feature in optional if feature in text]

    voice = chat.settings["voice"]
    chat.use_fake_agent()
    chat.configure(voice=None)
    assert await offered() == []
    assert "no review of its own" in await ask(chat, "/review")
    await chat.stop()
    chat.configure(voice=voice, agent={"name": None}, projects={"site": repository(chat.workspace)})
    await chat.start()
    assert await offered() == optional


@pytest.mark.parametrize("name", ["resume", "review", "handoff"])
async def test_a_bots_own_command_keeps_its_name(chat, name):
    async def own(context: Context) -> str:
        """The bot's own."""
        return "Ours."

    bot, own.__name__ = Bot(), name
    bot.command(own)
    chat.use(bot)
    chat.use_fake_agent()
    assert await ask(chat, f"/{name}") == "Ours."
    assert f"/{name}: The bot's own" in await ask(chat, "/help")


async def test_the_status_names_the_real_model_and_how_full_the_context_is(chat):
    chat.configure_codex(model_context_window=100_000)
    await chat.send("/model")  # /status does not wait for Codex to start
    assert (await ask(chat, "/status")).endswith("Model: mock-model, Codex's default")
    chat.model.will(together(final("Done."), tokens(18_990)))
    await chat.send("Hello")
    await chat.restart()
    assert "Context: 20% full, 19,000 of 95,000 tokens" in await ask(chat, "/status")
    await chat.send("/new")
    assert "Context" not in await ask(chat, "/status")
