"""`lastword turns` and `lastword stats` filter, format and report errors correctly."""

import json
import os
import re
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from lastword.runtime.store.reports.history import Filter, History
from lastword.runtime.utils.errors import LastwordError
from tests.inspection.records import DAY, HOUR

LASTWORD = Path(sys.executable).with_name("lastword")
READERS = [["turns"], ["turns", "show", 1], ["stats"], ["audit"], ["inspect"]]


def overwrite(records, old, new):
    records.path.write_bytes(records.path.read_bytes().replace(old, new.ljust(len(old))))


def listed(lastword, *options):
    lines = lastword("turns", "--json", *options).splitlines()
    return [json.loads(line)["id"] for line in lines if line.startswith("{")]


def test_turns_are_filtered(records, lastword):
    records.turn("Привет, МИР", age=3 * DAY)
    records.turn(outcome="failed", error="usage limit", age=2 * DAY)
    records.turn(said="It is 100% done", conversation="telegram:-100/7", age=HOUR)
    records.turn(outcome=None)

    assert listed(lastword) == [1, 2, 3, 4]
    assert listed(lastword, "-n", 2) == [3, 4]
    assert listed(lastword, "--outcome", "failed") == [2]
    assert listed(lastword, "--outcome", "open") == [4]
    assert listed(lastword, "--conversation", "telegram:-100/7") == [3]
    assert listed(lastword, "--conversation", "1001", "--since", "2.5d") == [2, 4]
    assert listed(lastword, "--since", records.ago(2 * DAY), "--until", "30m") == [2, 3]
    assert listed(lastword, "--since", "9999999w") == [1, 2, 3, 4]
    assert listed(lastword, "--search", "мир") == [1]
    assert listed(lastword, "--search", "Usage") == [2]
    assert listed(lastword, "--search", "%") == [3]
    assert lastword("turns", "--until", "1w") == "No turns match.\n"


@pytest.mark.parametrize(
    ("option", "value", "hint"),
    [
        ("--since", "yesterday", "neither an age"),
        ("--until", "0001-01-01", "neither an age"),
        ("--conversation", "a b", "telegram:CHAT"),
        ("--outcome", "good", "answered"),
    ],
)
def test_a_bad_filter_is_refused_with_the_valid_forms(lastword, option, value, hint):
    assert hint in lastword("turns", option, value, exit_code=2)


def test_follow_reports_each_opening_and_ending_once(records):
    first = records.turn(outcome=None)
    everything = History(records.path).follow(Filter())
    answered = History(records.path).follow(Filter(outcome="answered"))

    def step(steps):
        return [(summary.turn.id, summary.turn.outcome) for summary in next(steps)]

    assert (step(everything), step(answered)) == ([(1, None)], [])
    assert (step(everything), step(answered)) == ([], [])
    records.turn(outcome="failed")
    records.turn(outcome=None)
    assert (step(everything), step(answered)) == ([(2, "failed"), (3, None)], [])
    records.end(first)
    assert (step(everything), step(answered)) == ([(1, "answered")], [(1, "answered")])
    assert (step(everything), step(answered)) == ([], [])


@pytest.mark.parametrize("ending", ["interrupt", "closed pipe"])
def test_follow_streams_into_a_pipe_and_ends_quietly(records, ending):
    records.turn("first")
    with subprocess.Popen(
        [LASTWORD, "turns", "--follow", "--json"],
        env=os.environ | {"LASTWORD_HOME": str(records.path.parent)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert json.loads(process.stdout.readline())["input"] == "first"
            if ending == "interrupt":
                process.send_signal(signal.SIGINT)
            else:
                process.stdout.close()
                records.turn("second")
            process.wait(30)
            assert process.stderr.read() == b""
        finally:
            process.kill()


def test_control_characters_and_markup_stay_text(records, lastword):
    records.turn_full_of("[red]a\x1b[2J\x07\r\x9b\u202e\n    0.001  turn   Ended: answered")
    for command in (["turns"], ["turns", "show", 1], ["stats"]):
        output = lastword(*command)
        assert r"[red]a\x1b[2J\x07\r\x9b\u202e" in output
        assert output.replace("\n", "").isprintable()
        assert not re.search(r"^\s*0.001  turn", output, re.MULTILINE)
    assert lastword("turns", "show", 1, "--json").isascii()


def test_long_text_is_cut_visibly_and_whole_in_json(records, lastword):
    records.turn(said="x" * 5000)
    assert "… 3,800 more characters in --json" in lastword("turns", "show", 1)
    story = json.loads(lastword("turns", "show", 1, "--json"))
    assert story["deliveries"][0]["text"] == "x" * 5000


def test_reading_neither_waits_for_a_writer_nor_writes(records, lastword):
    records.turn()
    with closing(sqlite3.connect(records.path)) as bot:
        bot.execute("PRAGMA journal_mode = WAL")
        version = bot.execute("PRAGMA data_version").fetchone()
        bot.execute("DELETE FROM turns")
        assert listed(lastword) == [1]
        assert lastword("stats").startswith("1 turn since")
        bot.rollback()
        assert bot.execute("PRAGMA data_version").fetchone() == version


@pytest.mark.parametrize("turn", [7, 10**30])
def test_an_unknown_id_gives_a_one_line_error(lastword, turn):
    with pytest.raises(LastwordError, match=rf"^There is no turn {turn}\. .*them\.$"):
        lastword("turns", "show", turn)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda records: records.path.unlink(), "There is no database at"),
        (lambda records: records.path.write_bytes(b""), "empty or out of date"),
        (lambda records: records.path.write_bytes(b"junk" * 999), "not a database"),
        (lambda records: records.sql("UPDATE alembic_version SET version_num = '9'"), "newer"),
        (lambda records: records.sql("DROP TABLE turns"), "table turns is missing.*restore"),
        (lambda records: records.sql("DELETE FROM alembic_version"), "no schema.*restore"),
        (lambda records: os.truncate(records.path, 10_000), "malformed.*restore"),
        (lambda records: overwrite(records, b"CREATE TABLE", b"CREATE \xff"), "malformed.*restore"),
    ],
)
def test_an_unusable_database_gives_a_one_line_error(records, lastword, damage, cause):
    damage(records)
    existed = records.path.exists()
    for command in [*READERS, ["prune", "--older-than", "1d"]]:
        with pytest.raises(LastwordError, match=cause) as raised:
            lastword(*command)
        assert "\n" not in str(raised.value)
    assert records.path.exists() == existed


def test_a_corrupt_value_is_reported_as_damage(records, lastword):
    records.turn()
    records.sql("UPDATE turns SET started_at = 'rubbish'")
    for command in (["turns"], ["turns", "show", 1]):
        with pytest.raises(LastwordError, match=r"rubbish.*damaged.*lastword restore"):
            lastword(*command)


def test_stats_add_up(records, lastword):
    records.turn(age=8 * DAY, input_tokens=10**6)
    records.turn(age=2 * DAY, outcome="failed", reminders=1, model="other", input_tokens=1000)
    for seconds in range(1, 21):
        records.turn(
            took=seconds,
            input_tokens=100,
            cached_input_tokens=75,
            output_tokens=5,
            omitted_finals=2 * (seconds <= 3),
            released_by="omitted_final" if seconds <= 3 else "explicit_final",
            first_word_at=records.ago(59.75),
        )

    stats = json.loads(lastword("stats", "--json"))

    assert stats["total"] == {
        "turns": 21,
        "outcomes": {"answered": 20, "failed": 1},
        "released_by": {"explicit_final": 17, "omitted_final": 3},
        "turns_omitting_final": 3,
        "turns_reminded": 1,
        "first_word_s": {"p50": 0.25, "p95": 0.25},
        "final_s": {"p50": 10, "p95": 19},
        "model_requests": 0,
        "input_tokens": 3000,
        "cached_input_tokens": 1500,
        "output_tokens": 100,
        "cost_usd": None,
        "unpriced_tokens": 3100,
    }
    assert [day["turns"] for day in stats["by_day"].values()] == [1, 20]
    assert list(stats["by_model"]) == ["gpt-test", "other"]
    text = lastword("stats")
    assert "p50 10 s, p95 19 s" in text and "3,000 in (50% cached)" in text
    assert lastword("stats", "--since", "9d", "--until", "1d").startswith("2 turns since")
    assert lastword("stats", "--since", "1s").startswith("0 turns since")
