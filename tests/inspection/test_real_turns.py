"""The reports and the docs' examples work on a database that the real bot and Codex wrote."""

import re
import shlex
from unittest.mock import ANY

import aiohttp
from aiohttp.test_utils import unused_port

from lastword.inspect.summary import verdict
from lastword.inspect.timeline import entries
from lastword.runtime.store.reports.audit import audit
from lastword.runtime.store.reports.history import History
from lastword.testing import (
    Gate,
    final,
    flood_wait,
    lost_response,
    message,
    prose,
    provider_error,
    shell,
    skip,
)
from tests.doc_examples import examples
from tests.polling import eventually


def timeless(text):
    for varying in (
        r"\d{4}-\d\d-\d\d [\d:.]+",
        r"/\S+/backups/lastword-[\d-]+",
        r"(?m)^ *\d+\.\d{3} ",
        r"(?<!wait of )\b(\d+ min( \d+ s)?|[\d.]+ (m?s|MB))\b",
        r"\[\]|: waited|(?<=message )\d+",  # a slow turn's status message takes an id
    ):
        text = re.sub(varying, "", text)
    return " ".join(text.split())


async def troubled_turn(chat):
    (chat.workspace / "backup.log").write_text("No space left on device\n")
    chat.model.will(shell("tail -n 1 backup.log"), final("The disk is full."))
    chat.fail(flood_wait(8), lost_response(), text="The disk is full")
    await chat.send("Why did the backup fail?")


async def test_a_flood_wait_and_a_lost_response_are_explained_as_the_docs_show(
    chat, lastword, tmp_path, monkeypatch
):
    await troubled_turn(chat)
    monkeypatch.chdir(tmp_path)

    shown = "".join(
        examples("guides/inspecting.md", "console") + examples("guides/backups.md", "console")
    )
    assert "Sending met a flood wait of 8 s and a lost response" in timeless(shown)
    for example in shown.split("$ lastword ")[1:]:
        command, _, expected = example.partition("\n")
        where = [] if command.startswith("prune") else ["--database", chat.home.database]
        output = timeless(lastword(*shlex.split(command), *where))
        if expected.endswith("...\n"):
            assert output.startswith(timeless(expected.removesuffix("...\n")))
        else:
            assert output == timeless(expected)


async def test_the_queries_in_the_docs_answer_their_questions(chat):
    await troubled_turn(chat)
    chat.model.will(provider_error("usage_limit_reached"), gate := Gate(), final("Here."))
    failed = await chat.send("And now?")
    chat.post("Still there?")
    await gate.reached()
    await chat.flush()

    answers = [
        [tuple(vars(row).values()) for row in chat.rows(query)]
        for query in examples("reference/tables.md", "sql")
    ]

    assert answers == [
        [("telegram:1001", "Ann", "Still there?", ANY)],
        [(failed.error, 1)],
        [(1, ANY)],
        [("flood_wait", 1), ("lost", 1)],
        [(1, "tail -n 1 backup.log", 0)],
        [("telegram:1001", 200, 20)],
    ]
    assert 8 <= answers[2][0][1] < 600
    gate.open()
    await chat.settle()


async def test_each_turn_outcome_is_summarized_and_passes_the_audit(chat):
    def story(turn):
        return History(chat.home.database).turn_detail(turn.id)

    chat.model.will(message("Done."))
    assert "without saying whether it was final" in verdict(story(await chat.send("One")))

    chat.model.will(prose("Thinking aloud."), prose("Still no tool."))
    assert "even after a reminder" in verdict(story(await chat.send("Two")))

    chat.model.will(skip())
    assert verdict(story(await chat.event("CI is green"))).endswith("so it skipped.")

    chat.model.will(provider_error("usage_limit_reached"))
    sentence = verdict(story(await chat.send("Three")))
    assert re.fullmatch(r"The turn failed: .*limit.*\. The chat got a notice\.", sentence)

    chat.model.will(shell("echo hi", ask="To greet"), gate := Gate(), final("Unsaid."))
    asked = chat.post("Four")
    await chat.receives("To greet")
    await chat.until(lambda: chat.app.engine.asking)
    await chat.flush()
    assert "it waits for a person to answer" in verdict(story(chat.turns[-1]))
    await chat.press("Allow")
    await gate.reached()
    chat.post("/stop")
    stopped = story(await chat.turn_of(asked))
    assert verdict(stopped) == "A person stopped the turn. The chat got a notice."
    assert ("Approval", "Ann answered “Allow”") in [(e.title, e.note) for e in entries(stopped)]
    assert all(entry.end is not None for entry in entries(stopped))
    chat.model.forget()

    await chat.settle()
    report = audit(chat.home.database, chat.clock.now())
    assert report.findings == []
    assert report.inputs == {"answered": 2, "skipped": 1, "notice": 3}


async def test_the_running_bot_serves_its_health_and_its_metrics(chat):
    chat.configure(http={"port": (port := unused_port())})
    await troubled_turn(chat)

    async with aiohttp.ClientSession(f"http://127.0.0.1:{port}") as client:

        async def failing():
            async with client.get("/healthz") as response:
                return response.status, (await response.json())["failing"]

        assert await failing() == (200, [])
        metrics = (await (await client.get("/metrics")).text()).splitlines()
        assert 'lastword_turns_total{outcome="answered"} 1.0' in metrics
        assert "lastword_send_attempts_total 3.0" in metrics
        assert "lastword_loaded_conversations 1.0" in metrics

        async def reports_the_outage():
            return await failing() == (503, ["intake"])

        async with chat.telegram.outage():
            await eventually(reports_the_outage)
