"""`lastword service`, with a real systemd."""

import subprocess

import pytest

from lastword.runtime.utils.errors import LastwordError
from lastword.runtime.utils.home import Home
from lastword.service import unit
from lastword.testing import final
from tests.cli.systemd import require_systemd, user_manager

KEY = 'made-up "key" with $HOME, `id`, 100% and a \\ backslash'
APP = """
import os, pathlib
from lastword import Bot

pathlib.Path("seen").write_text(os.environ["SHOP_KEY"] + "\\n" + os.environ["PATH"])
bot = Bot()
"""


@pytest.fixture
async def inside(stage):
    async with user_manager(stage) as prefix:
        yield prefix


def units(stage):
    return list((stage.folder / "home/.config/systemd/user").glob("*.service"))


@pytest.mark.slow
async def test_the_service_runs_the_bot_as_the_shell_would(stage, inside):
    async def service(*arguments):
        return await stage.lastword("service", *arguments, inside=inside)

    (stage.folder / "shop.py").write_text(APP)
    stage.env |= {"SHOP_KEY": KEY, "LASTWORD_AGENT__PASS_ENV": '["SHOP_KEY"]'}
    stage.env |= {"OTHER_TOKEN": "made-up", "TELEGRAM_BOT_TOKEN": stage.telegram.token}
    stage.env["PATH"] += """:/opt/Ann's "100%" $tools"""
    (await service("status")).refuses("has no service")

    installed = await service("install", "--app", "shop:bot")
    assert installed.code == 0, installed.text
    assert "will not have OTHER_TOKEN" in installed.text and "enable-linger" in installed.text
    [file] = units(stage)
    assert "made-up" not in file.read_text() and stage.telegram.token not in file.read_text()
    assert stage.home.service_variables.stat().st_mode & 0o777 == 0o600
    key, path = (stage.folder / "seen").read_text().splitlines()
    assert key == KEY and set(path.split(":")) == set(stage.env["PATH"].split(":"))
    (await service("install")).refuses("runs `--app shop:bot`")
    assert "shop:bot" in file.read_text()

    stage.model.will(final("Hello from the service."))
    ann = stage.telegram.person()
    ann.post("Hello")
    await stage.until(lambda: ann.texts == ["Hello from the service."])
    status = await service("status")
    assert status.code == 0 and "active (running)" in status.text
    assert "Turn answered" in (await service("logs")).text

    assert (await service("uninstall")).code == 0
    assert not units(stage) and not stage.home.has_bot() and stage.home.database.exists()


@pytest.mark.slow
async def test_a_bot_that_cannot_start_is_not_called_running(stage, inside):
    stage.env["TELEGRAM_BOT_TOKEN"] = stage.telegram.token + "x"
    result = await stage.lastword("service", "install", inside=inside)
    assert result.code and "rejected" in result.text and "is running" not in result.text


@pytest.mark.slow
async def test_a_unit_that_the_user_wrote_is_left_alone(stage, inside):
    file = stage.folder / "home/.config/systemd/user" / unit.unit_name(stage.home)
    file.parent.mkdir(parents=True)
    file.write_text("[Service]\nExecStart=true\n")
    for command in ("install", "uninstall"):
        (await stage.lastword("service", command, inside=inside)).refuses("did not write")
    assert file.read_text() == "[Service]\nExecStart=true\n"


@pytest.mark.slow
async def test_init_offers_the_service(stage, inside):
    stage.remove_config()
    flags = ("--token", stage.telegram.token, "--owner", "1001", "--workspace", stage.workspace)
    screen = await stage.terminal("init", *map(str, flags), inside=inside)
    await screen.answer("as a service", "y")
    await screen.shows("Ready. Now write to")
    assert await screen.exit_code() == 0 and stage.home.has_bot()


async def test_without_a_user_manager_nothing_is_written(stage):
    require_systemd()
    stage.env["XDG_RUNTIME_DIR"] = str(stage.folder)
    (await stage.lastword("service", "install")).refuses("cannot be reached", "--print")
    assert not units(stage) and not stage.home.service_variables.exists()


def test_systemd_accepts_the_unit(tmp_path, monkeypatch):
    require_systemd()
    (folder := tmp_path / "my bot é 100%").mkdir()
    monkeypatch.chdir(folder)
    file = tmp_path / unit.unit_name(Home(folder))
    file.write_text(unit.unit_text(Home(folder), "shop:bot", {"PATH": "/a b/%n:.::/bin"}), "utf-8")
    env = {"XDG_RUNTIME_DIR": str(tmp_path), "HOME": str(tmp_path), "PATH": "/usr/bin"}
    command = ["systemd-analyze", "--user", "verify", file]
    checked = subprocess.run(command, env=env, capture_output=True, text=True)
    assert (checked.returncode, checked.stderr) == (0, "")
    assert 'Environment="PATH=/a b/%%n:/bin"' in file.read_text("utf-8")


def test_text_cannot_add_a_line_to_the_unit(tmp_path):
    with pytest.raises(LastwordError, match="cannot name"):
        unit.unit_text(Home(tmp_path / "a\nExecStartPre=id"), None, {})
    with pytest.raises(LastwordError, match="PATH"):
        unit.unit_text(Home(tmp_path), None, {"PATH": "/bin\nExecStartPre=id"})


def test_a_later_install_keeps_the_lines_that_the_user_added():
    text = unit.variables_text("# Mine\r\nMINE=1\r\n KEY = old", {"KEY": "new"})
    assert text == '# Mine\nMINE=1\nKEY="new"\n'
