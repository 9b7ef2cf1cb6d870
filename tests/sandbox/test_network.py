"""A command reaches a host only once a person has allowed that host, on both agents."""

import os
import sys

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from lastword.testing import shell
from tests.e2e.repos import REMEMBER
from tests.sandbox.helpers import LONG_ENOUGH_MS, asking, cards, free_port, output
from tests.telegram.proxies import LOGIN, proxy_to

PYTHON = os.path.realpath(sys.executable)


@pytest.fixture
async def site():
    """A web server on this machine, outside the sandbox."""

    async def page(request):
        visits.append(request.host)
        return web.Response(text="the page\n")

    app, visits = web.Application(), []
    app.router.add_get("/", page)
    async with TestServer(app) as server:
        server.visits = visits
        yield server


@pytest.fixture
async def internet(chat, site):
    """The user's own proxy, behind which every name leads to the site."""
    async with proxy_to(site.port) as proxy:
        chat.env |= {"HTTP_PROXY": f"http://{LOGIN}@{proxy.address}", "NO_PROXY": "127.0.0.1"}
        yield proxy


def fetch(*hosts):
    return "; ".join(f"curl -sS http://{host}/" for host in hosts)


async def test_an_approval_opens_one_host_for_one_turn(chat, each_agent, internet, site):
    printed = await output(chat, fetch("a.test", "a.test", "b.test"), press=["Allow", "Deny"])
    assert printed.count("the page") == 2 and "nobody has allowed a connection to b.test" in printed
    await output(chat, fetch("a.test"), press="Deny")
    assert site.visits == ["a.test", "a.test"]
    assert ["a.test" in card for card in cards(chat)] == [True, False, True]


@pytest.mark.slow
async def test_a_host_is_remembered_for_the_conversation_or_the_project(chat, each_agent, internet):
    await output(chat, fetch("a.test", "b.test"), press=[REMEMBER, "Allow for this project"])
    await chat.restart()
    assert (await output(chat, f"true; {fetch('a.test', 'b.test')}")).count("the page") == 2
    await chat.send("/new")
    assert (await output(chat, fetch("a.test", "b.test"), press="Deny")).count("the page") == 1
    assert "a.test" in cards(chat)[-1]


async def test_listed_hosts_need_no_approval_and_the_proxys_password_stays_out(
    chat, each_agent, internet, site
):
    chat.configure(agent={"hosts": ["A.test", "*.b.test", f"localhost:{site.port}"]})
    hosts = ("a.test", "api.b.test", f"localhost:{site.port}", f"127.0.0.1:{site.port}")
    await output(chat, f"{fetch(*hosts)}; (env; cat /proc/*/environ) > seen")
    assert (site.visits, cards(chat)) == ([*hosts], [])
    assert b"word-123" not in (chat.workspace / "seen").read_bytes()


async def test_a_port_of_this_machine_takes_an_approval_of_its_own(chat, each_agent, site):
    ports = (f"localhost:{site.port}", f"localhost:{chat.transcriber.port}")
    assert "the page" in await output(chat, fetch(*ports), press=["Allow", "Deny"])
    assert [port in card for port, card in zip(ports, cards(chat), strict=True)] == [True, True]


async def test_a_command_listens_on_its_own_loopback_with_no_approval(chat, each_agent):
    port = free_port()
    server = f"{PYTHON} -m http.server -b 127.0.0.1 {port} 2>/dev/null >&2 &"
    client = f"curl -s --retry 20 --retry-connrefused --retry-delay 1 localhost:{port}/page"
    printed = await output(chat, f"echo own page > page; {server} {client}; kill $!")
    assert ("own page" in printed, cards(chat)) == (True, [])


@pytest.mark.slow
async def test_a_command_that_may_write_anywhere_is_promised_no_host_and_reaches_none(chat, site):
    """Codex runs no bwrap that such a command could replace, so the wrapper does not run."""
    command = f"git ls-remote http://localhost:{site.port}/; curl -sS localhost:{site.port}"
    step = shell(command, ask="To fetch", yield_time_ms=LONG_ENOUGH_MS)
    assert "Failed to connect" in await output(chat, step, press="Allow")
    [card] = cards(chat)
    assert "write outside the workspace" in card and "connect to" not in card
    assert site.visits == []


async def test_a_dev_server_takes_one_approval_to_be_opened_from_outside(chat, each_agent):
    port = free_port()
    command = f"echo own page > page; {PYTHON} -u -m http.server -b 127.0.0.1 {port} > log"
    whole_network = {"network": {"enabled": True}}
    step = shell(command, ask="To serve", additional_permissions=whole_network, yield_time_ms=250)
    await output(chat, step, press="Allow")
    await chat.until(lambda: (log := chat.workspace / "log").exists() and log.read_text())
    async with aiohttp.request("GET", f"http://127.0.0.1:{port}/page") as response:
        assert await response.text() == "own page\n"
    assert "the whole network" in cards(chat)[0]


async def test_a_guest_reaches_no_host_and_no_socket(chat, each_agent, internet, site, guest):
    chat.configure(agent={"hosts": ["a.test"]})
    runner = web.AppRunner(site.app)
    await runner.setup()
    await web.UnixSite(runner, chat.workspace / "s").start()
    try:
        by_socket = "curl -sS --noproxy '*' --unix-socket s http://socket/"
        await output(chat, f"{fetch('a.test', f'localhost:{site.port}')}; {by_socket}", by=guest)
        assert (site.visits, cards(chat)) == ([], [])
        await output(
            chat, asking(fetch(f"localhost:{site.port}"), network=True), by=guest, press="Allow"
        )
        assert site.visits == [f"localhost:{site.port}"]
    finally:
        await runner.cleanup()


async def test_with_the_network_on_the_model_is_not_told_to_ask(chat, each_agent, site):
    chat.configure(agent={"network": True})
    assert "the page" in await output(chat, fetch(f"localhost:{site.port}"))
    assert "Commands have the network." in chat.model.last.text
    assert "Ask for the network" not in chat.model.last.text and cards(chat) == []


async def test_the_model_waits_for_a_host_approval_even_if_its_command_timed_out(
    chat, each_agent, internet
):
    chat.model.will(shell("curl -sm 0.5 http://a.test/; touch gave-up"))
    turn = chat.loop.create_task(output(chat, fetch("a.test")))
    await chat.until((chat.workspace / "gave-up").exists)
    await chat.press("Allow")
    assert "the page" in await turn and len(cards(chat)) == 1
