"""`lastword init`. test_new_user.py covers its interactive questions."""

import asyncio
import tomllib

import pytest

from lastword.channels.telegram import setup
from lastword.channels.telegram.channel import TelegramChannel
from lastword.channels.telegram.config import TelegramOptions
from lastword.runtime.utils.errors import LastwordError
from lastword.testing import server_error
from lastword.testing.clock import SkippingClock
from lastword.testing.stage import GROUP


@pytest.mark.slow
async def test_flags_replace_the_questions_and_overwriting_needs_consent(stage):
    before = stage.home.config.read_bytes()
    stage.need_login()
    folder = stage.folder / "home" / 'my "app" é'
    folder.mkdir()
    flags = [
        *("init", "--token", f" {stage.telegram.token} ", "--api-url", stage.telegram.url),
        *("--owner", "1005", "--workspace", f"~/{folder.name}", "--login", "api-key"),
    ]
    (await stage.lastword(*flags)).refuses("exists", "--force")
    (await stage.lastword(*flags, input="\n")).refuses("Nothing was changed")
    assert stage.home.config.read_bytes() == before

    result = await stage.lastword(*flags, "--force", input="sk-test-key-0123456789\n")
    assert result.code == 0
    assert tomllib.loads(stage.home.config.read_text("utf-8")) == {
        "telegram": {
            "token": stage.telegram.token,
            "api_url": stage.telegram.url,
            "allow_users": [1005],
            "allow_groups": [],
        },
        "agent": {"workspace": str(folder)},
    }
    assert stage.home.config.stat().st_mode & 0o777 == 0o600
    assert (stage.home.path / "config.old1.toml").read_bytes() == before
    assert "sk-test-key" in (stage.codex_home / "auth.json").read_text()
    assert not stage.telegram.called("getUpdates")


@pytest.mark.slow
async def test_bad_flags_write_nothing(stage):
    stage.remove_config()
    (await stage.lastword("init", "--token", stage.telegram.token + "x")).refuses("rejected")
    stage.env["TELEGRAM_BOT_TOKEN"] = stage.telegram.token
    (await stage.lastword("init", "--workspace", "nowhere")).refuses("nowhere is not a folder")
    assert not stage.home.config.exists()


async def test_removing_a_webhook_needs_consent_and_ctrl_c_writes_nothing(stage):
    stage.remove_config()
    await stage.telegram.updates.set_webhook({"url": f"{stage.transcriber.url}/their-secret"})
    screen = await stage.terminal("init", "--token", stage.telegram.token, "--workspace", "home")
    await screen.answer(r"voice notes.*\[y/N\]", "")
    await screen.shows(r"webhook at 127\.0\.0\.1\. .*\[y/N\]")
    assert stage.telegram.updates.webhook_url
    screen.type("y\n")
    await stage.until(lambda: stage.telegram.updates.polling)
    screen.type("\x03")
    assert await screen.exit_code() != 0
    assert not stage.home.config.exists() and "their-secret" not in screen.text


@pytest.fixture
async def bot(stage):
    options = TelegramOptions(token=stage.telegram.token, api_url=stage.telegram.url)
    async with TelegramChannel(options) as channel:
        yield channel.client


async def test_only_the_code_in_a_private_chat_pairs(stage, bot):
    ann, others = stage.telegram.person(), []
    stage.telegram.fail(server_error(502), method="getUpdates")
    stage.telegram.person(666, "Eve").post("/start 00000000")
    stage.telegram.person(666, "Eve", group=GROUP).post("12345678")
    ann.post(voice="no text")
    ann.post(" 1234 5678 ")
    ann.post("My first task")
    assert await setup.pair(bot, "12345678", others.append, SkippingClock()) == (ann.id, "Ann")
    assert others == ["Eve", "Ann"]
    assert [update["message"]["text"] for update in stage.telegram.updates.pending] == [
        "My first task"
    ]


async def test_the_pairing_code_expires(stage, bot):
    clock = SkippingClock()
    waiting = asyncio.create_task(setup.pair(bot, "12345678", print, clock))
    await stage.until(lambda: stage.telegram.updates.polling)
    clock.elapse(setup.PAIRING_S)
    with pytest.raises(LastwordError, match="did not arrive"):
        await waiting
