"""Tests /resume and /handoff, which switch to an earlier thread or to Codex's CLI."""

import shutil
import time

import pytest

from lastword.runtime.store import backup, pruning
from lastword.testing import Gate, Step, final, progress, prose, shell, together
from tests.e2e.codex_cli import codex_exec, press, take_over
from tests.e2e.helpers import REASONING, say
from tests.e2e.repos import repository


@pytest.fixture
def fake(chat):
    chat.model.respond = lambda request: final("Done.")
    return chat.use_fake_agent()


async def offered(person):
    await person.send("/resume")
    return [*person.messages[-1].buttons]


def remembered(chat, *words):
    return [text for text in words if text in chat.model.last.text]


async def test_earlier_conversations_are_offered_newest_first_and_can_be_resumed(chat, fake):
    chat.configure(projects={"site": repository(chat.folder / "site")})
    assert await say(chat, "/resume") == "This chat has no earlier conversation."
    await say(chat, "APPLES", "and more", "/new", "/new", "PEARS " * 20)
    assert "starts a fresh conversation" in await say(chat, "/project site")
    assert not chat.messages[-1].buttons
    await say(chat, "PLUMS")
    await chat.restart(crash=True)
    pears = "PEARS PEARS PEARS PEARS PEA… · workspace · just now"
    assert await offered(chat) == [pears, "APPLES · workspace · just now"]
    assert (
        await press(chat, chat.owner, "APPLES") == f"Going on with “APPLES”, in {chat.workspace}."
    )
    await chat.restart(crash=True)
    turn = await chat.send("Well?")
    assert remembered(chat, "APPLES", "PEARS", "PLUMS") == ["APPLES"]
    assert (turn.workspace, chat.model.last.thread) == (
        str(chat.workspace),
        chat.model.requests[0].thread,
    )
    assert await offered(chat) == ["PLUMS · site · just now", pears]

    fake.forget()  # so the transcript stands in, and is this conversation's alone
    await say(chat, "Still there?")
    assert remembered(chat, "APPLES", "Well?", "PEARS", "PLUMS") == ["APPLES", "Well?"]

    await say(chat, "/project site")
    await press(chat, chat.owner, "Resume: PLUMS · site")
    assert (await chat.send("And?")).workspace == str(chat.folder / "site")
    assert remembered(chat, "APPLES", "PLUMS") == ["PLUMS"]


async def test_resuming_during_a_turn_keeps_each_message_in_its_own_thread(chat, fake):
    chat.model.will(gate := Gate(), final("Done."))
    chat.post("APPLES")
    await gate.reached()
    await chat.send("/new")
    chat.post("PEARS")
    await offered(chat)
    assert "will finish first" in await press(chat, chat.owner, "APPLES")
    last = chat.post("Well?")
    gate.open()
    await chat.turn_of(last)
    first, second, third = (request.thread for request in chat.model.requests)
    assert first == third != second


async def test_what_cannot_be_resumed_is_refused_with_the_cause(chat, fake):
    chat.configure(projects={"site": repository(chat.folder / "site")})
    await say(chat, "/project site", "APPLES", "/project default", "PEARS")
    await offered(chat)
    [data] = chat.messages[-1].buttons.values()
    command = "/" + data.removeprefix("run:")
    for wrong in (command, "/resume 99", "/resume " + "9" * 30, "/resume that one"):
        assert "no such conversation" in await say(chat.user("Bob"), wrong)
    assert "cannot be handed to a CLI" in await say(chat, "/handoff")
    await say(chat, "/project site")
    await chat.stop()
    chat.configure(projects=None)
    await chat.start()
    assert "site, is no longer in config.toml" in await say(chat, command)
    assert "no longer in config.toml" in await say(chat, "/handoff")


async def test_a_conversation_goes_back_to_its_branch_if_that_is_free(chat, fake):
    repository(chat.workspace)
    await chat.send("/branch fix")
    on_branch = (await chat.send("APPLES")).workspace
    await say(chat, "/new", "/branch -", "PEARS")
    for words, folder in (("APPLES", on_branch), ("PEARS", str(chat.workspace))):
        await offered(chat)
        await press(chat, chat.owner, words)
        assert (await chat.send("Well?")).workspace == folder
    await chat.user("Bob").send("/branch fix")
    await offered(chat)
    assert "in use by another conversation" in await press(chat, chat.owner, "APPLES")
    assert (await chat.send("Well?")).workspace == str(chat.workspace)


async def test_an_earlier_conversation_is_backed_up_and_is_pruned_with_its_turns(chat, fake):
    await say(chat, "APPLES", "/new")
    await chat.settle()
    assert backup.threads(chat.home.database) == [chat.model.last.thread]
    pruning.prune(chat.home, 1)
    assert len(await offered(chat)) == 1
    await chat.stop()
    pruning.prune(chat.home, time.time() + 3600)
    assert backup.threads(chat.home.database) == []


@pytest.mark.slow
async def test_only_an_owner_can_resume_a_cli_thread_and_it_is_copied(chat):
    repository(chat.workspace)
    chat.model.will(shell("echo $((6 * 707))"), prose("Worked out."), prose("Forked."))
    await codex_exec(chat, "APPLES")
    await codex_exec(chat, "fork", chat.model.last.thread, "PEARS")
    fork = chat.model.last.thread
    [file] = chat.codex_home.rglob(f"rollout-*{fork}.jsonl")
    before = file.read_bytes()
    chat.model.will(prose("Elsewhere."), final("Hello, Bob."))
    await codex_exec(chat, "--cd", str(repository(chat.folder / "other")), "PLUMS")
    bob = chat.user("Bob")
    await bob.send("BOB'S OWN")
    assert await offered(bob) == []
    assert "owner" in await say(bob, f"/resume cli {fork}") and "owner" in await say(
        bob, "/handoff"
    )
    assert "no such conversation" in await say(chat, f"/resume cli {chat.model.last.thread}")

    labels = await offered(chat)
    assert len(labels) == 2 and all(" · CLI · " in label for label in labels)
    assert "This is a copy" in await say(chat, f"/resume cli {fork}")
    await chat.restart(crash=True)
    chat.model.will(final("Here."))
    await chat.send("Well?")
    assert remembered(chat, "APPLES", "4242", "PEARS", "PLUMS") == ["APPLES", "4242", "PEARS"]
    assert "now goes on in a chat" in chat.model.last.news
    assert file.read_bytes() == before


@pytest.mark.slow
@pytest.mark.parametrize("tools", ["namespaced", "plain"])
async def test_the_copy_for_the_cli_reads_as_a_conversation_and_can_come_back(chat, tools):
    chat.configure(codex={"tools": tools})
    repository(chat.workspace)
    assert await say(chat, "/handoff") == "There is nothing to hand off yet."
    chat.model.will(
        together(Step("think", (REASONING,)), progress("On it.")),
        shell("echo $((6 * 707))"),
        final("It is done."),
    )
    await chat.send("Work it out")
    ours, handoff = chat.model.last.thread, await say(chat, "/handoff")
    chat.model.will(prose("At the desk."))
    ((copy,),) = chat.messages[-1].keyboard
    assert copy["copy_text"]["text"] in handoff.splitlines()
    assert await take_over(chat, handoff, "Go on") == "At the desk."
    copy = chat.model.last
    assert "4242" in copy.text and not {"message", "chat.message"} & copy.tools.keys()
    assert [item["name"] for item in copy.items if "name" in item] == ["exec_command"]

    server = await chat.codex_supervisor.connected()
    read = await server.rpc.call("thread/read", {"threadId": copy.thread, "includeTurns": True})
    shown = [item for turn in read["thread"]["turns"] for item in turn["items"]]
    assert [message.get("text") or message["content"][0]["text"] for message in shown] == [
        *("Work it out", "On it.", "It is done."),
        *("Go on", "At the desk."),
    ]
    listed = (await server.rpc.call("thread/list", {}))["data"]
    titles = {ours: "Work it out", copy.thread: "From the chat: Work it out"}
    assert {thread["id"]: thread["name"] for thread in listed} == titles

    chat.model.will(final("Still here."), final("Back again."))
    await chat.send("Well?")
    assert chat.model.last.thread == ours and b"At the desk." not in chat.model.last.raw
    await offered(chat)
    await press(chat, chat.owner, "From the chat")
    await chat.send("And now?")
    assert b"At the desk." in chat.model.last.raw and "4242" in chat.model.last.text


async def test_a_handoff_of_a_thread_that_is_gone_says_so(chat):
    chat.model.will(final("Done."))
    await chat.send("Hello")
    await chat.stop()
    shutil.rmtree(chat.codex_home / "sessions")
    await chat.start()
    assert "Codex has no history of that conversation" in await say(chat, "/handoff")
