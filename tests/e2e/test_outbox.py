"""Checks that an answer arrives despite Telegram's faults, and that any repeat is marked."""

import pytest

from lastword.runtime.store.reports.audit import audit
from lastword.runtime.turn import runner
from lastword.testing import (
    Gate,
    final,
    flood_wait,
    lost_request,
    lost_response,
    progress,
    server_error,
    together,
)

MARK = "\n\n↻ may be a repeat"
DAY = 24 * 3600


def findings(chat):
    return audit(chat.home.database, chat.clock.now()).findings


@pytest.mark.slow
async def test_a_flood_wait_holds_every_call_to_its_chat_and_no_other(chat):
    chat.configure(agent={"status_after_s": 60})
    chat.clock.pause()
    seven, eight = chat.user(group=True, topic=7), chat.user(group=True, topic=8)
    group, work = seven.room.id, Gate()
    chat.fail(flood_wait(3 * DAY), chat=group)
    chat.model.will(final("Seven."), when="in seven")
    chat.model.will(work, final("Eight."), when="in eight")
    chat.model.will(final("Private."), when="in private")
    seven.post("@lastword_bot in seven")
    await chat.until(lambda: chat.turns and chat.turns[0].attempts)
    await chat.restart(crash=True)

    before = len(chat.telegram.calls)
    eight.post("@lastword_bot in eight")
    await work.reached()
    chat.clock.elapse(61)  # typing and the status message fall due
    await chat.send("in private")
    assert chat.texts == ["Private."]
    assert [call for call in chat.telegram.calls[before:] if call.chat == group] == []

    chat.clock.advance(3 * DAY)
    await chat.until(lambda: eight.status)
    work.open()
    await chat.settle()
    assert (seven.texts, eight.texts) == (["Seven."], ["Eight."])
    assert chat.turns[0].attempts == ["flood_wait", "confirmed"]


async def test_a_flood_wait_on_a_typing_action_also_delays_the_answer(chat):
    chat.clock.pause()
    work = Gate()
    chat.fail(flood_wait(60), method="sendChatAction")
    chat.model.will(work, final("Done."))
    asked = chat.post("Hello")
    await chat.until(lambda: chat.telegram.called("sendChatAction"))
    work.open()
    await chat.until(lambda: chat.clock.slept)
    chat.clock.resume()
    assert (await chat.turn_of(asked)).attempts == ["confirmed"]


@pytest.mark.slow
async def test_an_unconfirmed_final_is_resent_with_a_mark_and_progress_is_not(chat):
    for fault, shown in [
        (lost_request(), ["Done." + MARK]),
        (lost_response(), ["Done.", "Done." + MARK]),
        (server_error(500), ["Done." + MARK]),
        (server_error(502, arrives=True), ["Done.", "Done." + MARK]),
    ]:
        earlier = len(chat.texts)
        chat.fail(fault, fault)
        chat.model.will(progress("Looking"), final("Done."))
        turn = await chat.send("Go")
        assert chat.texts[earlier:] == ["Looking"] * fault.arrives + shown
        assert (turn.outcome, turn.model_requests) == ("answered", 2)
        assert "may or may not have arrived" in chat.model.last.news
    assert findings(chat) == []


async def test_a_restart_does_not_reset_the_limit_of_three_copies(chat):
    chat.clock.pause()
    chat.fail(lost_response(), text="The answer", times=None)
    chat.model.will(final("The answer."))
    asked = chat.post("Hello")
    await chat.until(lambda: chat.turns and chat.turns[0].attempts)
    await chat.crash()
    chat.clock.resume()
    assert (await chat.turn_of(asked)).outcome == "failed"
    assert chat.texts[:-1] == ["The answer.", "The answer." + MARK, "The answer." + MARK]


@pytest.mark.slow
async def test_after_a_day_of_server_errors_last_fetches_the_answer_and_its_file(chat):
    (chat.workspace / "report.txt").write_text("as it was")
    chat.fail(server_error(), method="sendDocument", times=None)
    chat.model.will(final("The report.", files=["report.txt"]), final("Next."))
    asked = chat.post("Report")
    while not chat.texts:  # a wait for each of some 300 attempts, so a slow machine has time
        made = len(chat.telegram.calls)
        await chat.until(lambda made=made: chat.texts or len(chat.telegram.calls) > made)
        assert made < 10_000, "It never gives up."
    turn = await chat.turn_of(asked)
    tries = [call.at for call in chat.telegram.called("sendDocument")]
    assert chat.clock.slept[:4] == [1, 2, 4, 8]
    assert DAY < tries[-1] - tries[0] < DAY + 400
    assert (turn.outcome, turn.model_requests) == ("failed", 1)
    [notice] = chat.texts
    assert "HTTP 502" in notice and "/last" in notice

    chat.telegram.heal()
    (chat.workspace / "report.txt").write_text("changed since")
    await chat.send("/last")
    assert (chat.texts[-1], chat.messages[-1].file.data) == ("The report.", b"as it was")
    await chat.send("Thanks")
    assert "may not have reached the chat" in chat.model.last.news
    assert findings(chat) == []


async def test_an_outage_of_hours_loses_nothing_and_reruns_nothing(chat):
    work = Gate()
    chat.model.will(work, progress("Half way"), final("Done."))
    asked = chat.post("Go")
    await work.reached()
    chat.clock.pause()
    async with chat.telegram.outage():
        work.open()
        for tries in range(1, 6):
            await chat.until(lambda tries=tries: len(chat.turns[0].attempts) >= tries)
            chat.clock.advance(6 * 3600)
        chat.clock.elapse(runner.PROGRESS_WAIT_S)
        await chat.until(lambda: len(chat.turns[0].deliveries) == 2)
        await chat.restart()
    chat.clock.resume()
    turn = await chat.turn_of(asked)
    assert (chat.texts, turn.outcome, chat.model.count) == (["Half way", "Done."], "answered", 2)


async def test_an_outage_that_drops_every_connection_uses_up_no_copies(chat):
    """A tunnel or a load balancer behaves this way when its backend is down."""
    work = Gate()
    chat.model.will(work, final("Done."))
    asked = chat.post("Go")
    await work.reached()
    chat.fail(lost_request(), method="*", times=None)
    work.open()
    await chat.until(lambda: len(chat.turns[0].attempts) > 5)
    chat.telegram.heal()
    turn = await chat.turn_of(asked)
    assert (chat.texts, turn.outcome) == (["Done." + MARK], "answered")


async def test_faults_midway_through_a_long_answer_repeat_no_earlier_part(chat):
    a, b, c, d = parts = [f"{letter} " * 1800 + "end" for letter in "abcd"]
    chat.fail(None, flood_wait(5), lost_response(), None, server_error())
    last = chat.telegram.hold(text="d d")
    chat.model.will(final("\n\n".join(parts)))
    asked = chat.post("Explain")
    await last.reached()
    await chat.restart(crash=True)
    turn = await chat.turn_of(asked)
    assert chat.texts == [a, b, b + MARK, c + MARK, d + MARK]
    assert (turn.outcome, chat.model.count) == ("answered", 1)


async def test_a_short_burst_is_not_delayed_and_a_long_one_meets_no_429(chat):
    chat.telegram.rate_limits = True
    chat.model.will(progress("1"), progress("2"), progress("3"), final("4"))
    await chat.send("Count")
    assert chat.clock.slept == []

    team, counts = chat.user(group=True), [str(n) for n in range(30)]
    chat.model.will(together(*map(progress, counts)), final("Done."))
    await team.send("@lastword_bot count")
    assert sorted(team.texts) == sorted([*counts, "Done."])
    assert 429 not in [call.status for call in chat.telegram.calls]


async def test_an_answer_arrives_even_if_its_message_or_topic_was_deleted(chat):
    topic, general = chat.user(group=True, topic=7), chat.user(group=True)

    def after_deleting_the_message(_):
        topic.delete(asked)
        return final("Still here.", reply_to=asked.id)

    def after_deleting_the_topic(_):
        chat.telegram.delete_topic(topic.room.id, 7)
        return final("Moved.", reply_to=asked.id)

    chat.model.will(after_deleting_the_message, after_deleting_the_topic)
    await chat.turn_of(asked := topic.post("@lastword_bot one"))
    assert (topic.texts, general.texts) == (["Still here."], [])
    turn = await chat.turn_of(asked := topic.post("@lastword_bot two"))
    assert general.texts == ["Moved.\n\n↪ This was meant for a topic that is closed or deleted."]
    assert turn.outcome == "answered"


@pytest.mark.parametrize("told", [True, False])
async def test_a_group_that_became_a_supergroup_keeps_its_answer_and_its_thread(chat, told):
    chat.configure(telegram={"allow_groups": [-500]})
    ann = chat.telegram.person(group=-500)

    def after_the_upgrade(_):
        chat.telegram.updates.allowed = ["message"] if told else ["callback_query"]
        chat.telegram.upgrade(-500)
        chat.telegram.updates.allowed = []
        return final("Noted.")

    chat.model.will(after_the_upgrade, final("It was 42."))
    await chat.turn_of(ann.post("@lastword_bot remember 42"))
    await chat.restart()
    await chat.turn_of(ann.post("@lastword_bot what was it?"))
    assert (ann.room.type, ann.texts) == ("supergroup", ["Noted.", "It was 42."])
    assert chat.model.requests[0].thread == chat.model.last.thread


async def test_a_blocked_bot_ends_the_turn_and_keeps_the_answer(chat):
    def after_blocking(_):
        chat.block()
        return final("The answer.")

    chat.model.will(after_blocking)
    turn = await chat.send("Hello")
    assert (turn.outcome, turn.model_requests, chat.texts) == ("failed", 1, [])
    assert "blocked" in turn.error
    chat.unblock()
    await chat.send("/last")
    assert chat.texts == ["The answer."]
    assert findings(chat) == []
