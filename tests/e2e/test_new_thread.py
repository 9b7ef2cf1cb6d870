"""Checks that input sent before /new or /project is handled where it was sent."""

import pytest

from lastword.testing import Gate, final, hang, shell


@pytest.fixture
def site(chat):
    (folder := chat.folder / "site").mkdir()
    chat.configure(projects={"site": folder})
    return folder


def marks(chat):
    return sorted(f"{path.parent.name}/{path.name}" for path in chat.folder.glob("*/*.mark"))


@pytest.mark.parametrize("crash", [False, True])
@pytest.mark.slow
async def test_a_recovered_turn_keeps_its_workspace_and_history(chat, site, crash):
    chat.model.will(final("Noted."), hang())
    await chat.send("EARLIER")
    first = chat.post("OLD TASK")
    await chat.until(lambda: chat.model.count == 2)
    await chat.send("/project site")
    chat.model.will(shell("touch old.mark"), final("Done."))
    await chat.restart(crash=crash)
    await chat.turn_of(first)
    assert "EARLIER" in chat.model.last.text

    chat.model.will(shell("touch new.mark"), final("Done too."))
    await chat.send("Next")
    assert "OLD TASK" not in chat.model.last.text
    assert marks(chat) == ["site/new.mark", f"{chat.workspace.name}/old.mark"]


@pytest.mark.slow
async def test_waiting_messages_each_go_where_they_were_sent(chat, site):
    chat.configure(agent={"while_busy": "queue"})
    chat.model.will(gate := Gate(), final("One."))
    for name in ("before", "between", "after"):
        chat.model.will(shell(f"touch {name}.mark"), final(name))
    chat.post("First")
    await gate.reached()
    for text in ("Before", "/project site", "Between", "/project default", "After"):
        chat.post(text)
    assert str(chat.workspace) in (await chat.receives(f"Now working in {chat.workspace}")).text
    gate.open()
    assert len(await chat.settle()) == 4
    home = chat.workspace.name
    assert marks(chat) == ["site/between.mark", f"{home}/after.mark", f"{home}/before.mark"]


async def test_a_grant_given_after_new_belongs_to_the_old_conversation(chat):
    step = shell(f"echo x >> {chat.folder}/log", ask="To leave a mark")
    chat.model.will(step, final("One."), step, final("Two."))
    first = chat.post("Go")
    await chat.receives("Run this command?")
    await chat.send("/new")
    await chat.press("Allow for this conversation")
    await chat.turn_of(first)
    second = chat.post("Again")
    await chat.press("Deny")
    await chat.turn_of(second)
    assert (chat.folder / "log").read_text() == "x\n"


async def test_no_work_is_done_for_a_project_that_was_removed_from_the_settings(chat, site):
    await chat.send("/project site")
    assert [row.switches for row in chat.rows("SELECT switches FROM conversations")] == [[]]
    await chat.stop()
    chat.configure(projects=None)
    await chat.start()
    turn = await chat.send("Delete the build folder")
    assert (turn.outcome, chat.model.count) == ("failed", 0)
    assert "no longer in config.toml" in chat.texts[-1]
    await chat.send("/project default")
    chat.model.will(final("Here."))
    assert (await chat.send("Hello")).outcome == "answered"
