"""How the commands and the bot react to a database with a damaged page."""

import sqlite3
from contextlib import closing

import pytest

from lastword.runtime.store.schema import CHECKED_AT_START
from lastword.testing import hang


def spoil(database, table, padding=0):
    with closing(sqlite3.connect(database)) as db:
        db.execute("CREATE TABLE padding AS SELECT zeroblob(?)", [padding])
        query = "SELECT rootpage, page_size FROM sqlite_master, pragma_page_size WHERE name = ?"
        page, size = db.execute(query, [table]).fetchone()
    with database.open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"x" * size)


@pytest.mark.slow
async def test_commands_report_a_damaged_database_and_suggest_a_restore(stage):
    spoil(stage.home.database, "turn_events")  # A start does not read this table.
    before = stage.home.database.read_bytes()
    words = (str(stage.home.database), "damaged", "lastword restore")
    for command in (["run"], ["audit"], ["notify", "Hello"], ["backup", "copy.db"]):
        (await stage.lastword(*command)).refuses(*words)
    doctor = await stage.lastword("doctor")
    assert doctor.code == 1 and all(word in doctor.text for word in words)
    assert stage.home.database.read_bytes() == before


@pytest.mark.slow
async def test_a_bot_with_a_large_database_stops_when_it_meets_the_damage(stage):
    spoil(stage.home.database, "turn_events", padding=CHECKED_AT_START)
    stage.model.respond = lambda _: hang()
    stage.telegram.person().post("Hello")
    result = await stage.lastword("run")
    assert result.code == 1 and "lastword restore" in result.text.splitlines()[-1]
