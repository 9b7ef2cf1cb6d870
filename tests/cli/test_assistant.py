"""The commands in the assistant profile, on a machine with no workspace and no sandbox."""

import tomllib

import pytest

from lastword.testing import final
from tests.cli.helpers import doctor

pytestmark = pytest.mark.slow


async def test_init_doctor_and_run_need_no_workspace_or_sandbox(stage):
    stage.break_sandbox()
    init = [
        *("init", "--token", stage.telegram.token, "--api-url", stage.telegram.url),
        *("--owner", "1001", "--profile", "assistant", "--force"),
    ]
    (await stage.lastword(*init, "--workspace", ".")).refuses("Leave out --workspace")
    result = await stage.lastword(*init)
    assert result.code == 0 and "lastword run --app" in result.text
    assert tomllib.loads(stage.home.config.read_text())["agent"] == {"profile": "assistant"}
    code, checks = await doctor(stage)
    assert (code, checks["sandbox"][0], checks["workspace"][0]) == (0, "ok", "ok")
    stage.model.will(final("Hello."))
    await stage.spawn("run")
    ann = stage.telegram.person(1001, "Ann")
    ann.post("Hello")
    await stage.until(lambda: ann.texts == ["Hello."])
    _, checks = await doctor(stage)
    assert checks["running"] == ("ok", "The running bot has these settings.")


async def test_claude_code_chats_in_the_terminal_with_no_sandbox(claude_installed, stage):
    stage.use_claude()
    stage.break_sandbox()
    stage.configure(agent={"profile": "assistant", "workspace": None})
    (await stage.lastword("chat", "--workspace", ".")).refuses("Leave out --workspace")
    stage.model.will(final("Hello."), final("Hello."))
    result = await stage.lastword("chat", input="Hello\n")
    assert result.code == 0 and "Hello." in result.text
    assert str(stage.folder) not in stage.model.last.raw.decode()
    assert (await stage.lastword("doctor", "--model")).code == 0


async def test_doctor_and_run_say_how_to_leave_out_codexs_global_instructions(stage):
    stage.configure(agent={"profile": "assistant", "workspace": None})
    (stage.codex_home / "AGENTS.md").write_text("Call me Ann.")
    fix = "Set CODEX_HOME to a folder of the bot's own"
    code, checks = await doctor(stage)
    assert code and fix in checks["codex"][1]
    (await stage.lastword("run")).refuses(fix)
