"""The relay lets the real Codex run scripts that notify against a strict provider."""

import json
import logging
import re
from collections import Counter
from itertools import pairwise

import pytest

from lastword.testing import call, code, final, prose, provider_error

PRAGMA = '// @exec: {"yield_time_ms": 50}\n'


@pytest.fixture(autouse=True)
def code_mode(chat):
    chat.configure_codex(model=None)


def duplicated(request):
    ids = Counter(item["call_id"] for item in request.items if "output" in item)
    return [call_id for call_id, count in ids.items() if count > 1]


def strictly(chat, *steps):
    """Make the model play these steps, but refuse any request with two results for one call."""
    script = iter(steps)

    def respond(request):
        if twice := duplicated(request):
            return provider_error(400, f"Duplicate tool result for {twice[0]}")
        step = next(script)
        return step(request) if callable(step) else step

    chat.model.respond = respond


def suite(name, result):
    """Return a script that notifies `result` once the test creates the file `name`."""
    wait = {"cmd": f"until [ -e {name} ]; do sleep 0.02; done", "yield_time_ms": 30_000}
    return code(f"{PRAGMA}await tools.exec_command({json.dumps(wait)}); notify({result!r});")


def cells(request):
    """Return the cell ids in a request, in the order in which the scripts started."""
    return re.findall(r"Script running with cell ID (\S+)", request.text)


def two_suites(chat):
    """Return the steps for two scripts, of which foo starts first and bar ends first."""

    def finish(name, index):
        def step(request):
            (chat.workspace / name).touch()
            return call(None, "wait", {"cell_id": cells(request)[index], "yield_time_ms": 30_000})

        return step

    foo, bar = suite("foo", "42 passed"), suite("bar", "44 passed")
    return foo, bar, finish("bar", 1), finish("foo", 0)


async def test_without_the_relay_a_strict_provider_refuses_a_notification(chat):
    strictly(chat, code('notify("early"); text("result");'))
    turn = await chat.send("Run it")
    assert turn.outcome == "failed" and "Duplicate tool result" in chat.texts[-1]

    # The relay can be turned on for a thread that is stuck like this.
    await chat.stop()
    chat.configure(relay={"late_outputs": "attribute"})
    strictly(chat, final("Unstuck."))
    await chat.start()
    await chat.send("Again")
    assert chat.texts[-1] == "Unstuck."
    assert re.search(r'<notify call="exec call number 1" [^>]*>early<', chat.model.last.text)
    assert len({request.thread for request in chat.model.requests}) == 1

    strictly(chat, prose("A summary."))
    await chat.send("/compact")
    await chat.receives("Compacted.")
    assert ">early</notify>" in chat.model.last.text


@pytest.mark.slow
async def test_notifications_of_two_concurrent_scripts_each_name_the_right_cell(chat, caplog):
    caplog.set_level(logging.DEBUG, "lastword.runtime")
    chat.env["MOCK_KEY"] = "key-for-the-upstream"
    chat.configure_codex(model_providers={"mock": {"env_key": "MOCK_KEY"}})
    chat.configure(relay={"late_outputs": "attribute"})
    config = (chat.codex_home / "config.toml").read_bytes()
    strictly(chat, *two_suites(chat), final("foo 42, bar 44."), final("Still here."))
    await chat.send("Run both suites")
    foo, bar = cells(chat.model.last)
    assert [text for text in chat.model.last.texts if text.startswith("<notify")] == [
        f'<notify cell_id="{bar}">44 passed</notify>',
        f'<notify cell_id="{foo}">42 passed</notify>',
    ]
    assert foo != bar and sum("Script completed" in r for r in chat.model.last.results) == 2

    await chat.restart()  # The relay now has another port.
    await chat.send("And now?")
    assert chat.texts == ["foo 42, bar 44.", "Still here."]
    for earlier, later in pairwise(chat.model.requests):
        assert later.items[: len(earlier.items)] == earlier.items
    assert chat.model.last.headers["Authorization"] == "Bearer key-for-the-upstream"
    assert "key-for-the-upstream" not in caplog.text
    assert (chat.codex_home / "config.toml").read_bytes() == config


@pytest.mark.slow
async def test_merge_joins_adjacent_outputs_and_refuses_interleaved_ones_with_a_notice(chat):
    chat.configure(relay={"late_outputs": "merge"})
    strictly(chat, code('notify("one"); notify("two"); text("result");'), final("Merged."))
    await chat.send("Run it")
    [output] = chat.model.last.results
    assert re.search(r"Script completed.*result\none\ntwo", output, re.DOTALL)

    strictly(chat, *two_suites(chat)[:3])
    turn = await chat.send("Run both suites")
    bar = [item for item in chat.model.last.items if item["type"] == "custom_tool_call"][-1]
    assert turn.outcome == "failed"
    assert all(words in chat.texts[-1] for words in (bar["call_id"], '"attribute"', "/new"))
    assert not any(map(duplicated, chat.model.requests))
    assert "Try again" not in chat.texts[-1]

    strictly(chat, final("Afresh."))
    await chat.send("/new")
    await chat.send("Hello")
    assert chat.texts[-1] == "Afresh."


async def test_the_built_in_provider_goes_through_the_relay(chat):
    login = {"auth_mode": "apikey", "OPENAI_API_KEY": "sk-made-up-for-a-test"}
    (chat.codex_home / "auth.json").write_text(json.dumps(login))
    chat.configure_codex(model_provider=None, openai_base_url=chat.model.url)
    chat.configure(relay={"late_outputs": "attribute"})
    strictly(chat, code('notify("early"); text("result");'), final("Done."))
    await chat.send("Run it")
    assert chat.texts == ["Done."] and ">early</notify>" in chat.model.last.news
    assert chat.model.last.headers["Authorization"] == "Bearer sk-made-up-for-a-test"
