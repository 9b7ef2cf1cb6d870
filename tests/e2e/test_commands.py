"""Tests the chat commands, and the status that the chat shows during a turn."""

import pytest

from lastword.runtime.commands.registry import all_commands
from lastword.runtime.outbox.status import QUIET_S
from lastword.testing import Gate, final, hang, prose, shell
from tests.e2e.helpers import ask


async def test_every_command_is_in_the_menu_and_answers_during_a_turn(chat):
    chat.model.will(gate := Gate(), final("Done."))
    asked = chat.post("Work")
    await gate.reached()
    menu = await chat.until(lambda: chat.telegram.called("setMyCommands"))
    assert [item["command"] for item in menu[0].params["commands"]] == [*all_commands()]
    for command, words in {
        "/start": "/stop: Stop",
        "/help": str(chat.workspace),
        "/status": "Thinking (turn 1)",
        "/last": "no answer here yet",
        "/model": "gpt-5.5",
        "/project": "only one workspace",
        "/usage": "0 tokens in",
        "/new@lastword_bot": "will finish first",
    }.items():
        assert words in await ask(chat, command)
    gate.open()
    await chat.turn_of(asked)
    assert await ask(chat, "/last") == "Done."
    assert "100 tokens in, 10 out" in await ask(chat, "/usage")
    assert await ask(chat, "/stop") == "Nothing is running."
    assert (await ask(chat, "/status")).startswith("Idle.")

    chat.model.will(final("Fresh."))
    await chat.send("/etc/hosts is what?")
    assert "/etc/hosts" in chat.model.last.news
    assert "Work" not in chat.model.last.texts[-1] and "Done." not in chat.model.last.text


async def test_a_chosen_model_survives_a_restart_and_can_be_reset(chat):
    chat.model.respond = lambda request: final("Yes.")
    assert "efforts of" in await ask(chat, "/model gpt-5.5 frantic")
    await chat.send("Hello")
    await ask(chat, "/model GPT-5.5 high")
    await chat.restart()
    turn = await chat.send("Hello")
    request = chat.model.last
    assert (turn.model, request.model) == ("gpt-5.5", "gpt-5.5")
    assert request.body["reasoning"]["effort"] == "high"
    await ask(chat, "/model default")
    await chat.send("Hello")
    assert chat.model.last.model == "mock-model"


@pytest.mark.slow
async def test_a_message_right_behind_the_choice_of_a_model_gets_that_model(chat):
    chat.model.will(final("Yes."))
    chat.post("/model gpt-5.5")
    asked = chat.post("Hello")
    await chat.turn_of(asked)
    assert chat.model.last.model == "gpt-5.5"


@pytest.mark.slow
async def test_an_owner_may_name_any_model_of_a_provider_that_codex_does_not_know(chat):
    chat.model.respond = lambda request: final("Yes.")
    assert "no model" in await ask(chat, "/model `a` b")
    assert "cannot check the name" in await ask(chat, "/model Qwen/Qwen3-8B:q4")
    await chat.send("Hello")
    assert chat.model.last.model == "Qwen/Qwen3-8B:q4"

    member = chat.user("Bob")
    await member.send("/model costly")
    assert "no model" in member.texts[-1]

    await chat.stop()
    chat.configure_codex(model=None)
    assert "no model" in await ask(chat, "/model gpt-0")


@pytest.mark.slow
async def test_a_project_changes_the_workspace_of_only_one_conversation(chat):
    (site := chat.folder / "site").mkdir()
    chat.configure(projects={"site": site})
    assert "/project site" in await ask(chat, "/project nope")
    assert str(site) in await ask(chat, "/project site")
    await chat.restart()
    for person, name in ((chat, "ann"), (chat.user("Bob"), "bob")):
        chat.model.will(shell(f"touch {name} {chat.workspace}/{name}-too"), final("Done."))
        await person.send("Leave a mark")
    assert [path.name for path in site.glob("[ab]*")] == ["ann"]
    assert {path.name for path in chat.workspace.glob("[ab]*")} == {"bob", "bob-too"}


async def test_another_project_starts_without_this_ones_transcript(chat):
    (site := chat.folder / "site").mkdir()
    chat.configure(projects={"site": site})
    chat.model.will(final("Noted."), final("Hello."))
    await chat.send("Delete the old tables")
    await ask(chat, "/project site")
    await chat.send("Hi")
    assert "old tables" not in chat.model.last.text


async def test_compact_replaces_the_history_with_a_summary(chat):
    assert "nothing to compact" in await ask(chat, "/compact")
    chat.model.will(final("A long answer."), prose("A summary."), final("Next."))
    await chat.send("Hello")
    chat.post("/compact")
    await chat.receives("Compacted.")
    await chat.send("Go on")
    assert "A summary." in chat.model.last.text
    assert b"A long answer." not in chat.model.last.raw
    assert "A summary." not in chat.texts


async def test_a_slow_turn_shows_typing_and_one_status_message_with_stop(chat, running):
    chat.configure(agent={"status_after_s": 0.2})
    chat.model.will(shell("sleep 601", yield_time_ms=30_000))
    asked = chat.post("Wait")
    status = await chat.until(lambda: chat.owner.status)
    await chat.until(lambda: status.earlier and status.text.startswith("Running sleep 601 · "))
    await chat.until(lambda: chat.telegram.called("sendChatAction"))
    stop = status.buttons["Stop"]
    assert (await chat.press("Stop")).toast == "Stopping."
    assert (await chat.turn_of(asked)).outcome == "stopped"
    await chat.until(lambda: status.deleted and not running("601"))
    assert status.silent
    assert [message.text for message in chat.telegram.messages] == [status.text, "Stopped."]

    chat.model.will(gate := Gate(), final("Done."))
    asked = chat.post("Again")
    await gate.reached()
    late = chat.owner.tap("Stop", status, data=stop)
    assert await chat.until(lambda: late.toast) == "That turn is over."
    gate.open()
    assert (await chat.turn_of(asked)).outcome == "answered"


async def test_a_status_message_is_removed_after_a_crash(chat):
    chat.configure(agent={"status_after_s": 0.2})
    chat.model.will(hang(), final("Done."))
    asked = chat.post("Wait")
    status = await chat.until(lambda: chat.model.count and chat.owner.status)
    await chat.until(lambda: chat.rows("SELECT 1 FROM memos WHERE key LIKE 'status:%'"))
    await chat.restart(crash=True)
    await chat.turn_of(asked)
    await chat.until(lambda: status.deleted and not chat.owner.status)


async def test_topics_share_one_typing_budget_and_a_quick_turn_has_no_status(chat):
    await chat.start()
    chat.clock.freeze()
    work = Gate()
    for topic in (7, 8, 9):
        chat.model.will(work, final("Done."))
        chat.user(group=True, topic=topic).post("@lastword_bot hello")
    await chat.until(lambda: chat.model.count == 3)
    chat.clock.elapse(2 * QUIET_S)
    await chat.until(lambda: chat.telegram.called("sendChatAction"))
    work.open()
    assert len(await chat.settle()) == 3
    assert len(chat.telegram.called("sendChatAction")) == 1
    assert [message.text for message in chat.telegram.messages] == ["Done."] * 3


async def test_stop_ends_a_compaction_and_the_next_message_works(chat):
    chat.model.will(final("One."), hang(), final("Two."))
    await chat.send("First")
    await chat.send("/compact")
    await chat.until(lambda: chat.model.count == 2)
    assert (await ask(chat, "/status")).startswith("Compacting.")
    assert await ask(chat, "/stop") == "Stopped."
    await chat.send("Second")
    assert chat.texts[-2:] == ["Stopped.", "Two."]


async def test_stop_drops_the_messages_that_wait_and_says_so(chat):
    chat.configure(agent={"while_busy": "queue"})
    chat.model.will(hang())
    chat.post("Fix it")
    await chat.until(lambda: chat.model.count)
    chat.post("Then push")
    await chat.send("/stop")
    [turn] = await chat.settle()
    assert turn.outcome == "stopped"
    assert chat.texts[0] == "Stopped." and "dropped 1 message" in chat.texts[1]


async def test_a_button_of_a_menu_runs_its_command_even_after_a_restart(chat):
    (site := chat.folder / "site").mkdir()
    chat.configure(projects={"site": site, "x" * 70: site})
    await chat.send("/project")
    menu = chat.messages[-1]
    assert [*menu.buttons] == ["workspace", "site"]
    await chat.restart()
    await chat.press("site", menu)
    await chat.receives(f"Now working in {site}")
    assert str(chat.workspace) in await ask(chat, "/project Workspace")

    await chat.send("/model")
    model = next(iter(chat.messages[-1].buttons))
    await chat.press(model)
    await chat.press("low effort")
    await chat.receives(f"{model}, low effort")
