"""Outgoing connections through HTTP and SOCKS proxies."""

import os
import socket
import tomllib

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from lastword.channels.telegram.errors import TelegramUnreachable
from lastword.config.settings import parse
from lastword.runtime.agents.codex.relay.server import Relay
from lastword.runtime.config import VoiceOptions
from lastword.runtime.types.channel import Retry
from lastword.runtime.types.messages import Send
from lastword.runtime.utils.errors import LastwordError
from lastword.runtime.workspace.voice import NotTranscribed, transcribe
from lastword.testing import Stage
from tests.telegram.proxies import LOGIN, proxy_to


@pytest.fixture
def blocked():
    """Provide an address that refuses connections, so that only the proxy can succeed."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield f"http://localhost:{closed.getsockname()[1]}"


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize("scheme", ["socks5", "socks5h", "http"])
@pytest.mark.parametrize("way", ["ALL_PROXY", "http_proxy", "setting"])
async def test_polls_and_sends_go_through_the_proxy(rig, monkeypatch, blocked, scheme, way):
    async with proxy_to(rig.telegram.port) as proxy:
        url, options = f"{scheme}://{LOGIN}@{proxy.address}", {"api_url": blocked}
        if way == "setting":
            options["proxy"] = url
            monkeypatch.setenv("NO_PROXY", "*")  # the setting outranks the environment
        else:
            monkeypatch.setenv(way, url)
        async with rig.new_channel(**options) as rig.channel:
            await rig.send(Send("hi"))
            assert rig.ann.texts == ["hi"]
            rig.ann.post(file=("a.txt", b"data"))
            [inbound] = await rig.poll(**options)
            assert await rig.channel.fetch(inbound.attachments[0]) == b"data"
    assert set(proxy.hosts) == {"localhost"}


async def test_no_proxy_exempts_a_host(rig, monkeypatch):
    async with proxy_to(rig.telegram.port) as proxy:
        monkeypatch.setenv("ALL_PROXY", f"socks5://{LOGIN}@{proxy.address}")
        monkeypatch.setenv("NO_PROXY", "localhost,127.0.0.1")
        async with rig.new_channel() as rig.channel:
            await rig.send(Send("hi"))
    assert (rig.ann.texts, proxy.writers) == (["hi"], [])


@pytest.mark.parametrize(
    ("scheme", "login", "api_scheme", "cause"),
    [
        ("socks5", "ann:wrong", "http", "authentication failure"),
        ("http", "ann:wrong", "http", "HTTP 407"),
        ("http", "ann:wrong", "https", "user and password"),
        # The tunnel opens, and the fake at its end speaks no TLS.
        ("socks5", LOGIN, "https", "TLS failed"),
        ("http", LOGIN, "https", "TLS failed"),
    ],
)
async def test_a_proxy_failure_names_the_proxy_and_is_safe_to_retry(
    rig, monkeypatch, blocked, scheme, login, api_scheme, cause
):
    async with proxy_to(rig.telegram.port) as proxy:
        monkeypatch.setenv("ALL_PROXY", f"{scheme}://{login}@{proxy.address}")
        async with rig.new_channel(api_url=blocked.replace("http", api_scheme)) as rig.channel:
            [result] = await rig.send(Send("hi"))
    assert type(result) is Retry
    assert f"the proxy {scheme}://{proxy.address} (from ALL_PROXY)" in result.reason
    assert cause in result.reason
    assert "ann:" not in result.reason


@pytest.mark.parametrize("scheme", ["socks4", "socks5", "http"])
async def test_a_proxy_that_is_down_is_named(rig, scheme):
    url = f"{scheme}://127.0.0.1:{rig.telegram.port}"
    async with rig.new_channel(proxy=url) as channel, rig.telegram.outage():
        with pytest.raises(
            TelegramUnreachable, match=r"\(from telegram.proxy\): Connection refused"
        ):
            await channel.client.identify()


@pytest.mark.parametrize("url", ["ftp://a:hunter2@b", "socks5://a:hunter2/x@b:1", "socks5://"])
async def test_an_invalid_proxy_url_is_refused_without_showing_its_password(rig, monkeypatch, url):
    with pytest.raises(LastwordError, match=r"telegram\.proxy: must be an HTTP or SOCKS") as first:
        parse(telegram={"proxy": url})
    monkeypatch.setenv("ALL_PROXY", url)
    with pytest.raises(LastwordError, match="ALL_PROXY must be an HTTP or SOCKS") as second:
        rig.new_channel()
    assert "hunter2" not in f"{first.value} {second.value}"


async def test_voice_notes_and_the_relay_use_the_proxy(monkeypatch, blocked):
    async def answer(request):
        await request.read()
        return web.json_response({"text": "heard"})

    voice = VoiceOptions(url=f"{blocked}/v1")
    config = {"openai_base_url": f"{blocked}/v1"}
    async with RawTestServer(answer) as server, proxy_to(server.port) as proxy:
        monkeypatch.setenv("ALL_PROXY", f"socks5://{LOGIN}@{proxy.address}")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        assert await transcribe(voice, "voice.ogg", b"x") == "heard"
        async with Relay("merge") as relay, aiohttp.ClientSession() as codex:
            here = relay.reroute(config, {})["openai_base_url"]
            assert (await codex.post(f"{here}/responses", json={})).status == 200
        assert proxy.hosts == ["localhost"] * 2
        monkeypatch.setenv("ALL_PROXY", f"socks5://ann:wrong@{proxy.address}")
        with pytest.raises(NotTranscribed, match="from ALL_PROXY"):
            await transcribe(voice, "voice.ogg", b"x")


@pytest.mark.slow
async def test_init_uses_the_proxy_setting_and_writes_it_to_the_config(tmp_path, blocked):
    async with Stage(tmp_path) as stage, proxy_to(stage.telegram.port) as proxy:
        url = stage.env["LASTWORD_TELEGRAM__PROXY"] = f"socks5://{LOGIN}@{proxy.address}"
        init = await stage.spawn(
            *("init", "--force", "--token", stage.telegram.token, "--api-url", blocked),
            *("--owner", "1001", "--workspace", str(stage.workspace)),
        )
        assert await init.wait() == 0
        assert tomllib.loads(stage.home.config.read_text("utf-8"))["telegram"]["proxy"] == url
