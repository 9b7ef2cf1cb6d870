"""MCP sources through the whole bot."""

import json
import re
import sys

import pytest

from lastword.runtime.agents.process import JsonProcess
from lastword.runtime.utils import limits
from lastword.testing import Gate, call, code, final, progress, skip, together
from tests.events.helpers import arguments, bare, nested, pids, push, tool


def do(**steps):
    return call("source_peers", "do", steps)


async def settled(chat, requests):
    await chat.start()
    await chat.until(lambda: chat.model.count >= requests, f"model request {requests}")
    return await chat.settle()


@pytest.mark.slow
async def test_a_peers_push_is_answered_through_the_peers_own_tool(chat, example):
    folder = chat.folder / "peers"
    (folder / "mail/in").mkdir(parents=True)
    (folder / "peers.py").write_text(example("async def watch"))
    chat.configure(**example("[sources.peers]"))
    # `uv run` would need the network to install the script's dependency.
    without_uv = {"command": sys.executable, "args": ["peers.py", "mail"], "cwd": folder}
    chat.configure(sources={"peers": without_uv})
    (folder / "mail/in/41.txt").write_text("Is the schema frozen?")
    chat.model.will(call("source_peers", "reply", {"text": "Yes."}), final("I told the peer."))
    [turn] = await settled(chat, 2)
    first, second = chat.model.requests
    assert example('source="peers"') in first.news
    assert first.tools["source_peers.reply"]["description"] == "Answer the peer."
    assert second.news == "Sent."
    assert [file.read_text() for file in (folder / "mail/out").iterdir()] == ["Yes."]
    assert (chat.texts, turn.outcome) == (["I told the peer."], "answered")


async def test_a_code_mode_model_gets_a_push_mid_turn_over_the_one_connection(chat, tmp_path):
    pushes = [push("Tests are red", chat_id='a"b', sender_id="<x>")]
    script = f"text(await tools.source_peers__do({json.dumps({'pushes': pushes})}))"
    chat.configure(sources={"peers": bare(tmp_path)})
    chat.configure_codex(model=None)
    gate = Gate()
    chat.model.will(code(script), gate, progress("Looking"), final("Both done."), final("Hi, Bob."))
    asked = chat.post("Ask the peer")
    await gate.reached()
    await chat.steered("pushed:peers:*")
    gate.open()
    turn = await chat.turn_of(asked)
    assert [row.source for row in turn.inputs] == ["telegram", "peers"]
    envelope = '<channel source="peers" chat_id="a&quot;b" sender_id="&lt;x&gt;">Tests are red<'
    assert chat.model.last.text.count(envelope) == 1
    await chat.user("Bob").send("Hello")
    assert len(pids(tmp_path)) == 1


@pytest.fixture
def calls_read_together(monkeypatch):
    """Pass on Codex's first two tool calls in one step of the event loop, as a busy bot would."""
    read_messages, calls, held = JsonProcess._read_messages, [], []

    def read_with_delay(self, on_message):
        def receive(message):
            if message.get("method") == "item/tool/call":
                calls.append(message)
            held.append(message)
            while held and len(calls) != 1:
                on_message(held.pop(0))

        return read_messages(self, receive)

    monkeypatch.setattr(JsonProcess, "_read_messages", read_with_delay)
    return calls


async def test_a_reply_and_a_skip_in_one_response_both_take_effect(
    chat, tmp_path, calls_read_together
):
    chat.configure(sources={"peers": bare(tmp_path, pushes=[push("ping")])})
    chat.model.will(together(do(pushes=[push("pong")]), skip()), skip())
    turns = await settled(chat, 2)
    assert len(calls_read_together) == 3
    assert "pong</channel>" in chat.model.last.news
    assert ({turn.outcome for turn in turns}, chat.texts) == ({"silent"}, [])


async def test_an_unanswered_mcp_call_is_not_repeated(chat, tmp_path):
    chat.use_fake_agent()
    chat.configure(sources={"peers": bare(tmp_path)})
    chat.model.will(do(exit=True), do(exit=True), final("I am not sure."))
    await chat.send("Tell the peer")
    assert chat.model.last.news.startswith("Not run") and "may or may not" in chat.texts[0]


async def test_two_agents_that_keep_one_turn_going_reach_the_rate_limit(chat, tmp_path):
    def answer(request):
        if "ping</channel>" not in request.news:
            return skip()
        return do(pushes=[push("ping")], pause_s=0.2)

    chat.configure(sources={"peers": bare(tmp_path, pushes=[push("ping")])})
    chat.configure(events={"turns_per_hour": 3})
    chat.clock.pause()
    chat.model.respond = answer
    await chat.start()
    await chat.receives("hourly limit of turns (3)")
    await chat.until(lambda: chat.turns[-1].outcome)
    assert chat.model.last.text.count("ping</channel>") == 3
    assert len(chat.rows("SELECT id FROM inbox WHERE settled_at IS NULL")) == 1


@pytest.mark.slow
async def test_a_burst_keeps_its_order_and_loses_nothing(chat, tmp_path):
    backlog, count = 450, 450 + limits.WAITING_EVENTS + 100
    pushes = [push(f"event {n}.", message_id=n) for n in range(count)]
    chat.configure(sources={"peers": bare(tmp_path, pushes=pushes[:backlog])})
    chat.model.will(do(pushes=pushes[backlog:], result={"content": []}))
    chat.model.respond = lambda request: skip()
    await chat.start()
    await chat.until(lambda: chat.model.count and f"event {count - 1}." in chat.model.last.text)
    await chat.settle()
    assert re.findall(r">event (\d+)\.", chat.model.last.text) == [str(n) for n in range(count)]
    assert all("source_peers.do" in request.tools for request in chat.model.requests)
    assert chat.model.count < 30


async def test_repeats_are_dropped_across_a_restart_and_the_thread_is_kept(chat, tmp_path):
    pushes = [push("first", message_id="1"), push("x" * 16_007, msgId="2")]
    chat.configure(sources={"peers": bare(tmp_path, pushes=pushes)})
    chat.model.respond = lambda request: skip()
    await chat.start()
    await chat.until(lambda: chat.model.count and "[cut: 7 more" in chat.model.last.text)
    await chat.settle()
    await chat.crash()
    bare(tmp_path, pushes=[*pushes, push("third", message_id="3")])
    await chat.start()
    await chat.until(lambda: "third" in chat.model.last.text)
    await chat.settle()
    assert re.findall(r'(?:message_id|msgId)="(\d)"', chat.model.last.text) == ["1", "2", "3"]
    assert len({request.thread for request in chat.model.requests}) == 1


async def test_by_default_a_source_gives_tools_only_and_gets_no_token(chat, tmp_path):
    chat.env |= {"TELEGRAM_BOT_TOKEN": chat.telegram.token, "GREETING": "ahoy"}
    chat.configure(sources={"peers": bare(tmp_path) | {"surface_notifications": None}})
    chat.model.will(do(pushes=[push("psst")], environment=True), final("Done."))
    await chat.send("Ask the peer")
    assert [row.source for turn in await chat.settle() for row in turn.inputs] == ["telegram"]
    names = chat.model.last.news.split()
    assert "GREETING" in names and not {"TELEGRAM_BOT_TOKEN", "LASTWORD_HOME"} & set(names)


async def test_codex_accepts_tools_with_unusual_names_and_schemas(chat, tmp_path):
    pair = {"type": "array", "items": [{"type": "string"}, {"type": "number"}]}
    schemas = [
        {"type": "object", "properties": {"pair": pair}},
        {"type": "object", "properties": {"a": {"$ref": "#/$defs/a"}}, "$defs": {"a": True}},
        {"type": "object", "properties": {"a": {"type": ["string", "null"]}, "b": {"type": "any"}}},
    ]
    tools = [
        {"name": name, "inputSchema": schema, "description": "d" * 5000}
        for name, schema in zip(("files/read all", "mcp", "é" * 80), schemas, strict=True)
    ]
    source = bare(tmp_path, tools=tools, instructions="Be kind. " * 500)
    chat.configure(sources={"my peers.v2": source, "gone": {"command": "no-such-bridge"}})
    chat.clock.pause()
    chat.model.will(call("source_my_peers_v2", "files_read_all", {}), final("Done."))
    await chat.send("Hello")
    assert sum(name.startswith("source_") for name in chat.model.last.tools) == 3
    assert "files/read all" in chat.model.last.news


async def test_extreme_schemas_and_arguments_do_not_break_a_conversation(chat, tmp_path):
    add, drop = arguments(text={"type": "string"}), arguments(id={"type": "integer"})
    tools = [
        tool("deep", inputSchema=nested(70)),
        tool("deepest_allowed", inputSchema=nested(31)),
        tool("choice", inputSchema={"type": "object", "oneOf": [add, drop]}),
        tool("wide", inputSchema=arguments(n={"maximum": 10**30, "minimum": float("-inf")})),
    ]
    chat.configure(sources={"peers": bare(tmp_path, tools=tools)})
    long_number = call("source_peers", "wide", '{"n": 1' + "0" * 5000 + "}")
    chat.model.will(long_number, final("Done."), final("Still here."))
    await chat.send("Hello")
    assert "0" * 5000 in chat.model.last.news
    offered = {name: spec for name, spec in chat.model.last.tools.items() if "source_" in name}
    assert len(offered) == 3 and "source_peers.deep" not in offered
    choice = offered["source_peers.choice"]["parameters"]
    assert "oneOf" not in choice and set(choice["properties"]) == {"text", "id"}
    await chat.restart()
    await chat.send("And now?")
    assert chat.texts == ["Done.", "Still here."]
    assert len({request.thread for request in chat.model.requests}) == 1


async def test_a_push_with_half_an_emoji_arrives(chat):
    chat.model.respond = lambda request: skip()
    chat.configure(sources={"peers": bare(chat.folder, pushes=[push("cut \ud83d")])})
    await settled(chat, 1)
    assert "cut ?" in chat.model.last.news


async def test_two_senders_may_use_one_message_id(chat):
    chat.model.respond = lambda request: skip()
    pushes = [push(f"from {name}", message_id="1", sender_id=name) for name in "aab"]
    chat.configure(sources={"peers": bare(chat.folder, pushes=pushes)})
    await chat.start()
    await chat.until(lambda: chat.rows("SELECT id FROM inbox WHERE text = 'from b'"))
    assert [row.text for row in chat.rows("SELECT text FROM inbox")] == ["from a", "from b"]
