"""Forgetting a person on the real agents leaves no byte of the conversation in any home."""

import re
import shutil
from subprocess import PIPE, STDOUT

import pytest

from lastword import Bot, File
from lastword.runtime.agents.codex.threads import ThreadLoader
from lastword.testing import (
    Gate,
    call,
    final,
    hang,
    picture,
    progress,
    prose,
    provider_error,
    schedule,
    shell,
    tool,
)
from tests.public.traces import MARKER, OTHERS, assert_forgotten, files_with, forget

pytestmark = pytest.mark.slow

DONE = "I have deleted our conversation. What"


async def test_no_byte_is_left_and_others_keep_their_threads(chat, each_agent):
    bob = chat.user("Bob")
    chat.model.will(final(f"Noted, {OTHERS}."))
    await chat.send(f"Remember {OTHERS}")
    chat.model.will(schedule(f"Say {MARKER}", in_s=9000), shell(f"echo {MARKER}"), final(MARKER))
    await bob.send(f"Read {MARKER}", file=(f"{MARKER}.txt", MARKER.encode()))
    await bob.send("/new")
    chat.model.will(final(f"Again {MARKER}"))
    await bob.send(f"In a second thread, {MARKER}")
    assert len(files_with(MARKER, chat.folder)) > 3

    assert (await forget(chat, bob)).startswith(DONE)

    assert_forgotten(chat)
    chat.model.will(final("Who are you?"), final("Yes."))
    await bob.send("Hello")
    assert MARKER not in str(chat.model.last.body)
    await chat.restart()
    await chat.send("Do you remember?")
    assert f"Remember {OTHERS}" in str(chat.model.last.body)
    assert chat.rows("SELECT count(*) AS n FROM earlier_conversations")[0].n == 0


async def test_a_visitors_photos_tool_files_and_errors_leave_nothing(chat, each_agent):
    def send_the_invoice(request):
        return final("Here", files=re.findall(rf"[\w./-]+{MARKER}\.csv", request.text)[-1:])

    chat.use(bot := Bot())
    chat.configure(agent={"profile": "assistant"}, access={"open": True})

    @bot.tool(role="guest")
    async def invoice(order: str):
        """Return an order's invoice."""
        return File(f"{order}.csv", f"{order},12.50")

    eve = chat.stranger(MARKER)
    chat.model.will(tool("invoice", **{MARKER: 1}), tool("invoice", order=MARKER), send_the_invoice)
    await eve.send(MARKER, photo=picture())
    assert eve.messages[-1].file.data == f"{MARKER},12.50".encode()
    chat.model.will(provider_error(400, f"Refused: {MARKER}"))
    await eve.send(voice=MARKER)

    assert (await forget(chat, eve)).startswith(DONE)

    assert_forgotten(chat)
    assert not [*chat.home.files.rglob("*.jpg")]
    await chat.stop()
    assert_forgotten(chat)


async def test_threads_that_the_database_no_longer_names_are_deleted(claude_installed, chat):
    chat.use_claude(default=False)
    chat.model.will(*[final(MARKER)] * 3)
    await chat.send(f"First {MARKER}")
    await chat.stop()
    chat.configure(agent={"instructions": "Be brief."})  # Codex moves to a new thread.
    await chat.start()
    await chat.send(f"Second {MARKER}")
    await chat.send("/agent claude")
    await chat.send(f"Third {MARKER}")
    assert len(files_with(MARKER, chat.codex_home / "sessions")) == 2

    await forget(chat, chat.owner)

    assert_forgotten(chat)


async def test_a_turn_under_way_is_ended_and_leaves_nothing(chat, each_agent):
    chat.model.will(progress(f"Looking up {MARKER}"), hang())
    chat.post(f"Find {MARKER}")
    await chat.until(lambda: len(chat.model.requests) == 2)

    assert (await forget(chat, chat.owner)).startswith(DONE)

    assert_forgotten(chat)
    await chat.stop()  # An agent may write more as it exits.
    assert_forgotten(chat)


async def test_a_thread_whose_agent_died_before_its_first_turn_leaves_no_title(chat, monkeypatch):
    opened, open_thread = Gate(), ThreadLoader.open

    async def open_and_wait(loader, setup, *arguments):
        thread = await open_thread(loader, setup, *arguments)
        loader.set_title(thread, setup.title)  # as for a thread that takes over a history
        await opened.pass_through()
        return thread

    monkeypatch.setattr(ThreadLoader, "open", open_and_wait)
    chat.post(MARKER)
    await opened.reached()
    await chat.until(lambda: files_with(MARKER, chat.codex_home))
    await chat.crash()

    process = await chat.spawn("forget", chat.owner.address, "--yes", stdout=PIPE)
    await process.communicate()

    assert process.returncode == 0
    assert_forgotten(chat)


async def test_a_reviewers_thread_is_deleted_too(chat):
    chat.model.will(prose(f"No fault in {MARKER}."))
    await chat.send(f"/review {MARKER}")
    assert len(files_with(MARKER, chat.codex_home / "sessions")) == 2

    await forget(chat, chat.owner)

    assert_forgotten(chat)


async def test_a_sub_agent_at_work_is_ended_and_its_thread_deleted(chat):
    chat.model.will(hang(), when=lambda request: "Hello" not in request.text)
    chat.model.will(call("multi_agent_v1", "spawn_agent", {"message": MARKER}), final("Begun."))
    await chat.send("Hello")
    await chat.until(lambda: len(files_with(MARKER, chat.codex_home / "sessions")) == 2)
    await chat.until(lambda: chat.model.count == 3)

    await forget(chat, chat.owner)

    assert_forgotten(chat)


async def test_threads_that_a_full_backup_brings_back_are_deleted_again(chat, tmp_path_factory):
    chat.model.will(final(MARKER))
    await chat.send(MARKER)
    await chat.settle()
    process = await chat.spawn("backup", "--full", stdout=PIPE)
    await process.communicate()
    [made] = chat.home.backups.iterdir()
    backup = shutil.move(made, tmp_path_factory.mktemp("away"))
    await forget(chat, chat.owner)
    await chat.stop()

    process = await chat.spawn("restore", backup, stdout=PIPE)
    assert b"1 request to forget a person" in (await process.communicate())[0]
    assert files_with(MARKER, chat.codex_home)
    await chat.settle()

    assert_forgotten(chat)


async def test_an_agent_that_never_had_the_conversation_is_not_started(claude):
    (claude.codex_home / "config.toml").write_text("not TOML")
    claude.model.will(final(MARKER))
    await claude.send(MARKER)
    assert (await forget(claude, claude.owner)).startswith(DONE)


async def test_a_conversation_goes_on_if_a_late_attempt_deletes_its_new_thread(chat, each_agent):
    chat.model.will(final("Noted."), final("Yes."))
    await chat.send(OTHERS)
    agent = chat.app.engine.agents[each_agent].agent
    await agent.delete_conversations({chat.owner.address: []})

    assert (await chat.send("Do you remember?")).outcome == "answered"
    assert OTHERS in str(chat.model.last.body)


@pytest.mark.parametrize("bot_runs", [True, False])
async def test_the_command_line_does_the_same(chat, each_agent, bot_runs):
    bob = chat.user("Bob")
    chat.model.will(final(OTHERS), final(MARKER))
    await chat.send(OTHERS)
    await bob.send(MARKER, file=(f"{MARKER}.txt", MARKER.encode()))
    if not bot_runs:
        await chat.crash()

    process = await chat.spawn("forget", "telegram:1002", "--yes", stdout=PIPE, stderr=STDOUT)
    output, _ = await process.communicate()

    assert output.decode() == "Deleted the private conversation of telegram:1002.\n"
    assert process.returncode == 0
    assert_forgotten(chat)
    assert chat.rows("SELECT text FROM inbox WHERE person = 'telegram:1001'")[0].text == OTHERS
