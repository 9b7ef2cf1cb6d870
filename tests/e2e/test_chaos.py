"""Runs a small chaos benchmark, and tests its judge and a fault that larger runs found."""

import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from benchmarks.chaos_judge import IDLE, MARK, WHOLE, carries, judge
from lastword.runtime.agents.codex import launch
from lastword.testing import final
from lastword.testing.fake_telegram.server import ApiCall
from lastword.testing.fake_telegram.state import File, Room

CHAOS = Path(__file__).parents[2] / "benchmarks" / "chaos.py"


@pytest.mark.slow
def test_a_small_chaos_run_keeps_the_promise(tmp_path):
    options = "--seed 1 --messages 40 --conversations 5 --kills 3 --rate 5 --json"
    command = [sys.executable, CHAOS, *options.split(), "--keep", tmp_path / "run"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.stdout, run.stderr
    report = json.loads(run.stdout)  # the exit code judges speed too, which is not for a test
    assert {name: cases for name, cases in report["broken"].items() if cases} == {}
    assert sorted(report["kills"]) == ["Codex", "Lastword", "both"]
    assert report["faults"] and report["answered"]
    assert report["answered"] + report["ended in a notice"] == 40


@pytest.mark.parametrize(
    ("chat", "found"),
    [
        ("Q1, Q2, P1, A1.1/1 A2.1/2, A2.2/2", {"answered": 2}),
        ("Q1, P1", {"lost": 1}),
        ("Q1, A1.1/2", {"lost": 1}),
        ("Q1, Q2, A2.1/1", {"answered": 1, "lost": 1}),
        ("Q1, A1.1/1, A1.1/1", {"answered": 1, "unmarked": 1}),
        ("Q1, A1.1/1 ↻, A1.1/1", {"answered": 1, "marked_firsts": 1, "unmarked": 1}),
        ("Q1, A1.1/1, Q2, A1.1/1 A2.1/1", {"answered": 2, "unmarked": 1}),
        ("Q1, P1, P1, A1.1/1", {"answered": 1, "unmarked": 1}),
        ("Q1, A1.1/1, A1.1/1 ↻", {"answered": 1, "marked": 1}),
        ("Q1, A1.1/1, on Z1.1", {"answered": 1}),
        ("Q1, A1.1/1, on Z1.1, on Z1.1", {"answered": 1, "unmarked": 1}),
        ("Q1, A1.1/2, file: A1.2/2", {"answered": 1}),
        ("Q1, A1.1/2, file: A1.2/2, file: A1.2/2", {"answered": 1, "unmarked": 1}),
        ("Q1, A1.1/2, A1.2/2, A1.1/2 ↻, A1.2/2", {"answered": 1, "marked": 1, "unmarked": 1}),
        (f"Q1, A1.1/2, {WHOLE} A1.1/2 A1.2/2", {"answered": 1}),
        (f"Q1, {WHOLE} A1.1/1, {WHOLE} A1.1/1, A1.1/1", {"answered": 1, "unmarked": 2}),
        ("Q1, chat: A1.1/1", {"lost": 1, "misrouted": 1}),
        ("Q1, topic: A1.1/1", {"lost": 1, "misrouted": 1}),
        (f"Q1, A1.1/1, {IDLE}", {"answered": 1, "needless": 1}),
        ("Q1, Thinking · 5 s", {"lost": 1}),
        ("Q1, Sorry, Sorry ↻", {"noticed": 1, "notices": 1, "marked": 1}),
        ("Q1, Sorry, Sorry", {"noticed": 1, "notices": 1, "unmarked": 1}),
        ("Q1, Q2, Sorry, Sorry", {"noticed": 2, "notices": 2}),
        ("Q1, Sorry, Q2, Sorry", {"noticed": 2, "notices": 2}),
        ("Q1, Sorry, Q2", {"noticed": 1, "notices": 1, "lost": 1}),
        ("Q1, Q2, A2.1/1, Q3, Sorry", {"lost": 1, "answered": 1, "noticed": 1, "notices": 1}),
    ],
)
def test_the_judge_detects_each_lost_repeated_or_misrouted_message(chat, found):
    here, there, asked, shown = Room(1, "Ann"), Room(2, "Bob"), [], []
    for line in chat.split(", "):
        where, _, text = line.rpartition(": ")
        message = (there if where == "chat" else here).add({}, 0)
        message.text, message.topic = text.replace("↻", MARK), 7 if where == "topic" else None
        if where == "file":
            message.text, message.file = "", SimpleNamespace(data=text.encode())
        (asked if text.startswith("Q") else shown).append(message)
    verdict = judge(asked, shown)
    assert {name: len(cases) for name, cases in vars(verdict).items() if cases} == found


@pytest.mark.parametrize(
    ("params", "carried"),
    [
        ({"text": "A7.1/2 and"}, True),
        ({"text": "so on Z7.1"}, True),
        ({"document": File("document", "answer-7.txt", b"A7.2/2")}, True),
        ({"document": File("document", "answer-8.txt", b"A8.2/2")}, False),
        ({"text": "P7"}, False),
        ({"action": "typing"}, False),
    ],
)
def test_the_judge_recognizes_any_part_of_an_answer_in_a_call(params, carried):
    assert carries(ApiCall("send", params, 0), "A7.1/2 and so on Z7.1") is carried


async def test_a_codex_that_is_killed_as_it_first_starts_is_started_again(chat, monkeypatch):
    real, once = launch.command, [["sh", "-c", "kill -KILL $$"]]
    monkeypatch.setattr(launch, "command", lambda *more: once.pop() if once else real(*more))
    chat.model.will(final("Hello."))
    await chat.send("Hi")
    assert (once, chat.texts) == ([], ["Hello."])
