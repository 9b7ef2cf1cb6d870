"""/undo, /redo and /diff last in the chat, and the checkpoint's place in a turn."""

import asyncio
import time

import pytest

from lastword import Bot
from lastword.agents import Said, SimpleAgent
from lastword.runtime.utils import limits
from lastword.runtime.workspace.checkpoints import Checkpoints
from lastword.testing import Gate, call, code, final, progress, prose, provider_error, shell, tool
from lastword.testing.steps import Step
from tests.e2e.repos import commit, repository, run
from tests.polling import eventually

WRITE = "echo turn > a.txt"
PATCH = "*** Begin Patch\n*** Update File: a.txt\n@@\n-mine\n+turn\n*** End Patch"
CODEX_WRITES = {  # the model that has the tool, and its call
    "command": ("mock-model", shell(WRITE)),
    "patch": (
        "gpt-5.5",
        Step("patch", ({"type": "custom_tool_call", "name": "apply_patch", "input": PATCH},)),
    ),
    "script": (None, code(f"await tools.exec_command({{cmd: '{WRITE}'}})")),
    "sub-agent": ("mock-model", call("multi_agent_v1", "spawn_agent", {"message": "Help out"})),
}


@pytest.fixture
def notes(chat):
    """Return a file that the fake agent writes with the bot's tool `write`."""
    bot, file = Bot(), chat.workspace / "notes.txt"
    file.write_text("mine\n")

    @bot.tool
    async def write(text: str) -> str:
        """Replace the notes."""
        file.write_text(text)
        return "Written."

    chat.use(bot)
    return file


@pytest.fixture
def checkpoint(monkeypatch):
    """Return an event that every checkpoint waits for."""
    may_finish, call = asyncio.Event(), Checkpoints._call

    async def slow_call(*arguments):
        await may_finish.wait()
        return await call(*arguments)

    monkeypatch.setattr(Checkpoints, "_call", slow_call)
    return may_finish


@pytest.mark.slow
async def test_a_real_agents_turn_is_shown_undone_and_redone(chat, each_agent):
    site = commit(repository(chat.workspace), {"a.txt": "one\n", "b.txt": "one\n"})
    (site / "a.txt").write_text("not committed\n")
    await run(chat, "echo turn > a.txt; echo turn > b.txt", "echo turn > new.txt")
    (site / "b.txt").write_text("by hand\n")

    await chat.send("/diff last")
    assert "-not committed\n+turn" in chat.texts[-1] and "by hand" not in chat.texts[-1]
    await chat.send("/undo")
    assert chat.texts[-1].startswith("Undid the turn “Go”, in 2 files.")
    assert "b.txt (changed since)" in chat.texts[-1]
    texts = {file.name: file.read_text() for file in site.glob("*.txt")}
    assert texts == {"a.txt": "not committed\n", "b.txt": "by hand\n"}

    assert "notes" not in await run(chat, f"ls -R {chat.home.checkpoints} && echo notes")
    assert "changes to these files: a.txt, new.txt." in str(chat.model.last.body)
    await chat.send("/redo")
    assert (site / "a.txt").read_text() == (site / "new.txt").read_text() == "turn\n"


async def answer_and_then_write(chat, checkpoint, step, is_held_back):
    (file := chat.workspace / "a.txt").write_text("mine\n")
    chat.model.will(final("Hello."), step, gate := Gate(), final("Done."))
    await chat.send("Hi")
    asked = chat.post("Write")
    await eventually(lambda: is_held_back() or file.read_text() != "mine\n")
    assert file.read_text() == "mine\n"

    checkpoint.set()
    await eventually(lambda: file.read_text() == "turn\n")
    gate.open()
    await chat.turn_of(asked)
    await chat.send("/undo")
    assert chat.texts[-1].startswith("Undid") and file.read_text() == "mine\n"


@pytest.mark.slow
@pytest.mark.parametrize("how", CODEX_WRITES)
async def test_codex_answers_before_the_checkpoint_but_writes_after_it(
    chat, checkpoint, running, how
):
    model, step = CODEX_WRITES[how]
    chat.configure_codex(model=model)
    if how == "sub-agent":
        chat.model.will(shell(WRITE), prose("Helped."), when=lambda it: "Help out" in it.texts)
    await answer_and_then_write(chat, checkpoint, step, lambda: running("0.02"))  # the hook's sleep


@pytest.mark.slow
async def test_claude_answers_before_the_checkpoint_but_writes_after_it(claude, checkpoint):
    def is_held_back():
        runs = claude._claude.runs.values() if claude.model.requests else ()
        return any(run.line._pending for run in runs)

    await answer_and_then_write(claude, checkpoint, shell(WRITE), is_held_back)


@pytest.mark.slow
async def test_a_command_that_is_stopped_while_it_waits_for_a_scan_never_runs(
    chat, checkpoint, running
):
    chat.model.will(shell(WRITE))
    asked = chat.post("Write")
    await eventually(lambda: running("0.02"))  # the hook's sleep
    chat.post("/stop")
    await chat.turn_of(asked)
    checkpoint.set()

    await run(chat, "touch next.txt")
    assert [file.name for file in chat.workspace.glob("*.txt")] == ["next.txt"]


async def edit_by_hand_and_then_write(chat, first, *writes, name="a.txt"):
    """Edit two files while the model thinks, have `writes` overwrite one of them, and undo."""

    def is_recorded():
        """Return whether the checkpoint has all of the turn so far, since a clock tick ago."""
        return any(
            (not first or "first.txt" in run.read_text())
            and time.time() > run.stat().st_mtime + 0.05
            for run in chat.home.checkpoints.glob("*/running/" + "?" * 16)
        )

    file, own = chat.workspace / name, chat.workspace / "own.txt"
    file.write_text("old\n")
    chat.model.will(final("Hello."), *first, thinking := Gate(), *writes, final("Done."))
    await chat.send("Hi")
    await chat.settle()
    asked = chat.post("Write")
    await thinking.reached()
    await eventually(is_recorded)
    file.write_text("mine\n")
    own.write_text("mine\n")
    thinking.open()
    await chat.turn_of(asked)
    assert file.read_text() == "turn\n"

    await chat.send("/undo")
    assert file.read_text() == own.read_text() == "mine\n"


@pytest.mark.slow
@pytest.mark.parametrize("first", [[], [shell("touch first.txt")]], ids=["first", "later"])
async def test_an_edit_made_while_the_model_thinks_is_the_persons(chat, each_agent, first):
    await edit_by_hand_and_then_write(chat, first, shell(WRITE))


@pytest.mark.slow
@pytest.mark.parametrize("how", ["patch", "script"])
async def test_an_edit_survives_each_way_in_which_codex_writes(chat, how):
    model, step = CODEX_WRITES[how]
    chat.configure_codex(model=model)
    await edit_by_hand_and_then_write(chat, [], step)


@pytest.mark.slow
async def test_claude_does_not_own_an_edit_that_it_only_read(claude):
    read = tool("Read", file_path=str(claude.workspace / "a.txt"))
    await edit_by_hand_and_then_write(claude, [], read, shell(WRITE))


async def test_an_edit_made_before_a_bots_tool_writes_is_the_persons(chat, notes):
    chat.use_fake_agent()
    await edit_by_hand_and_then_write(chat, [], tool("write", text="turn\n"), name=notes.name)


@pytest.mark.slow
async def test_an_edit_made_while_an_approval_waits_is_the_persons(chat, each_agent):
    file, own = chat.workspace / "a.txt", chat.workspace / "own.txt"
    outside = chat.workspace.parent / "outside"
    chat.model.will(shell(f"{WRITE}; touch {outside}", ask="Need it"), final("Done."))
    asked = chat.post("Write")
    await chat.until(lambda: chat.owner.with_button("Allow"))
    file.write_text("mine\n")
    own.write_text("mine\n")
    await chat.press("Allow")
    await chat.turn_of(asked)
    assert file.read_text() == "turn\n"

    await chat.send("/undo")
    assert file.read_text() == own.read_text() == "mine\n"


async def test_a_bots_tool_waits_for_the_checkpoint(chat, notes, checkpoint):
    chat.use_fake_agent()
    chat.model.will(progress("Writing."), tool("write", text="turn"), final("Done."))
    asked = chat.post("Write")
    await chat.until(lambda: len(chat.model.requests) == 2)
    await chat.send("/undo")
    assert chat.texts[-1].startswith("A turn is still running.")
    assert notes.read_text() == "mine\n"

    checkpoint.set()
    await chat.turn_of(asked)
    await chat.send("/undo")
    assert chat.texts[-1].startswith("Undid") and notes.read_text() == "mine\n"


async def test_a_custom_agent_starts_only_after_the_checkpoint(chat, checkpoint):
    class Writer(SimpleAgent):
        name = "writer"

        async def work(self, start, line):
            file.write_text("turn")
            line.tell(Said("Done.", closing=True))

    (file := chat.workspace / "a.txt").write_text("mine")
    (bot := Bot()).add_agent(Writer())
    chat.use(bot)
    chat.configure(agent={"name": "writer", "delivery": "automatic"})
    asked = chat.post("Write")
    await chat.send("/status")
    checkpoint.set()
    await chat.turn_of(asked)
    assert file.read_text() == "turn"

    await chat.send("/undo")
    assert file.read_text() == "mine"


async def test_a_turn_that_a_kill_cut_in_two_is_undone_as_one(chat, notes):
    chat.use_fake_agent()
    chat.model.will(tool("write", text="first"), gate := Gate(), final("Lost."))
    asked = chat.post("Write")
    await gate.reached()
    await chat.crash()
    chat.model.will(tool("write", text="second"), final("Done."))
    await chat.start()
    await chat.turn_of(asked)
    await chat.restart(crash=True)

    await chat.send("/undo")
    assert notes.read_text() == "mine\n"
    await chat.send("/undo")
    assert chat.texts[-1].startswith("There is nothing to undo.")


async def test_the_model_hears_of_a_stop_and_of_the_undo_after_it(chat, notes):
    chat.use_fake_agent()
    chat.model.will(tool("write", text="turn"), gate := Gate(), final("Never."))
    chat.post("Write")
    await gate.reached()
    chat.post("/stop")
    await chat.send("/undo")
    assert notes.read_text() == "mine\n"

    await run(chat)
    told = str(chat.model.last.body)
    assert "stopped your last turn" in told and "these files: notes.txt." in told


async def test_without_a_checkpoint_the_work_goes_on_and_the_chat_is_told_once(
    chat, notes, monkeypatch
):
    monkeypatch.setattr(limits, "CHECKPOINT_FILES", 0)
    chat.use_fake_agent()
    await run(chat)
    assert chat.texts == ["Done."]
    for text in ("one", "two"):
        await run(chat, tool("write", text=text))

    assert sum(text.startswith("I could not save a checkpoint") for text in chat.texts) == 1
    await chat.send("/undo")
    assert "It has no complete checkpoint. The workspace holds over" in chat.texts[-1]
    assert notes.read_text() == "two"


async def test_the_chat_is_warned_again_in_another_workspace(chat, notes, monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "CHECKPOINT_BYTES", -1)
    (other := tmp_path / "other").mkdir()
    chat.configure(projects={"other": str(other)})
    chat.use_fake_agent()
    await run(chat, tool("write", text="one"))
    await chat.send("/project other")
    await run(chat, tool("write", text="two"))

    assert sum(text.startswith("I could not save a checkpoint") for text in chat.texts) == 2


async def test_forget_deletes_the_checkpoints(chat, notes):
    chat.use_fake_agent()
    await run(chat, tool("write", text="turn"))
    await chat.settle()
    assert [*chat.home.checkpoints.glob("*/histories/*")]

    chat.post("/forget yes")
    await chat.receives("I have deleted")

    assert not [path for path in chat.home.checkpoints.rglob("*") if path.is_file()]


async def half_done_at_a_limit(chat):
    chat.use_fake_agent()
    limit = provider_error("usage_limit_reached", resets_at=chat.clock.now() + 3600)
    chat.model.will(tool("write", text="half"), limit)
    await chat.send("Write")
    await chat.press(next(iter(chat.messages[-1].buttons)))
    await chat.receives("I will continue")


async def test_work_that_was_undone_is_not_continued(chat, notes):
    await half_done_at_a_limit(chat)
    await chat.send("/undo")
    assert chat.texts[-2] == "Cancelled job 1: Continue: Write"
    chat.clock.advance(3700)
    assert len(await chat.settle()) == 1 and notes.read_text() == "mine\n"


async def test_the_second_part_of_continued_work_mentions_the_first(chat, notes):
    await half_done_at_a_limit(chat)
    chat.model.will(tool("write", text="whole"), final("Done."))
    chat.clock.advance(3700)
    await chat.settle()
    for command in ("/diff last", "/undo"):
        await chat.send(command)
        assert "An earlier turn with the same request" in chat.texts[-1]
    await chat.send("/undo")
    assert "An earlier turn" not in chat.texts[-1] and notes.read_text() == "mine\n"


@pytest.mark.slow
async def test_the_sandboxs_placeholders_are_no_changes(claude):
    await run(claude, "echo turn > a.txt")
    await claude.send("/undo")
    assert claude.texts[-1].endswith("in 1 file. /redo reverses this.\n\na.txt")
