"""`POST /events` and `lastword notify`, from real processes."""

import asyncio
import json
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE

import aiohttp
import pytest

from lastword.testing import final, hang
from lastword.testing.stage import GROUP
from tests.polling import eventually

pytestmark = pytest.mark.slow


@pytest.fixture
def sh(chat):
    """Return a function that runs a shell line and gives its exit code and output."""

    async def run(line):
        path = f"{Path(sys.executable).parent}{os.pathsep}{chat.env['PATH']}"
        process = await asyncio.create_subprocess_shell(
            f"exec 2>&1; {line}",
            env=chat.env | {"PATH": path},
            cwd=chat.folder,
            stdin=DEVNULL,
            stdout=PIPE,
        )
        output, _ = await process.communicate()
        return process.returncode, output.decode()

    return run


async def test_a_ci_event_survives_a_sigkill_straight_after_its_2xx(
    chat, example, sh, unused_tcp_port
):
    settings, curl = example("[http]"), example("curl ").replace("8787", str(unused_tcp_port))
    chat.configure(http=settings["http"] | {"port": unused_tcp_port})
    url = f"http://127.0.0.1:{unused_tcp_port}/events"
    headers = {"Authorization": f"Bearer {settings['http']['token']}"}
    event = json.loads(curl.split("'")[1])
    chat.model.respond = lambda request: hang()

    bot = await chat.spawn("run")
    async with aiohttp.ClientSession() as client:

        async def post_once_listening():
            with suppress(aiohttp.ClientConnectorError):
                return await client.post(url, json=event, headers=headers)

        answer = await eventually(post_once_listening, timeout=chat.patience_s)
        bot.kill()
        assert (answer.status, await bot.wait(), chat.texts) == (202, -signal.SIGKILL, [])

        chat.model.respond = lambda request: final("CI is red.")
        [turn] = await chat.settle()
        assert (turn.outcome, chat.texts) == ("answered", ["CI is red."])
        envelope = '<channel source="ci" event_id="run-812">3 tests failed</channel>'
        assert chat.model.last.text.count(envelope) == 1

        assert await sh(f"{curl} --silent") == (0, '{"accepted": true}')  # a repeat
        refused = [
            await client.post(url, json=event),
            await client.post(url, json=event | {"target": "telegram:6001"}, headers=headers),
            await client.post(url, json=event | {"content": "x" * 2**20}, headers=headers),
        ]
        assert [response.status for response in refused] == [401, 403, 413]
    assert len(await chat.settle()) == len(chat.rows("SELECT id FROM inbox")) == 1


async def test_notify_stores_an_event_while_the_bot_is_down(chat, example, sh):
    chat.env["MOCK_KEY"] = "the-providers-own-key"
    chat.configure_codex(model_providers={"mock": {"env_key": "MOCK_KEY"}})
    make = "make() { seq 50000; echo \"key $MOCK_KEY\"; printf '\\377 2 failed\\n' >&2; }"
    status, said = await sh(f"{make}; {example('make test')}")
    assert status == 0 and "The bot is not running" in said
    chat.model.will(final("CI is red."), final("So did the backup."))
    await chat.start()
    await chat.receives("CI is red.")
    news = chat.model.last.news
    assert '<channel source="ci">[cut: the first ' in news
    assert news.endswith("50000\nkey [secret]\n\ufffd 2 failed\n</channel>")

    assert await sh(example("--source backup")) == (0, "")
    await chat.receives("So did the backup.")
    assert await sh(example("--source backup")) == (0, "")
    assert len(await chat.settle()) == 2


async def test_notify_reaches_a_visitor_but_no_group_of_strangers(chat, sh):
    chat.configure(agent={"profile": "assistant"}, access={"open": True})
    chat.use_fake_agent()
    zoe = chat.stranger("Zoe")
    chat.model.will(final("Hello."), final("Your parcel has left."))
    await zoe.send("Hello")
    assert (await sh("lastword notify --target telegram:-77 Shipped"))[0] == 1
    assert await sh(f"lastword notify --target {zoe.address} Shipped") == (0, "")
    await chat.settle()
    assert zoe.texts == ["Hello.", "Your parcel has left."]


async def test_notify_resolves_a_target_as_the_bot_does(chat, sh):
    status, said = await sh("lastword notify --target telegram:6001 Hello")
    assert status == 1 and "telegram:6001 is not allowed" in said
    assert (await sh(f"lastword notify --target telegram:{GROUP}/1 Hello"))[0] == 0
    [row] = chat.rows("SELECT conversation, source FROM inbox")
    assert (row.conversation, row.source) == (f"telegram:{GROUP}", "shell")


@pytest.mark.parametrize("scheme", ["Bearer", "ApiKey"])
async def test_notify_reads_a_dash_as_its_input_and_masks_a_sources_token(chat, sh, scheme):
    headers = {"Authorization": f"{scheme} a-token-of-the-source"}
    chat.configure(sources={"far": {"url": chat.telegram.url, "headers": headers}})
    assert (await sh("echo sent a-token-of-the-source | lastword notify -"))[0] == 0
    assert [row.text for row in chat.rows("SELECT text FROM inbox")] == ["sent [secret]\n"]
    status, said = await sh("lastword notify <&-")
    assert status == 1 and "There is nothing to tell" in said


async def test_input_for_someone_who_is_no_longer_allowed_starts_no_turn(chat, sh):
    assert (await sh("lastword notify --target telegram:1002 Hello"))[0] == 0
    chat.configure(telegram={"allow_users": [1001]})
    assert await chat.settle() == []
    assert chat.rows("SELECT id FROM inbox WHERE dropped IS NULL") == []
