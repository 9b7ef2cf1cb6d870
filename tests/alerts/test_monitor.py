"""The owners hear of a failing channel, disk or database, and of the audit's findings."""

import itertools
import resource
import shutil
import sqlite3
from contextlib import closing
from types import SimpleNamespace
from unittest.mock import Mock, patch

import pytest

from lastword import Bot
from lastword.channels import Address, Sent, TextChannel
from lastword.runtime import monitor
from lastword.runtime.outbox.alerts import Cause, Fault
from lastword.runtime.store.reports.audit import AuditFinding
from lastword.runtime.turn.agent_faults import AgentAt
from lastword.testing import final, lost_request, server_error
from tests.alerts.helpers import assert_texts, causes, checks, get, works


class Pager(TextChannel):
    """A second channel, on which the bot has another owner."""

    name = "pager"

    def __init__(self):
        self.texts, self.trouble = [], None

    def people(self):
        return ["pat"]

    def private_chat(self, person):
        return Address(self.name, person)

    def problem(self):
        return self.trouble

    async def show(self, address, message, key):
        self.texts.append(message.text)
        return Sent(str(len(self.texts)))


@pytest.fixture
def pager(chat, bob):
    chat.use(bot := Bot())
    bot.add_channel(pager := Pager())
    chat.configure(access={"owners": ["telegram:1001", "pager:pat"]})
    return pager


async def test_a_channel_that_cannot_send_is_told_on_the_other_one(chat, bob, pager):
    await chat.start()
    chat.fail(server_error(), times=None)
    chat.clock.pause()
    bob.post("/status")
    await chat.until(chat.app.engine.outbox.failing_channels)
    await checks(chat, 270)
    assert await causes(chat) == []
    await checks(chat, 120)
    await chat.until(lambda: pager.texts)
    assert_texts(pager, "The channel telegram keeps failing. Messages cannot be sent.")

    chat.telegram.heal()
    chat.clock.resume()
    await chat.restart()
    await chat.settle()
    await checks(chat, 90)
    await chat.settle()
    for owner in (pager, chat.owner):
        assert_texts(owner, "keeps failing", "The channel telegram works again.")


async def test_a_channel_that_fails_on_and_off_is_one_fault_and_shows_no_secret(chat, bob, pager):
    await chat.start()
    for _ in range(8):
        for pager.trouble in (f"Cannot poll with {chat.telegram.token}", None):
            await checks(chat, 30)
    await chat.settle()
    assert_texts(chat.owner, "The channel pager keeps failing. Cannot poll with")
    assert chat.telegram.token not in str(chat.rows("SELECT * FROM memos")) + chat.texts[0]


async def test_short_outages_are_not_told(chat, bob, pager):
    await chat.start()
    for _ in range(2):
        for pager.trouble, seconds in (("No connection.", 240), (None, 60)):
            await checks(chat, seconds)
    await chat.settle()
    assert chat.texts == pager.texts == []


async def test_a_nearly_full_disk_is_told_once_across_a_restart(chat, bob):
    usage = SimpleNamespace(total=2e9, free=300e6)
    with patch.object(shutil, "disk_usage", return_value=usage):
        await chat.start()
        await checks(chat, 60)
        assert await causes(chat) == []  # A small disk never has a gigabyte to spare.
        usage.free = 150e6
        await checks(chat, 60)
        await chat.settle()
        await chat.restart(crash=True)
        await checks(chat, 90)
        usage.free = 300e6
        await checks(chat, 90)
        await chat.settle()
    assert_texts(chat.owner, "nearly full: 150 MB are left", "has room again")


@pytest.mark.slow
async def test_the_owner_is_told_even_if_the_disk_is_too_full_for_a_commit(chat, bob):
    await chat.settle()
    chat.fail(lost_request(), chat=chat.owner.id)
    chat.model.will(final("Stored at last."))
    room = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, room[1]))
    try:
        bob.post("Hello")
        await chat.until(lambda: chat.app.assembly.store.writer.problem)
        await checks(chat, 420)
        await chat.receives("I cannot write to my database")
        assert await causes(chat) == ["store"]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, room)
    await bob.receives("Stored at last.")
    await checks(chat, 90)
    await chat.settle()
    assert_texts(chat.owner, "I cannot write", "I can write to my database again.")


async def test_the_checks_run_by_themselves_and_outlive_an_error(chat, bob, monkeypatch, caplog):
    for name in ("CHECK_EVERY_S", "AUDIT_EVERY_S"):
        monkeypatch.setattr(monitor, name, 0.01)
    monkeypatch.setattr(monitor, "audit", audit := Mock(side_effect=ValueError("a damaged row")))
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(total=1e12, free=9e8))
    await chat.start()
    await chat.receives("nearly full")
    await chat.until(lambda: audit.call_count > 1)
    assert "a damaged row" in caplog.text


async def test_a_finding_that_lasts_is_told_once(chat, bob):
    def set_outcome(outcome):
        with closing(sqlite3.connect(chat.home.database)) as db, db:
            db.execute("UPDATE turns SET outcome = ?", [outcome])

    async def audits(count):
        for _ in range(count):
            await chat.app.assembly.monitor.check_audit()
        await chat.settle()

    def with_one_passing_finding(*arguments):
        result = real_audit(*arguments)
        result.findings.append(AuditFinding("job", next(numbers), "is overdue for a moment"))
        return result

    real_audit, numbers = monitor.audit, itertools.count()
    with patch.object(monitor, "audit", side_effect=with_one_passing_finding):
        await works(chat, bob)
        await audits(1)
        assert chat.texts == []
        set_outcome("failed")
        await audits(2)
        assert await causes(chat) == ["audit"]
        set_outcome("answered")
        await audits(1)
    assert_texts(chat.owner, "has findings (1)", "no findings any more")


async def test_the_fault_of_a_part_that_is_no_longer_used_fails_no_probe(chat, bob):
    await chat.start()
    faults = [
        Fault(Cause.CHANNEL, "pager", {"name": "pager", "detail": ""}),
        AgentAt("codex", "Codex").fault(Cause.NO_CREDIT),  # The bot has it, but runs the fake one.
        AgentAt("removed", "Removed").fault(Cause.SANDBOX),
    ]
    for fault in faults:
        chat.app.engine.alerts.open(fault)
    await chat.settle()
    await chat.restart()
    assert len(chat.app.engine.alerts.faults()) == 3
    assert (await get(chat, "/healthz?strict"))[0] == 200
    assert "lastword_fault{" not in (await get(chat, "/metrics"))[1]
