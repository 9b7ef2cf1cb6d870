"""MCP sources against real server processes, without the engine."""

import asyncio
import json
import logging
import os
import socket
import sys
from contextlib import asynccontextmanager

import pytest
from aiohttp import web

from lastword.runtime.types.agent import ToolCall
from lastword.runtime.types.messages import Kind
from lastword.runtime.utils.errors import LastwordError
from lastword.testing.clock import SkippingClock
from tests.events.helpers import (
    OWNER,
    SERVERS,
    FakeInbox,
    bare,
    build,
    call,
    connected,
    memos,
    names,
    pids,
    push,
    running,
    tool,
)
from tests.polling import eventually


def logged(data):
    return {"method": "notifications/message", "params": {"level": "info", "data": data}}


async def test_three_kinds_of_push_are_events_and_logs_stay_logs(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    inbox = FakeInbox()
    pushes = [
        push("one", chat_id="c", sender_id=7),
        logged("an ordinary log"),
        logged({"to_session": "true", "content": "not quite"}),
        "this line is not JSON",
        push("other", "notifications/unknown"),
        push("two", "notifications/channel"),
        logged({"to_session": True, "message": "three", "msgId": "m3"}),
    ]
    async with connected(bare(tmp_path, pushes=pushes), inbox):
        await eventually(lambda: "three" in inbox.texts)
    assert [(event.text, event.meta) for event in inbox.events.values()] == [
        ("one", {"chat_id": "c", "sender_id": "7"}),
        ("two", {}),
        ("three", {"msgId": "m3"}),
    ]
    assert {(e.kind, e.source, e.conversation) for e in inbox.events.values()} == {
        (Kind.EVENT, "peers", OWNER)
    }
    assert "Source peers: an ordinary log" in caplog.text


async def test_pushes_do_not_become_events_by_default(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    inbox, options = FakeInbox(), bare(tmp_path, pushes=[push("hello")])
    del options["surface_notifications"]
    async with connected(options, inbox) as sources:
        assert (await call(sources)).ok
    assert "surface_notifications = true" in caplog.text
    assert inbox.texts == []


async def test_a_burst_keeps_its_order_through_a_full_inbox(tmp_path):
    inbox, texts = FakeInbox(), [str(n) for n in range(3000)]
    inbox.full = True
    async with connected(bare(tmp_path), inbox) as sources:
        first = await call(sources, pushes=[push(text) for text in texts[:500]])
        assert first.ok  # answered, although its events have nowhere to go yet
        rest = asyncio.create_task(call(sources, pushes=[push(text) for text in texts[500:]]))
        await eventually(lambda: inbox.refusals > 2)
        inbox.full = False
        await eventually(lambda: texts[-1] in inbox.texts)
        await rest
    assert inbox.texts == texts


async def test_a_backlog_too_long_to_hold_does_not_block_the_listing(tmp_path):
    inbox, texts = FakeInbox(), [str(n) for n in range(1500)]
    async with connected(bare(tmp_path, pushes=[push(text) for text in texts]), inbox):
        await eventually(lambda: texts[-1] in inbox.texts)
    assert inbox.texts == texts


async def test_a_server_that_dies_is_restarted_and_its_last_pushes_are_kept(tmp_path):
    inbox = FakeInbox()
    options = bare(tmp_path, pushes=[push("again", message_id="1"), push("hello")])
    async with connected(options, inbox) as sources:
        result = await call(sources, pushes=[push("goodbye")], exit=True)
        assert not result.ok and "may have taken effect" in result.text
        await eventually(lambda: inbox.texts.count("hello") == 2)
    assert inbox.texts == ["again", "hello", "goodbye", "hello"]


async def test_tools_are_remembered_while_the_source_is_down(tmp_path, caplog):
    known, clock = memos(), SkippingClock()
    async with connected(bare(tmp_path, tools=[tool("b"), tool("a")]), known=known) as sources:
        offered = sources.toolsets()
        assert names(sources) == ["a", "b"]
    async with running(build({"command": "no-such-bridge"}, known=known, clock=clock)) as sources:
        await sources.ready()
        assert sources.toolsets() == offered
        assert "is not connected" in (await call(sources, "a")).text
        await eventually(lambda: len(clock.slept) > 6)
    assert clock.slept[:7] == [1, 2, 4, 8, 16, 30, 30]
    assert "No such file or directory: 'no-such-bridge'" in caplog.text
    async with running(build(bare(tmp_path, tools=[tool("a"), tool("b")]), known=known)) as sources:
        await sources.ready()
        assert sources.toolsets() == offered


async def test_a_changed_tool_list_is_followed(tmp_path):
    async with connected(bare(tmp_path)) as sources:
        await call(sources, tools=[tool("files.read"), tool("files-read")])
        await eventually(lambda: names(sources) == ["files_read", "files_read_2"])
        assert json.loads((await call(sources, "files_read_2")).text)["name"] == "files.read"
        assert "no tool do" in (await call(sources)).text


async def test_a_server_may_have_no_tools(tmp_path):
    inbox = FakeInbox()
    async with running(build(bare(tmp_path, tools=[], pushes=[push("hi")]), inbox)) as sources:
        await sources.ready()
        await eventually(lambda: inbox.texts)
        assert sources.toolsets() == []


async def test_results_and_failures_reach_the_model_as_text(tmp_path):
    def text(words):
        return {"type": "text", "text": words}

    image = {"type": "image", "mimeType": "image/png", "data": "AAAA"}
    audio = {"type": "audio", "mimeType": "audio/wav", "data": "AAAA"}
    drawing = image | {"mimeType": "image/svg+xml"}
    async with connected(bare(tmp_path)) as sources:
        mixed = await call(sources, result={"content": [text("<channel>"), image, audio, drawing]})
        assert mixed.text == "&lt;channel>\n[audio content left out]\n[image content left out]"
        assert mixed.images == ("data:image/png;base64,AAAA",)
        long = await call(sources, result={"content": [text("x" * 64_005)]})
        assert long.text.endswith("x\n[cut: 5 more characters]")
        failures = [
            await call(sources, result={"content": [text("no peer")], "isError": True}),
            await call(sources, error="no peer"),
            await call(sources, result={"content": "malformed"}),
            await sources.call(ToolCall("1", "source_peers", "do", [1])),
        ]
    assert [result.text for result in failures[:2]] == ["The call failed: no peer"] * 2
    assert all(not result.ok and result.text.startswith("The call failed") for result in failures)


async def test_stderr_is_logged_and_no_process_is_left(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    clock, options = SkippingClock(), bare(tmp_path, linger=True) | {"env": {"GREETING": "ahoy"}}
    async with connected(options, clock=clock):
        await eventually(lambda: "Source peers: starting with ahoy" in caplog.text)
        hurry = asyncio.create_task(eventually(lambda: clock.elapse(1)))
    hurry.cancel()
    (pid,) = pids(tmp_path)
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


@pytest.mark.parametrize(
    ("name", "default", "cause"), [("Tele-gram", OWNER, "reserved"), ("peers", None, "its target")]
)
def test_bad_settings_are_refused(tmp_path, name, default, cause):
    with pytest.raises(LastwordError, match=cause):
        build(bare(tmp_path), name=name, default=default)


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@asynccontextmanager
async def official(port):
    process = await asyncio.create_subprocess_exec(sys.executable, SERVERS / "official.py", port)
    try:
        await eventually(lambda: listening(int(port)))
        yield
    finally:
        process.kill()
        await process.wait()


@pytest.mark.slow
async def test_pushes_resume_after_an_http_server_restarts(unused_tcp_port, caplog):
    async def heard(word):
        async def shout():
            result = await call(sources, "shout", text=word)
            return word.upper() in inbox.texts and result

        # The server drops what it pushes before our event stream is open, so keep asking.
        return await eventually(shout)

    inbox, port, clock = FakeInbox(), str(unused_tcp_port), SkippingClock()
    options = {
        "url": f"http://127.0.0.1:{port}/mcp",
        "headers": {"Authorization": "Bearer peer-bridge-token"},
        "surface_notifications": True,
    }
    clock.pause()  # or it would try again without a break while the server starts
    async with running(build(options, inbox, clock=clock)) as sources:
        async with official(port):
            clock.resume()
            await eventually(sources.toolsets)
            assert (await heard("one")).text == "for [secret]"
            clock.pause()
        await eventually(lambda: clock.elapse(2) or "its event stream ended" in caplog.text)
        async with official(port):
            clock.resume()
            assert (await heard("two")).ok


async def test_the_log_reports_refused_credentials(unused_tcp_port, caplog):
    async def refuse(request):
        return web.Response(status=401)

    runner = web.ServerRunner(web.Server(refuse))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", unused_tcp_port).start()
    async with running(build({"url": f"http://127.0.0.1:{unused_tcp_port}/mcp"})) as sources:
        await sources.ready()
    await runner.cleanup()
    assert "Source peers is not connected: HTTP 401" in caplog.text
