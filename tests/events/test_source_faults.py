"""MCP servers that send oversized, deeply nested or invalid data, and bugs in handling them."""

import asyncio
import json
import logging
from contextlib import asynccontextmanager

import pytest
from aiohttp import web

from lastword.runtime.mcp import connection, framing, source, tools
from lastword.runtime.utils.safe_json import TOO_DEEP
from lastword.testing.clock import SkippingClock
from tests.events.helpers import (
    FakeInbox,
    arguments,
    bare,
    build,
    call,
    connected,
    memos,
    names,
    nested,
    pids,
    push,
    running,
    tool,
)
from tests.polling import eventually

DEEP = {"content": [], "structuredContent": {"tree": "<deep>"}}
HUGE = {"content": [{"type": "text", "text": "<huge>"}]}


@asynccontextmanager
async def served(way, folder, port, **plan):
    """Yield the settings of a `bare` server on stdio, or on HTTP with compressed JSON or events."""
    options = bare(folder, **plan)
    if way == "stdio":
        yield options
        return
    pipe = asyncio.subprocess.PIPE
    server = await asyncio.create_subprocess_exec(
        options["command"], *options["args"], stdin=pipe, stdout=pipe, limit=1 << 26
    )

    async def post(request):
        message = await request.json()
        assert message["method"] == "initialize" or "mcp-protocol-version" in request.headers
        server.stdin.write(json.dumps(message).encode() + b"\n")
        if "id" not in message:
            return web.Response(status=202)
        lines = [await server.stdout.readline()]
        while b'"id"' not in lines[-1][:30]:
            lines.append(await server.stdout.readline())
        if way == "json":
            response = web.Response(body=lines[-1], content_type="application/json")
            response.enable_compression(web.ContentCoding.gzip)
            return response
        events = b"".join(b"data: %s\r\n\r\n" % line.strip() for line in lines)
        return web.Response(body=events, content_type="text/event-stream")

    runner = web.ServerRunner(web.Server(post))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    try:
        yield {"url": f"http://127.0.0.1:{port}/mcp", "surface_notifications": True}
    finally:
        await runner.cleanup()
        server.kill()
        await server.wait()


@pytest.mark.parametrize("way", ["stdio", "json", "events"])
async def test_deep_json_is_cut_and_an_oversized_message_ends_the_connection(
    way, tmp_path, unused_tcp_port, caplog
):
    caplog.set_level(logging.INFO)
    inbox, offered = FakeInbox(), [tool("deep", inputSchema={"default": "<deep>"}), tool("do")]
    async with (
        served(way, tmp_path, unused_tcp_port, tools=offered) as options,
        connected(options, inbox) as sources,
    ):
        assert names(sources) == ["do"]
        deep = await call(sources, result=DEEP, pushes=[push("a tree", tree="<deep>")])
        assert deep.ok and TOO_DEEP in deep.text
        if way != "json":
            assert await eventually(lambda: inbox.texts) == ["a tree"]
        assert not (await call(sources, result=HUGE)).ok
        await eventually(
            lambda: "not connected: it sent a message of more than 32 MiB" in caplog.text
        )
        await eventually(lambda: caplog.text.count("is connected") == 2)
        assert (await call(sources)).ok
    assert "Traceback" not in caplog.text


async def test_a_line_that_never_ends_is_refused():
    async def endless():
        while True:
            yield b"x" * 65536

    with pytest.raises(framing.MessageTooLarge):
        await anext(framing.frames(endless(), by_line=True))


async def test_an_invalid_tool_is_skipped_and_the_others_are_offered(tmp_path, caplog):
    loop = arguments(a={"$ref": "#/properties/a"})
    offered = [
        *("nonsense", {"name": 7}, {"name": "no_schema"}, tool("2fa", annotations=[1])),
        tool("untyped", inputSchema={"properties": {"a": {"type": "string"}}}),
        tool("list", inputSchema={"type": "array"}),
        tool("deep", inputSchema=nested(70)),
        tool("long", inputSchema=arguments(a={"description": "x" * 100_000})),
        tool("loop", inputSchema=loop, description="x" * 100_000),
    ]
    async with connected(bare(tmp_path, tools=offered)) as sources:
        assert names(sources) == ["tool_2fa", "loop", "no_schema", "untyped"]
        assert json.loads((await call(sources, "tool_2fa")).text)["name"] == "2fa"
        [toolset] = sources.toolsets()
    assert all(offered.schema["type"] == "object" for offered in toolset.tools)
    described = toolset.tools[1]
    assert "$ref" not in str(described.schema) and described.description.endswith(json.dumps(loop))
    assert len(described.description) < tools.DESCRIPTION_CHARS + 200
    assert "'deep' is left out, since its schema is nested more than 64" in caplog.text
    assert caplog.text.count("is left out") == 5


@pytest.mark.parametrize(
    ("plan", "kept", "reason"),
    [
        ({"tools": [tool(f"t{n}") for n in range(300)]}, 256, "after its first 256 tools"),
        ({"tools": [tool("a"), tool("b")], "circle": True}, 2, "after its first 256 tools"),
        (
            {"tools": [tool(f"t{n}", description="x" * 15_000) for n in range(70)]},
            66,
            "'t66' is left out, since the source's tools pass 1,000,000 characters",
        ),
    ],
    ids=["many", "in a circle", "long"],
)
async def test_a_tool_list_is_limited_in_count_and_size(tmp_path, caplog, plan, kept, reason):
    async with connected(bare(tmp_path, **plan)) as sources:
        assert len(names(sources)) == kept
    assert reason in caplog.text


def test_tools_stored_by_an_earlier_release_are_validated_again(tmp_path):
    known = memos()
    stored = [{"name": f"d{n}", "description": "", "schema": nested(n)} for n in (1, 70)]
    known.set("source:peers", {"instructions": "", "tools": stored})
    assert names(build(bare(tmp_path), known=known)) == ["d1"]


async def test_large_events_make_the_server_wait_while_the_inbox_is_full(tmp_path):
    inbox, long = FakeInbox(), "x" * (source.MAX_QUEUED_CHARS + 1)
    inbox.full = True
    async with connected(bare(tmp_path), inbox) as sources:
        answer = asyncio.create_task(call(sources, pushes=[push(long), push("next")]))
        await eventually(lambda: inbox.refusals > 2)
        assert not answer.done()
        inbox.full = False
        assert (await answer).ok
        await eventually(lambda: "next" in inbox.texts)


async def test_calls_and_handshakes_time_out(tmp_path, caplog):
    clock = SkippingClock()
    async with connected(bare(tmp_path), clock=clock) as sources:
        answer = asyncio.create_task(call(sources, pause_s=600))
        await eventually(lambda: clock.elapse(connection.CALL_TIMEOUT_S) or answer.done())
        assert "gave no answer" in answer.result().text
        hurry = asyncio.create_task(eventually(lambda: clock.elapse(10)))
    async with running(build({"command": "sleep", "args": ["600"]}, clock=clock)) as sources:
        await sources.ready()
        await eventually(lambda: "is not connected: it did not answer in time" in caplog.text)
    hurry.cancel()


async def test_a_bug_in_handling_a_source_does_not_stop_it(tmp_path, caplog):
    inbox, known, faults = FakeInbox(), memos(), [KeyError("a bug")]
    inbox.poison, store = "poison", known.set

    def store_at_the_second_try(key, value):
        if faults:
            raise faults.pop()
        store(key, value)

    known.set = store_at_the_second_try
    async with connected(bare(tmp_path), inbox, known) as sources:
        assert len(pids(tmp_path)) == 2 and known.get("source:peers")
        await call(sources, pushes=[push(text) for text in ("before", "poison", "after")])
        await eventually(lambda: "after" in inbox.texts)
    assert inbox.texts == ["before", "after"]
    assert len([record for record in caplog.records if record.exc_info]) == 2
    assert "KeyError: 'a bug'" in caplog.text and "ZeroDivisionError" in caplog.text
