"""The inspection page's server checks each request and explains its errors."""

import asyncio
import os
import re
import signal
import sys
from pathlib import Path

import aiohttp
import pytest
from yarl import URL

from lastword.inspect.server import serving
from lastword.runtime.utils.errors import LastwordError


@pytest.fixture
async def get():
    async with aiohttp.ClientSession() as session:

        async def get(url, method="GET", **headers):
            async with session.request(method, URL(url, encoded=True), headers=headers) as response:
                return response.status, await response.text(), response.headers

        yield get


async def test_nothing_is_served_without_the_token(records, link, get):
    records.turn("a private matter")
    origin = str(URL(link).origin())
    assert "a private matter" in (await get(link.rstrip("/")))[1]
    for path in ("/", "/turns/1", "/static/style.css", "/%C3%A9%FF/", f"{URL(link).path[:-2]}/"):
        status, text, _ = await get(origin + path)
        assert (status, text) == (403, "Open the link that `lastword inspect` printed.\n")


async def test_only_a_loopback_host_header_is_answered(link, get):
    hosts = {"localhost:9": 200, "127.0.0.1": 200, "example.test": 403, "localhost.test:80": 403}
    assert {host: (await get(link, Host=host))[0] for host in hosts} == hosts


async def test_every_response_has_a_content_security_policy_and_post_is_refused(link, get):
    for url in (link, f"{link}static/live.js", f"{link}turns/1", str(URL(link).origin())):
        headers = (await get(url))[2]
        assert headers["Content-Security-Policy"].startswith("default-src 'none';")
        assert (headers["Referrer-Policy"], headers["Cache-Control"]) == ("no-referrer", "no-store")
    assert (await get(link, "POST"))[0] == 405


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("", 200, "No turns yet."),
        ("?search=%00%FF%27", 200, "No turns match."),
        ("stats?days=1", 200, "No turns in the last 1 day."),
        ("turns/7", 404, "There is no turn 7."),
        ("turns/" + "9" * 30, 404, "There is no turn 999"),
        ("turns/seven", 404, "There is no such page."),
        ("?outcome=good", 400, "An outcome is one of answered,"),
        ("?day=yesterday", 400, "A day is written like"),
        ("?day=9999-12-31", 400, "A day is written like"),
        ("?below=" + "9" * 19, 400, "is a whole number"),
        ("stats?days=0", 400, "is a whole number from 1 to 366."),
    ],
)
async def test_a_bad_request_gets_a_page_that_explains_it(link, get, path, status, words):
    got, text, _ = await get(link + path)
    assert got == status and words in text


async def test_a_missing_database_gets_a_page_that_explains_it(records, link, get):
    records.path.unlink()
    for path in ("", "turns/1", "stats"):
        status, text, _ = await get(link + path)
        assert status == 503 and str(records.path) in text


async def test_a_port_in_use_gives_a_one_line_error(records, link):
    port = URL(link).port
    with pytest.raises(LastwordError, match=rf"^Cannot listen on .*:{port}: address already"):
        async with serving(records.path, port):
            pass


@pytest.mark.slow
async def test_the_command_prints_a_working_link_and_ends_quietly(records, get):
    records.turn("a private matter")
    process = await asyncio.create_subprocess_exec(
        Path(sys.executable).with_name("lastword"),
        "inspect",
        env=os.environ | {"LASTWORD_HOME": str(records.path.parent)},
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        line = (await process.stdout.readline()).decode()
        link = re.fullmatch(r"Open (http://127\.0\.0\.1:\d+/[\w-]{32}/)\n", line)[1]
        assert "a private matter" in (await get(link))[1]
    finally:
        process.send_signal(signal.SIGINT)
        _, errors = await process.communicate()
    assert (process.returncode, errors) == (0, b"")


async def test_a_turn_of_another_channel_has_its_page(records, link, get):
    turn = records.turn("Hello", conversation="matrix:@ann:x")
    parts = [{"do": "text", "content": {"body": "From Matrix"}}]
    records.send("From Matrix", turn_id=turn, target="matrix:@ann:x", parts=parts)
    status, text, _ = await get(f"{link}turns/{turn}")
    assert status == 200 and "From Matrix" in text
