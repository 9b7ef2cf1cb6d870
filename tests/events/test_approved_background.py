"""A command that was approved and then left running is tracked like any background command."""

import pytest

from lastword.runtime.store.reports.audit import audit
from lastword.testing import code, final, shell

WAIT = "until [ -e go ]; do sleep 0.02; done"


@pytest.fixture(params=["direct", "code mode", "claude"])
def approved(request, chat):
    """Return a builder of model steps that run a command with access outside the workspace."""
    (outside := chat.folder / "outside").mkdir()
    access = {"file_system": {"write": [str(outside)]}}
    if request.param == "claude":
        request.getfixturevalue("claude")
    elif request.param == "code mode":
        chat.configure_codex(model=None)

    def step(command, wait_ms=250):
        direct = shell(command, ask="Build", additional_permissions=access, yield_time_ms=wait_ms)
        if request.param != "code mode":
            return direct
        return code(f"text(await tools.exec_command({direct.parts[0]['arguments']}))")

    return step


async def start(chat, step):
    chat.model.will(step, final("Started."))
    asked = chat.post("Build")
    await chat.press("Allow")
    return await chat.turn_of(asked)


def background(chat):
    return audit(chat.home.database, chat.clock.now()).background


async def test_an_approved_background_command_is_reported_when_it_ends(chat, approved):
    turn = await start(chat, approved(f"{WAIT}; echo built-$((6*7)) | tee ../outside/log"))
    await chat.flush()
    assert [row.turn_id for row in chat.rows("SELECT turn_id FROM background_commands")] == [
        turn.id
    ]
    chat.model.will(final("Built."))
    (chat.workspace / "go").touch()
    await chat.receives("Built.")
    assert "built-42" in chat.model.last.news and (chat.folder / "outside/log").exists()
    await chat.settle()
    assert background(chat) == {"finished": 1}


@pytest.mark.parametrize("how", ["/stop", "button"])
async def test_an_approved_background_command_is_listed_and_can_be_stopped(
    chat, approved, running, how
):
    await start(chat, approved("sleep 3017"))
    await chat.until(lambda: running("3017"), "the command to start")
    await chat.send("/jobs")
    assert "sleep 3017" in chat.texts[-1]
    await (chat.press("Cancel command 1") if how == "button" else chat.send(how))
    await chat.until(lambda: not running("3017"), "the command to end")
    await chat.settle()
    assert background(chat) == {"closed": 1}


async def test_an_approved_background_command_is_still_tracked_after_new(chat, approved, running):
    await start(chat, approved("sleep 3017"))
    await chat.until(lambda: running("3017"), "the command to start")
    await chat.send("/new")
    assert "(sleep 3017) is still running; /jobs can end it" in chat.texts[-1]
    await chat.send("/jobs")
    assert "sleep 3017" in chat.texts[-1]
    await chat.send("/stop")
    await chat.until(lambda: not running("3017"), "the command to end")
    await chat.send("/new")
    assert "still running" not in chat.texts[-1]


async def test_a_change_of_project_says_how_many_commands_still_run(chat, each_agent):
    (other := chat.folder / "other").mkdir()
    chat.configure(projects={"other": other})
    servers = [shell(f"sleep {seconds}", yield_time_ms=250) for seconds in (3018, 3019)]
    chat.model.will(*servers, final("Started."))
    await chat.send("Start both servers")
    await chat.send("/project other")
    await chat.receives("2 background commands are still running")


async def test_stop_ends_an_approved_command_that_the_model_is_waiting_for(chat, approved, running):
    chat.model.will(approved("sleep 3017", wait_ms=30_000))
    chat.post("Build")
    await chat.press("Allow")
    await chat.until(lambda: running("3017"), "the command to start")
    await chat.send("/stop")
    await chat.until(lambda: not running("3017"), "the command to end")
