"""A restore keeps what was decided about people, roles, invitations and grants since the backup."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from typer.testing import CliRunner

from lastword.cli import app
from lastword.testing import final, schedule, shell
from tests.team.helpers import answers, invite, outsider

pytestmark = pytest.mark.usefixtures("bot")

KEPT = "People, roles, invitations and grants stay as they were last decided"
GROUP = -1001000000002


def lastword(chat, *arguments):
    result = CliRunner().invoke(app, [*map(str, arguments)], env=chat.env, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


async def back_up(chat, *options, name="monday"):
    await chat.settle()
    await chat.flush()
    lastword(chat, "backup", *options, path := chat.home.path / name)
    return path


async def restore(chat, path):
    await chat.stop()
    return lastword(chat, "restore", path)


def sql(chat, statement):
    with closing(sqlite3.connect(chat.home.database)) as db, db:
        db.execute(statement)


def delete_database(chat):
    for path in chat.home.path.glob("lastword.db*"):
        path.unlink()


@pytest.mark.parametrize("options", [[], ["--full"]])
async def test_later_decisions_about_people_outlast_a_restore(chat, options):
    bob, nia, lee = chat.user("Bob"), outsider(chat), outsider(chat, 7002, "Lee")
    kim, in_group = outsider(chat, 7003, "Kim"), outsider(chat, 1001, "Ann", group=GROUP)
    await nia.send(f"/start {await invite(chat)}")
    await in_group.send("/allow@lastword_bot")
    used, unused = await invite(chat), await invite(chat)
    backup = await back_up(chat, *options)
    await lee.send(f"/start {used}")
    for decision in ("1002 remove", "7001 guest", f"{GROUP} remove"):
        await chat.send(f"/people telegram:{decision}")

    assert KEPT in await restore(chat, backup)

    await kim.send(f"/start {used}")
    allowed = [await answers(chat, person) for person in (bob, in_group, kim, lee)]
    assert allowed == [False, False, False, True]
    await kim.send(f"/start {unused}")
    await chat.send("/people")
    assert "(telegram:7001): guest" in chat.texts[-1] and "7003): member" in chat.texts[-1]


async def test_the_job_of_a_person_who_was_removed_since_does_not_run(chat):
    bob = chat.user("Bob")
    for person, prompt in ((bob, "Bob's tea"), (chat.owner, "The owner's tea")):
        chat.model.will(schedule(prompt, in_s=600), final("Noted."))
        await person.send("Remind me")
    backup = await back_up(chat)
    await chat.send("/people telegram:1002 remove")

    await restore(chat, backup)

    chat.model.will(final("Tea time."))
    await chat.start()
    chat.clock.advance(600)
    await chat.receives("Tea time.")
    await chat.settle()
    assert "The owner's tea" in chat.model.last.news
    assert bob.texts == ["Noted."] and len(chat.turns) == 3


async def test_decisions_survive_two_restores_in_a_row(chat):
    await chat.send("/status")
    monday = await back_up(chat)
    chat.clock.advance(60)
    await chat.send("/status")
    await chat.stop()
    sql(chat, "INSERT INTO project_grants VALUES ('/site', 'ended', '', '2026-03-01', NULL)")
    tuesday = await back_up(chat, name="tuesday")
    await chat.stop()
    sql(chat, "DELETE FROM project_grants")

    assert KEPT in await restore(chat, monday) and KEPT in await restore(chat, tuesday)

    assert chat.rows("SELECT key FROM project_grants") == []


async def test_a_full_backup_does_not_bring_back_an_old_allowlist(chat):
    bob = chat.user("Bob")
    await bob.send("/status")
    backup, old = await back_up(chat, "--full"), chat.home.config.read_text()
    await chat.stop()
    chat.configure(telegram={"allow_users": [1001]})
    assert not await answers(chat, bob)
    present = chat.home.config.read_text()

    said = await restore(chat, backup)

    [from_backup] = chat.home.path.glob("replaced-*/config.from-backup.toml")
    assert (chat.home.config.read_text(), from_backup.read_text()) == (present, old)
    assert "Your config.toml stays" in said and str(from_backup) in said


async def test_a_grant_that_was_ended_since_does_not_come_back(chat):
    bob = chat.user("Bob")
    for person in (chat.owner, bob):
        chat.model.will(shell("make", ask="To build"), final("Built."))
        asked = person.post("Build")
        await person.press("Allow for this conversation")
        await chat.turn_of(asked)
    await chat.stop()
    for key in ("ended", "standing"):
        sql(chat, f"INSERT INTO project_grants VALUES ('/site', '{key}', '', '2026-03-01', NULL)")
    backup = await back_up(chat)
    await chat.send("/new")
    await chat.stop()
    sql(chat, "DELETE FROM project_grants WHERE key = 'ended'")

    await restore(chat, backup)

    for person in (chat.owner, bob):
        await person.send("/status")
    assert ["Allowed until" in person.texts[-1] for person in (chat.owner, bob)] == [False, True]
    assert [row.key for row in chat.rows("SELECT key FROM project_grants")] == ["standing"]


@pytest.mark.parametrize("present", ["missing", "damaged", "new", "older"])
async def test_without_a_later_database_people_come_from_the_backup_and_invitations_end(
    chat, present
):
    nia, lee = outsider(chat), outsider(chat, 7002, "Lee")
    await chat.send("/status")
    older = await back_up(chat, name="sunday")
    chat.clock.advance(60)
    await nia.send(f"/start {await invite(chat)}")
    code = await invite(chat)
    await chat.stop()
    sql(chat, "INSERT INTO project_grants VALUES ('/site', 'a', '', '2026-03-01', NULL)")
    backup = await back_up(chat)
    await chat.stop()
    delete_database(chat)
    if present == "damaged":
        chat.home.database.write_text("junk" * 999)
    elif present == "older":
        shutil.copy(older, chat.home.database)
    elif present == "new":
        await chat.send("/people telegram:1002 remove")

    said = await restore(chat, backup)

    assert KEPT not in said and "check /people" in said
    await lee.send(f"/start {code}")
    assert await answers(chat, nia) and not await answers(chat, lee)
    assert await answers(chat, chat.user("Bob")) == (present != "new")
    assert len(chat.rows("SELECT key FROM project_grants")) == (present != "damaged")
