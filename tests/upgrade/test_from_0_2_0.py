"""A database and a backup of release 0.2.0 keep their work in flight and their access decisions.

The comment at the top of release-0.2.0/lastword.sql says what had happened to that bot.
"""

import shutil
from pathlib import Path

import pytest

from lastword.cli.backups import restore
from lastword.runtime.store import schema
from lastword.runtime.store.access import stored_access
from lastword.runtime.store.decisions import Replaced
from lastword.runtime.store.reports.audit import audit
from lastword.runtime.store.reports.history import Filter, History
from lastword.runtime.utils.clock import from_timestamp
from lastword.testing import final
from tests.team.helpers import answers, outsider
from tests.upgrade.helpers import assert_contains, contents, execute, load_dump, memos, rows

RELEASE = Path(__file__).with_name("release-0.2.0")
INVITATION_CODE = "abc8ddb52e1fd38a743725c76defd220"
GROUP = -1001000000002
ROLES = {"telegram:7001": None, "telegram:1003": "guest", "telegram:1004": None}


def load(name, folder, workspace="/srv/bot/workspace"):
    script = (RELEASE / f"{name}.sql").read_text("utf-8")
    # A new fake Telegram starts its ids again, and its updates must not pass for duplicates.
    script = script.replace("'telegram:7000000001:", "'earlier:")
    return load_dump(folder / f"{name}.db", script.replace("/srv/bot/workspace", str(workspace)))


@pytest.fixture
def old(tmp_path):
    return load("lastword", tmp_path)


def roles(path):
    return {person: decision.role for person, decision in stored_access(path).roles.items()}


def test_every_value_outlives_the_migration(old):
    before, memos_before = contents(old), memos(old)
    schema.migrate(old)
    assert schema.examine(old)
    assert_contains(old, before)
    assert memos(old) == {
        key: value for key, value in memos_before.items() if not key.startswith("access:")
    }
    assert [found.turn.id for found in History(old).turns(Filter(search="4242"))] == [1]


def test_access_memos_become_rows(old):
    schema.migrate(old)

    def values(table):
        return [tuple(row.values()) for row in rows(old, table)]

    assert values("role_decisions") == [
        ("telegram:7001", None, "2026-12-31 07:16:01.910", "telegram:7001", False, None),
        ("telegram:1003", "guest", "2026-12-31 07:15:55.297", "telegram:1003", True, None),
        ("telegram:1004", None, "2026-12-31 07:15:58.690", "telegram:1004", True, None),
    ]
    assert values("group_decisions") == [(f"telegram:{GROUP}", True, False, "Team")]
    names = {1001: "Ann", 7001: "Nia", 1003: "Gus", 1002: "Bob"}
    assert values("contacts") == [(f"telegram:{id}", names[id], f"telegram:{id}") for id in names]
    assert [invitation[1:] for invitation in values("invitations")] == [
        ("guest", "telegram:1001", "telegram:1001", "2026-12-31 07:15:59.811")
    ]


@pytest.mark.parametrize(
    "damaged",
    [
        "not JSON",
        "[]",
        '{"role": "member"}',
        '{"role": null, "at": 1e99, "chat": null, "listed": true, "named": null}',
        '{"role": null, "at": 1, "chat": null, "listed": null, "named": null}',
        '{"role": null, "at": 1, "chat": [], "listed": true, "named": null}',
    ],
)
def test_a_damaged_memo_is_kept_and_does_not_stop_the_migration(old, damaged, caplog):
    execute(old, "INSERT INTO memos VALUES ('access:person:telegram:9', ?)", damaged)
    schema.migrate(old)
    assert roles(old) == ROLES and memos(old)["access:person:telegram:9"] == damaged
    assert "access:person:telegram:9" in caplog.text


def test_commands_see_the_decisions_before_the_bot_has_migrated_the_database(old):
    before = old.read_bytes()
    assert roles(old) == ROLES
    assert old.read_bytes() == before and not [*old.parent.glob(".upgraded-*")]


@pytest.mark.parametrize("how", ["in place", "restored over the database", "restored elsewhere"])
async def test_the_bot_finishes_its_work_and_lets_in_the_same_people(chat, tmp_path, how):
    chat.use_fake_agent()
    database = load("lastword", tmp_path, chat.workspace)
    if how != "restored elsewhere":
        shutil.copy(database, chat.home.database)
    if how != "in place":
        restored = restore(load("backup", tmp_path, chat.workspace), chat.home, chat.env)
        assert (restored.history_since is Replaced.LATER) == (how == "restored over the database")
    stopped_at = from_timestamp(rows(database, "inbox")[-1]["received_at"])
    chat.clock.advance(stopped_at - chat.clock.now())
    bob, _, cy = map(chat.user, ("Bob", "Gus", "Cy"))
    chat.model.will(final("Done."), final("Tea time."))

    await chat.settle()
    chat.clock.advance(600)
    await chat.receives("Tea time.")

    assert [turn.outcome for turn in await chat.settle()] == ["answered"] * 5
    first_lines = [text.splitlines()[0] for text in chat.texts + bob.texts]
    assert first_lines == ["Done.", "Tea time.", "The answer for Bob."]
    assert audit(chat.home.database, chat.clock.now()).findings == []

    # With no later database, the restore knows neither of Nia's removal nor of the invitation.
    knows_later = how != "restored elsewhere"
    nia, lee, in_group = outsider(chat), outsider(chat, 7002), outsider(chat, 1001, group=GROUP)
    await lee.send(f"/start {INVITATION_CODE}")
    allowed = [await answers(chat, person) for person in (bob, in_group, cy, nia, lee)]
    assert allowed == [True, True, False, not knows_later, knows_later]
    await chat.send("/people")
    assert "Gus (telegram:1003): guest" in chat.texts[-1]
