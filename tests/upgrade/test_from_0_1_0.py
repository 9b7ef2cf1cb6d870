"""The database, threads, settings and prompts of release 0.1.0 work with this release."""

import re
import shutil
import tomllib
from pathlib import Path

import pytest
from pydantic import SecretStr

from lastword.cli.backups import restore
from lastword.config.settings import load
from lastword.inspect.timeline import as_text
from lastword.runtime.store import inbox, schema
from lastword.runtime.store.connection import open_database
from lastword.runtime.store.reports.audit import audit
from lastword.runtime.store.reports.history import Filter, History
from lastword.runtime.store.search import index_batch
from lastword.runtime.utils.clock import from_timestamp
from lastword.testing import final, prose, shell, together
from tests.cli.helpers import Machine
from tests.upgrade.helpers import assert_contains, contents, execute, load_dump, memos, rows

RELEASE = Path(__file__).with_name("release-0.1.0")


@pytest.fixture
def old(tmp_path):
    return load_dump(tmp_path / "old.db", (RELEASE / "lastword.sql").read_text("utf-8"))


def test_every_value_outlives_the_migration(old):
    before = contents(old)
    schema.migrate(old)
    assert schema.examine(old)
    assert_contains(old, before)
    assert "echo 4242" in as_text(History(old).turn_detail(1))
    in_the_tables = History(old).turns(Filter(search="telegram"))
    index_batch(old)
    assert (
        rows(old, "search_index")
        and History(old).turns(Filter(search="telegram")) == in_the_tables != []
    )


def test_message_versions_move_to_pages_where_those_of_0_2_0_win(old):
    execute(old, "INSERT INTO memos VALUES ('telegram:seen:1001:0', ?)", '"3:7:2000 8:9:2001"')
    execute(old, "INSERT INTO memos VALUES ('telegram:seen:-5', ?)", '{"49": [1, 2], "50": [3, 4]}')
    schema.migrate(old)
    assert memos(old) == {
        "telegram:seen:1001:0": '"3:7:2000 8:9:2001 1:389723901:1000 6:1298772405:1002"',
        "telegram:seen_from:1001": "1",
        "telegram:seen:1002:0": '"1:62587546:1003"',
        "telegram:seen_from:1002": "1",
        "telegram:seen:-5:0": '"49:1:2"',
        "telegram:seen:-5:1": '"50:3:4"',
        "telegram:seen_from:-5": "49",
        "flood:telegram:1002": "1798287538.2070596",
    }


def test_an_edited_message_is_still_known_as_an_edit(old):
    execute(old, "UPDATE inbox SET details = json_set(details, '$.meta.edited', 'true') WHERE id=4")
    execute(old, "UPDATE inbox SET details = 'not JSON' WHERE id = 1")
    schema.migrate(old)
    with open_database(old) as db:
        waiting = inbox.unsettled(db, 0, "2026-12-27")
    assert [(item.id, item.inbound.edited) for item in waiting] == [(4, True), (5, False)]


@pytest.mark.parametrize("restored", [False, True])
async def test_the_open_turn_is_answered_and_the_unsent_final_delivered(chat, old, restored):
    if restored:
        restore(old, chat.home, chat.env)
    else:
        shutil.copy(old, chat.home.database)
    chat.clock.advance(from_timestamp(rows(old, "turn_events")[-1]["at"]) - chat.clock.now())
    bob = chat.user("Bob")
    chat.model.will(final("Done."))

    turns = await chat.settle()

    assert [turn.outcome for turn in turns] == ["answered"] * 4
    assert [text.splitlines()[0] for text in chat.texts + bob.texts] == [
        "Done.",
        "The answer for Bob.",
    ]
    assert ["may be a repeat" in text for text in chat.texts + bob.texts] == [restored] * 2
    # The threads are not part of the dump, so the history comes from the database.
    for said in ("What is the number?", "It is 4242.", "Do the work", "<sent>Half way</sent>"):
        assert said in chat.model.last.text
    assert await chat.event("The build failed.", id="7") == turns[1]
    report = audit(chat.home.database, chat.clock.now())
    assert (report.inputs, report.findings, chat.model.count) == ({"answered": 5}, [], 1)


async def test_the_old_thread_moves_whole_and_holds_the_open_turns_input_once(chat, old):
    """thread.jsonl is Ann's thread, with other paths and without Codex's own prompts."""
    shutil.copy(old, chat.home.database)
    thread = rows(old, "conversations")[0]["thread"]
    (folder := chat.codex_home / "sessions/2026/12/26").mkdir(parents=True)
    shutil.copy(RELEASE / "thread.jsonl", folder / f"rollout-2026-12-26T12-18-27-{thread}.jsonl")
    chat.clock.advance(from_timestamp(rows(old, "turn_events")[-1]["at"]) - chat.clock.now())
    chat.model.will(together(), final("Done."))

    await chat.settle()

    request = chat.model.last  # after a reminder, which gives the input once more
    assert chat.texts == ["Done."] and request.thread != thread
    assert "Output:\n4242" in request.results[0] and b"echo 4242" in request.raw
    for said in ("What is the number?", "The build failed.", "Do the work", "read this chat"):
        assert request.text.count(said) == 1, said
    assert "/srv/bot" not in request.text


@pytest.mark.slow
@pytest.mark.parametrize("project", [None, "site"])
@pytest.mark.parametrize("in_a_turn", [True, False])
async def test_the_terminals_work_goes_on_only_in_a_known_folder(tmp_path, old, project, in_a_turn):
    """Ann's chat becomes the terminal's, in which 0.1.0 took any --workspace."""
    execute(
        old, "UPDATE conversations SET id = 'terminal:local', project = ? WHERE rowid=1", project
    )
    execute(old, "UPDATE turns SET conversation = 'terminal:local' WHERE id <= 3")
    execute(
        old,
        "UPDATE inbox SET conversation = 'terminal:local', source = 'terminal',"
        " details = json_remove(details, '$.meta.sender_id') WHERE id <= 4",
    )
    if not in_a_turn:
        execute(old, "UPDATE inbox SET turn_id = NULL, handed_at = NULL WHERE id = 4")
        execute(old, "UPDATE turns SET ended_at = started_at, outcome = 'stopped' WHERE id = 3")
    (site := tmp_path / "site").mkdir()
    async with Machine(tmp_path) as stage:
        shutil.copy(old, stage.home.database)
        stage.configure(projects={"site": site})
        stage.model.will(shell("touch here"), final("Done."))

        result = await stage.lastword("chat")

    assert result.code == 0
    assert ("Done." if project else "meant for an unrecorded folder") in result.text
    assert [*tmp_path.glob("*/here")] == ([site / "here"] if project else [])


def test_every_setting_keeps_its_value():
    def compare(written, read):
        if isinstance(written, dict):
            for key, value in written.items():
                compare(value, read[key] if isinstance(read, dict) else getattr(read, key))
        elif isinstance(written, str):
            assert (
                read.get_secret_value() if isinstance(read, SecretStr) else str(read)
            ) == written
        else:
            assert (list(read) if isinstance(written, list) else read) == written

    config = RELEASE / "config.toml"
    compare(tomllib.loads(config.read_text("utf-8")), load(config))


async def test_an_edited_copy_of_the_old_prompts_still_applies(chat):
    texts = {file.stem: file.read_text("utf-8") for file in RELEASE.glob("prompts/*.md")}
    texts["chat"] += "\nAnswer like a ship's captain."
    texts["notes"] = texts["notes"].replace("You ended without", "Ahoy, you ended without")
    texts["tool"] = texts["tool"].replace("Markdown.", "Salty Markdown.")
    chat.prompts(**texts)
    chat.model.will(prose("Thinking."), final("Aye."))

    await chat.send("Hello")

    request = chat.model.last
    assert chat.texts == ["Aye."] and "like a ship's captain" in request.text
    assert "Ahoy, you ended" in request.news and "Salty Markdown." in str(request.tools)
    slots = set(re.findall(r"\{\w+\}", "".join(texts.values())))
    assert slots and [slot for slot in slots if slot in request.text] == []
