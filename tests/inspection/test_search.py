"""The full-text search finds every turn, before and after it is indexed."""

import json
import sqlite3
from contextlib import closing
from importlib.resources import files
from runpy import run_path
from unittest.mock import patch

import pytest

from lastword.runtime.maintenance import INDEX_EVERY_S
from lastword.runtime.store.backup import prepare_restore, snapshot
from lastword.runtime.store.reports.history import Filter, History
from lastword.runtime.store.search import index_batch
from lastword.testing import final
from tests.inspection.records import DAY


def found(lastword, *words):
    lines = lastword("search", "--json", *words).splitlines()
    rows = [json.loads(line) for line in lines if line.startswith("{")]
    return [row["id"] if row["found"] == "turn" else row["text"] for row in rows]


def index(records):
    while index_batch(records.path, batch=2):
        pass


@pytest.mark.slow
@pytest.mark.parametrize("indexed", [False, True])
def test_search_finds_text_in_every_field(records, lastword, indexed):
    voice = {"name": "voice.ogg", "transcript": "Позвони бухгалтеру"}
    records.turn("", details={"attachments": [{"name": "Q3 budget.xlsx"}, voice]}, age=99)
    records.turn("Why did the nightly backup fail?", "磁盘已满", age=98)
    records.turn('Die Straße is 100% "zu"\0after', conversation="telegram:-1002/7", age=97)
    failed = records.turn(outcome="failed", error="usage limit", age=96)
    sent = {"files": ["/home/outgoing/1/chart.png"]}
    records.send(turn_id=failed, state="failed", error="Chat_restricted", details=sent)
    reply = records.send("Dropped 1 waiting message.", intent="notice")
    records.input("and the logs?", sender="Zoë", reply_id=reply, settled_at=records.ago(1))
    if indexed:
        index(records)
        assert records.sql("SELECT * FROM search_queue") == []

    expected = {
        "БУХГАЛТЕР": [1],
        "budget.xls": [1],
        "fail nightly": [2],
        "ackup 磁盘": [2],
        "满": [2],
        "strasse": [3],
        "%": [3],
        '"zu"': [3],
        "after": [3],
        "1002": [3],
        "usage chat_restricted": [4],
        "chart.png": [4],
        "zoË": ["and the logs?"],
        "zoe": ["and the logs?"],
        "“nightly backup”": [2],
        '"backup nightly"': [],
        '"fail? ada"': [],  # The sender's name is another field.
        "#2": [2],
        "#2 strasse": [],
        "\u0301": [],
        "dropped": ["and the logs?"],
        "the": [2, "and the logs?"],
        "outgoing": [],
        "transcript": [],
        "backup budget": [],
        "backup*": [],
        "telele": [],
        "qz": [],
    }
    assert {text: found(lastword, text) for text in expected} == expected
    assert found(lastword, "-n", 2, "e") == [4, "and the logs?"]
    assert lastword("turns", "--search", "logs") == "No turns match.\n"
    assert "Позвони" not in lastword("turns", "--search", "e", "--outcome", "failed")
    assert "no turn" in (said := lastword("search", "the", "logs"))
    assert "The bot replied “Dropped 1 waiting message.”" in said
    assert lastword("search", "chart").endswith("│ chart.png\n")
    assert "give a word" in lastword("search", " ", exit_code=2)


def test_an_entry_that_changes_after_indexing_is_found_once(records, lastword):
    turn = records.turn("deploy")
    index(records)
    records.send("a late word", turn_id=turn)
    assert found(lastword, "deploy") == found(lastword, "late") == [1]
    index(records)
    assert found(lastword, "deploy") == found(lastword, "late") == [1]


def test_an_index_of_an_earlier_release_is_rebuilt_and_keeps_no_old_terms(records, lastword):
    records.turn("Zoë didn’t call", age=40 * DAY)
    index(records)
    records.sql("UPDATE search_index SET text = 'zoë didn’t call'")  # as 0.2.0 folded it
    with closing(sqlite3.connect(records.path)) as db, db:
        [migration] = files("lastword.migrations.versions").glob("*_fold_accents.py")
        with patch("alembic.op.execute", db.execute):
            run_path(str(migration))["upgrade"]()

    assert found(lastword, "zoe", "didn't") == [1]
    index(records)
    assert found(lastword, "zoe", "didn't") == [1]
    lastword("prune", "--older-than", "30d")
    assert records.sql("SELECT * FROM search_terms") == []
    assert "oë".encode() not in records.path.read_bytes()


def test_follow_applies_the_search_filter(records):
    steps = History(records.path).follow(Filter(search="ploy"))
    assert next(steps) == []
    records.turn("lunch")
    records.turn("Deploy")
    assert [summary.turn.id for summary in next(steps)] == [2]


def test_the_index_survives_a_backup_and_keeps_nothing_that_was_pruned(records, lastword, tmp_path):
    records.turn("секрет one", age=40 * DAY)
    records.input("секрет two", age=40 * DAY, settled_at=records.ago(40 * DAY), dropped="removed")
    records.turn("public")
    index(records)
    (backup := tmp_path / "backup.db").touch()
    snapshot(records.path, backup)
    prepare_restore(backup, restored := tmp_path / "restored.db", replacing=records.path)
    assert found(lastword, "секрет", "--database", restored) == ["секрет two", 1]

    lastword("prune", "--older-than", "30d")

    assert (found(lastword, "секрет"), found(lastword, "public")) == ([], [2])
    assert "сек".encode()[1:] not in records.path.read_bytes()
    records.sql("INSERT INTO search_index (search_index) VALUES ('integrity-check')")


async def test_the_running_bot_indexes_finished_turns(chat):
    chat.use_fake_agent()
    chat.model.will(final("The disk is full."))
    await chat.send("Why?")

    def indexed():
        with closing(sqlite3.connect(chat.home.database)) as db:
            return db.execute("SELECT rowid FROM search_index('ful')").fetchall()

    assert indexed() == []
    chat.clock.elapse(INDEX_EVERY_S)
    await chat.until(indexed)
