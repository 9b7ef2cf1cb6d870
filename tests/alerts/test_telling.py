"""Each owner hears once of a fault that a turn meets, and once of its end."""

import logging
from datetime import UTC

import pytest

from lastword.agents import Failure, FailureKind
from lastword.runtime.outbox.alerts import FORGET_AFTER_S, OWN_NOTICE_S, STEADY_S
from lastword.runtime.turn.agent_faults import FAILING_FOR_S, AgentAt
from lastword.runtime.utils.times import format_time
from lastword.testing import hang, provider_error, server_error
from tests.alerts.helpers import assert_texts, causes, checks, fails, get, works

DEAD, MENDED = "cannot answer anyone", "works again"


@pytest.mark.parametrize(
    ("error", "cause", "fix", "mended"),
    [
        (401, "login", "Renew it", MENDED),
        ("usage_limit_reached", "usage_limit", "Wait until it resets", "no longer at its"),
        (402, "no_credit", "Add credit", "accepts the account"),
    ],
)
async def test_an_accounts_fault_is_told_logged_and_shown(
    chat, bob, caplog, error, cause, fix, mended
):
    await fails(chat, bob, error)
    await fails(chat, bob, error)
    assert_texts(chat.owner, fix)
    assert [r.levelno for r in caplog.records if fix in r.getMessage()] == [logging.WARNING]
    assert await causes(chat) == [cause]
    metric = f'lastword_fault{{cause="{cause}",subject="fake"}} 1'
    assert metric in (await get(chat, "/metrics"))[1]

    await works(chat, bob)
    await works(chat, bob)
    assert_texts(chat.owner, fix, mended)
    assert await causes(chat) == [] and metric not in (await get(chat, "/metrics"))[1]


async def test_a_fault_fails_only_a_strict_probe_and_only_the_token_shows_its_words(chat, bob):
    chat.configure(http={"token": "a-made-up-http-token"})
    await works(chat, bob)
    assert await get(chat, "/healthz?strict") == (200, {"ok": True, "failing": []})
    await fails(chat, bob)
    shown = {"failing": [], "faults": [{"cause": "login"}]}
    assert await get(chat, "/healthz") == (200, {"ok": True, **shown})
    assert await get(chat, "/healthz?strict") == (503, {"ok": False, **shown})
    _, body = await get(chat, "/healthz", Authorization="Bearer a-made-up-http-token")
    assert body["faults"][0]["subject"] == "fake" and "Renew it" in body["faults"][0]["reason"]


@pytest.mark.parametrize("group", [False, True])
async def test_an_owner_whose_own_turn_failed_is_not_told_twice(chat, bob, group):
    chat.configure(access={"owners": ["telegram:1001", f"telegram:{bob.id}"]})
    chat.model.respond = lambda request: provider_error(401)
    await chat.user("Ann", group=group).send(f"@{chat.telegram.username} Hello")
    await chat.restart(crash=True)
    await fails(chat, chat.user("Cy"))
    await works(chat, chat.user("Cy"))
    assert_texts(chat.owner, *["did not accept"] * (not group), MENDED)
    assert DEAD not in "".join(chat.texts)
    assert_texts(bob, DEAD, MENDED)


async def test_an_owner_who_saw_both_in_their_own_turns_gets_nothing_more(chat, bob):
    await fails(chat, chat.owner)
    await works(chat, chat.owner)
    assert_texts(chat.owner, "did not accept", "Here.")


async def test_an_alert_keeps_its_promise_even_if_the_owners_own_turn_ends_the_fault(chat, bob):
    await fails(chat, bob)
    await works(chat, chat.owner)
    assert_texts(chat.owner, DEAD, MENDED, "Here.")


async def test_a_flapping_fault_is_told_twice_and_its_end_once_it_is_steady(chat, bob):
    for _ in range(4):
        await fails(chat, bob)
        assert await causes(chat) == ["login"]
        await works(chat, bob)
        chat.clock.advance(STEADY_S / 2)
        await checks(chat, 30)
    await chat.restart(crash=True)
    assert_texts(chat.owner, DEAD, MENDED, "This came back")
    chat.clock.advance(STEADY_S / 2)
    await checks(chat, 30)
    await fails(chat, bob)
    assert_texts(chat.owner, DEAD, MENDED, "This came back", MENDED, "I first saw this")


async def test_a_provider_is_at_fault_only_after_three_failures_in_a_row(chat, bob):
    for step in (fails, fails, works, fails, fails):
        await (step(chat, bob, 500) if step is fails else step(chat, bob))
    assert chat.texts == []
    await fails(chat, bob, 500)
    await works(chat, bob)
    assert_texts(chat.owner, "keeps failing: it has server errors", "answers again")


async def test_a_provider_that_sends_nothing_is_at_fault_too(chat, bob):
    chat.configure(agent={"stall_timeout_s": 0.05})
    chat.model.respond = lambda request: hang()
    for _ in range(3):
        await bob.send("Hello")
    await chat.receives("keeps failing: it sends nothing in time")


async def test_a_usage_limit_names_its_reset_and_ends_then(chat, bob):
    chat.configure(agent={"timezone": "UTC"})
    resets_at = int(chat.clock.now()) + 7200
    chat.model.will(provider_error("usage_limit_reached", resets_at=resets_at))
    await bob.send("Hello")
    await chat.restart()
    await checks(chat, 30)
    assert await causes(chat) == ["usage_limit"]
    chat.clock.advance(7200)
    await checks(chat, 30)
    await chat.settle()
    assert_texts(chat.owner, f"resets ({format_time(resets_at, UTC)})", "no longer at its")


async def test_an_agent_that_retries_for_minutes_is_a_fault_of_its_provider(chat, bob):
    await chat.start()
    faults = chat.app.engine._services.agent_faults
    retry = Failure(FailureKind.UNREACHABLE, "no route", will_retry=True)
    for wait_s in (0, 0, 0, FAILING_FOR_S):
        assert await causes(chat) == []
        chat.clock.elapse(wait_s)
        faults.observe(AgentAt("fake", "Fake"), retry, lambda: None)
    await chat.receives("keeps failing: the connection fails")


@pytest.mark.parametrize(("error", "told"), [(401, DEAD), (500, "chat of the visitor")])
async def test_visitors_cause_one_message_and_learn_nothing(chat, bob, error, told):
    chat.configure(agent={"profile": "assistant", "workspace": None}, access={"open": True})
    visitors = [chat.stranger(f"Customer {number}") for number in range(4)]
    for visitor in visitors:
        await fails(chat, visitor, error)
    assert_texts(chat.owner, told)
    await works(chat, visitors[0])
    assert_texts(chat.owner, told, "again")
    assert_texts(visitors[0], "Sorry", "Here.")


async def test_the_providers_words_are_not_kept_with_a_fault(chat, bob):
    chat.model.respond = lambda request: provider_error(401, "It quotes the quince.")
    await bob.send("Hello")
    await chat.settle()
    stored = chat.rows("SELECT value FROM memos WHERE key LIKE 'fault:%'")
    assert len(stored) == 1 and "quince" not in str(stored[0].value)


async def test_an_owner_who_could_not_be_written_to_is_told_once_they_have_written(chat, bob):
    await chat.start()
    chat.fail(server_error(), chat=chat.owner.id, times=None)
    chat.model.respond = lambda request: provider_error(401)
    await bob.send("Hello")
    await chat.stop()
    chat.telegram.heal()
    chat.owner.room.forbidden = "bot can't initiate conversation with a user"
    await chat.settle()
    await checks(chat, 2 * OWN_NOTICE_S)
    assert len(chat.rows("SELECT 1 FROM deliveries WHERE target = 'telegram:1001'")) == 1

    chat.unblock()
    await chat.send("/start")
    await checks(chat, 2 * OWN_NOTICE_S)
    await works(chat, bob)
    assert_texts(chat.owner, "/help", DEAD, MENDED)


async def test_only_those_who_are_owners_at_the_time_are_told(chat, bob):
    await fails(chat, cy := chat.user("Cy"))
    await chat.stop()
    chat.configure(access={"owners": [f"telegram:{bob.id}"]})
    await chat.start()
    await checks(chat, 30)
    await works(chat, cy)
    assert_texts(chat.owner, DEAD)
    assert_texts(bob, DEAD, MENDED)


async def test_a_fault_that_is_not_seen_for_a_week_is_forgotten(chat, bob):
    await fails(chat, bob)
    for step in (fails, None):
        chat.clock.advance(FORGET_AFTER_S * 0.6)
        await checks(chat, 30)
        assert await causes(chat) == ["login"]
        if step:
            await step(chat, bob)
    chat.clock.advance(FORGET_AFTER_S * 0.6)
    await checks(chat, 30)
    assert await causes(chat) == [] and len(chat.texts) == 1
