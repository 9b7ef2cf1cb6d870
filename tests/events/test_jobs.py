"""The `schedule` tool and /jobs, through the whole bot."""

import re
import shutil
import sqlite3
from contextlib import closing
from datetime import datetime

import pytest

from lastword import Bot, Context
from lastword.agents import Agent, AgentAbilities, Limits, RateLimitWindow, Ready
from lastword.runtime.store import backup
from lastword.runtime.store.pruning import prune
from lastword.runtime.store.reports.audit import audit
from lastword.runtime.utils import limits
from lastword.testing import Gate, final, hang, progress, provider_error, schedule, skip, tool

MONDAY = datetime.fromisoformat("2031-05-05T08:00:10+02:00").timestamp()
HOURLY = "0 * * * *"


@pytest.fixture(autouse=True)
def monday_morning(chat):
    chat.use_fake_agent()
    chat.configure(agent={"timezone": "Europe/Berlin"})
    chat.clock.advance(MONDAY - chat.clock.now())


async def ask_for(chat, *steps, who=None):
    chat.model.will(*steps, final("Will do."))
    return await (who or chat).send("Remind me")


async def later(chat, seconds):
    await chat.start()
    chat.clock.advance(seconds)
    return await chat.settle()


def jobs(chat):
    return [(row.fired, row.outcome) for row in chat.rows("SELECT * FROM jobs ORDER BY id")]


def findings(chat):
    return [str(finding) for finding in audit(chat.home.database, chat.clock.now()).findings]


async def test_a_reminder_fires_once_for_its_person_and_cannot_be_skipped(chat, example):
    bot = Bot()

    @bot.tool
    async def who(context: Context) -> str:
        """Say who asks."""
        return f"{context.person.id} {context.person.name}"

    chat.use(bot)
    await ask_for(chat, schedule("Check whether the deploy is green.", at="2031-05-05T09:00"))
    assert "</channel>\n<received>Mon 5 May 2031, 08:00 CEST</received>" in chat.model.last.text
    assert chat.model.last.news == "Job 1 is saved. It is due Mon 5 May 2031, 09:00 CEST (in 1 h)."
    assert len(await later(chat, 3500)) == 1
    chat.model.will(skip(), tool("who"), final("It is green."))
    await later(chat, 100)
    assert chat.model.requests[2].news.endswith(example('job="1"'))
    assert chat.model.last.results[-2].endswith("so you must answer.")
    assert chat.model.last.results[-1] == "telegram:1001 Ann"
    await chat.restart()
    await later(chat, 86_400)
    assert chat.texts == ["Will do.", "It is green."]
    assert (jobs(chat), findings(chat)) == ([(1, "fired")], [])


async def test_a_job_missed_during_downtime_fires_once_and_is_marked_late(chat):
    await ask_for(chat, schedule("Tea", in_s=60), schedule("Check", cron=HOURLY))
    await chat.crash()
    chat.clock.advance(3 * 3600 + 60)
    assert [text[:16] for text in findings(chat)] == ["job 1 was due at", "job 2 was due at"]
    chat.model.will(final("Tea, late."), skip())
    await chat.start()
    await chat.receives("Tea, late.")
    assert [turn.outcome for turn in await chat.settle()] == ["answered", "answered", "silent"]
    assert 'late="By 3 h. Say that it is late."' in chat.model.requests[-2].news
    assert 'due="Mon 5 May 2031, 09:00 CEST"' in chat.model.last.news
    assert (jobs(chat), findings(chat)) == ([(1, "fired"), (1, None)], [])


async def test_a_cron_job_survives_small_and_large_clock_corrections(chat):
    await ask_for(chat, schedule("Check", cron=HOURLY))
    chat.model.respond = lambda request: skip()
    for seconds, fired in [(3600, 1), (-1800, 1), (1800, 1), (365 * 86_400, 2), (-365 * 86_400, 2)]:
        await later(chat, seconds)
        assert jobs(chat) == [(fired, None)]
    await later(chat, 3600)
    assert jobs(chat) == [(3, None)]


async def test_a_cron_job_follows_a_changed_time_zone(chat):
    await ask_for(chat, schedule("Check", cron="0 9 * * *"))
    await chat.stop()
    chat.configure(agent={"timezone": "Europe/London"})
    await chat.start()
    await chat.send("/status")
    assert "Jobs: 1, the next on Mon 5 May 2031, 09:00 BST" in chat.texts[-1]


async def test_a_recovered_turn_adds_no_job_twice(chat):
    tea = schedule("Tea", in_s=600)
    chat.model.will(tea, gate := Gate(), hang())
    asked = chat.post("Remind me")
    await gate.reached()
    await chat.crash()
    assert jobs(chat) == [(0, None)]
    chat.model.will(tea, schedule("Tea", in_s=1200), final("Will do."))
    await chat.turn_of(asked)
    assert re.search(r"Do not add them again:\nJob 1, due .*: Tea<", chat.model.last.text)
    assert [text[:5] for text in chat.model.last.results] == ["Job 1", "Job 1", "Job 2"]


async def test_jobs_lists_and_cancels_those_of_its_own_chat(chat):
    await ask_for(chat, schedule("*Tea*", in_s=600), schedule("Check", cron=HOURLY))
    bob = chat.user("Bob")
    await bob.send("/jobs cancel 1")
    await ask_for(chat, schedule(action="cancel", id=1), schedule(action="list"), who=bob)
    assert "no such job" in chat.model.last.results[0] and "has no jobs" in chat.model.last.news
    await chat.send("/jobs")
    assert chat.texts[-1].startswith("Job 1, for Ann: *Tea*\nDue Mon 5 May 2031, 08:10 CEST")
    for answer in ("Cancelled job 1: *Tea*", "already fired or been cancelled"):
        await chat.press("Cancel job 1")
        await chat.receives(answer)
    await ask_for(chat, schedule(action="list"), schedule(action="cancel", id=2))
    assert chat.model.last.results[-2].endswith("by the rule `0 * * * *`: Check")
    await later(chat, 7200)
    assert jobs(chat) == [(0, "cancelled")] * 2


async def test_invalid_calls_and_the_job_limit_give_clear_errors(chat):
    refusals = {
        "in the past. It is Mon 5 May 2031, 08:00 CEST": schedule("Tea", at="2031-05-05T07:00"),
        "needs `prompt`": schedule(" ", in_s=5),
        "at most 4,000 characters": schedule("x" * 4001, in_s=5),
        "no argument `when`": schedule("Tea", when="soon"),
        "add, list or cancel": schedule(action="snooze"),
        "has 20 jobs": schedule("One more", in_s=600),
    }
    full = (schedule(f"Job {n}", in_s=600) for n in range(limits.JOBS))
    await ask_for(chat, *full, *refusals.values())
    for words, result in zip(refusals, chat.model.last.results[limits.JOBS :], strict=True):
        assert words in result and result.startswith("Failed")
    assert len(jobs(chat)) == limits.JOBS


async def test_a_job_from_an_event_needs_approval_and_belongs_to_the_approver(chat):
    ann, bob = chat.user("Ann", group=True), chat.user("Bob", group=True)
    add = schedule("Look again", in_s=600)
    chat.model.will(add, add, schedule(action="cancel", id=1), skip())
    event = await ann.post_event("Schedule this")
    seen = []
    for who, label in ((ann, "Deny"), (bob, "Allow"), (ann, "Deny")):
        asking = await chat.until(lambda: (m := ann.with_button("Deny")) and m not in seen and m)
        assert [*asking.buttons] == ["Allow", "Deny"] and "Look again" in asking.text
        await who.press(label, asking)
        seen.append(asking)
    await chat.turn_of(event)
    assert [text[:6] for text in chat.model.last.results] == ["Failed", "Job 1 ", "Failed"]
    [job] = chat.rows("SELECT * FROM jobs")
    assert (job.person, job.outcome) == (f"telegram:{bob.id}", None)


async def test_a_long_chain_of_jobs_needs_approval(chat):
    again = schedule("Look again", in_s=600)
    await ask_for(chat, again)
    for _ in range(limits.JOB_CHAIN):
        chat.model.will(again, final("Not yet."))
        await later(chat, 600)
    chat.model.will(again, final("I give up."))
    chat.clock.advance(600)
    await chat.press("Deny")
    await chat.settle()
    assert jobs(chat) == [(1, "fired")] * (limits.JOB_CHAIN + 1)


@pytest.mark.parametrize(
    "steps", [[schedule("B", cron=HOURLY)], [schedule("B", in_s=600), schedule("C", in_s=600)]]
)
async def test_a_job_needs_approval_to_add_several_or_recurring_jobs(chat, steps):
    await ask_for(chat, schedule("A", in_s=600))
    chat.model.will(*steps, final("Done."))
    chat.clock.advance(600)
    await chat.press("Deny")
    await chat.settle()
    assert len(jobs(chat)) == len(steps)


async def test_a_turn_takes_only_its_persons_reminder_and_cron_firings_do_not_pile_up(chat):
    ann, bob = chat.user("Ann", group=True), chat.user("Bob", group=True)
    chat.model.will(schedule("Bob's tea", in_s=600), final("Yes."))
    await bob.send("@lastword_bot Remind me")
    chat.model.will(schedule("Check", cron=HOURLY), schedule("Ann's tea", in_s=600))
    chat.model.will(gate := Gate(), progress("On it"), final("Done, and tea."))
    chat.model.will(final("Tea, Bob."), skip())
    ann.post("@lastword_bot Work")
    await gate.reached()
    chat.clock.advance(3600)
    await chat.steered("job:3:1")
    chat.clock.advance(3600)
    await chat.steered(ann.post("@lastword_bot And this"))
    gate.open()
    turns = await chat.settle()
    assert [[row.job for row in turn.inputs] for turn in turns[1:]] == [[None, 3, None], [1], [2]]


async def test_cancelling_a_cron_job_drops_its_queued_firing(chat):
    chat.model.will(schedule("Check", cron=HOURLY), gate := Gate(), final("Done."))
    chat.post("Work")
    await gate.reached()
    chat.clock.advance(3600)
    await chat.until(lambda: jobs(chat) == [(1, None)])
    await chat.send("/jobs cancel 1")
    gate.open()
    assert (len(await chat.settle()), findings(chat)) == (1, [])


async def test_cron_jobs_are_rate_limited_per_person_and_reminders_are_not(chat):
    chat.configure(events={"turns_per_hour": 2})
    await ask_for(chat, schedule("Check", cron="* * * * *"), schedule("Tea", in_s=290))
    chat.model.will(skip(), skip(), final("Tea."))
    await later(chat, 60)
    await later(chat, 60)
    await chat.restart()
    chat.clock.pause()
    chat.clock.advance(60)
    await chat.receives("repeating jobs have reached their hourly limit")
    chat.clock.advance(120)
    await chat.receives("Tea.")
    assert jobs(chat) == [(3, None), (1, "fired")]


async def test_the_notice_quotes_a_reminder_whose_turn_fails_or_is_stopped(chat):
    await ask_for(chat, schedule("Call the bank", in_s=600), schedule("Tea", in_s=1200))
    chat.model.will(provider_error(401), gate := Gate(), hang())
    await later(chat, 600)
    assert chat.texts[-1].startswith("Job 1 got no answer: Call the bank\n\nThe model provider")
    chat.clock.advance(600)
    await gate.reached()
    await chat.send("/stop")
    assert (chat.texts[-1], findings(chat)) == ("Job 2 got no answer: Tea\n\nStopped.", [])


async def test_overdue_jobs_come_in_the_order_of_their_times(chat):
    await ask_for(chat, schedule("Late", in_s=1200), schedule("Early", in_s=600))
    chat.model.respond = lambda request: final("Well.")
    turns = await later(chat, 3600)
    assert [turn.inputs[0].text for turn in turns[1:]] == ["Early", "Late"]


async def test_a_removed_persons_jobs_end(chat):
    bob = chat.user("Bob", group=True)
    chat.model.will(schedule("Check", cron=HOURLY), final("Will do."))
    await bob.send("@lastword_bot Keep checking")
    await chat.stop()
    chat.configure(telegram={"allow_users": [chat.owner.id]})
    await later(chat, 0)
    await chat.until(lambda: jobs(chat) == [(0, "dropped")])
    assert len(await later(chat, 7200)) == 1


async def test_a_restored_backup_marks_only_what_may_have_fired(chat, tmp_path):
    await ask_for(chat, schedule("Tea", in_s=600), schedule("Lunch", in_s=7200))
    (copy := tmp_path / "copy.db").touch()
    backup.snapshot(chat.home.database, copy)
    chat.model.will(final("Tea."), final("Tea."), final("Lunch."))
    await later(chat, 600)
    await chat.stop()
    for file in chat.home.database.parent.glob(f"{chat.home.database.name}*"):
        file.unlink()
    shutil.copy(copy, chat.home.database)
    await chat.start()
    await chat.until(lambda: len(chat.texts) == 3)
    await later(chat, 7200)
    assert ["may be a repeat" in text for text in chat.texts[1:]] == [False, True, False]
    await ask_for(chat, schedule("Dinner", in_s=600))
    assert f"Job {backup.ID_GAP + 3} " in chat.model.last.news


async def test_prune_keeps_the_jobs_that_are_still_to_fire(chat):
    await ask_for(chat, schedule("Tea", in_s=600), schedule("Check", cron="0 9 * * FRI"))
    chat.model.will(final("Tea."))
    await later(chat, 600)
    await chat.stop()
    assert prune(chat.home, chat.clock.now() + 1).turns == 2
    assert (jobs(chat), findings(chat)) == ([(0, None)], [])
    chat.model.will(final("Checked."))
    await chat.start()
    await later(chat, 5 * 86_400)
    assert chat.texts[-1] == "Checked."


async def test_a_custom_schedule_tool_and_jobs_command_replace_the_built_in_ones(chat):
    bot = Bot()

    @bot.tool(name="schedule")
    @bot.command(name="jobs")
    async def own() -> str:
        """Say whose this is."""
        return "Ours."

    chat.use(bot)
    await ask_for(chat, tool("schedule"))
    await chat.send("/jobs")
    assert (chat.model.last.news, chat.texts[-1]) == ("Ours.", "Ours.")


async def test_a_damaged_row_holds_up_no_other_job_and_the_audit_finds_it(chat):
    await ask_for(chat, *(schedule(name, in_s=600) for name in "ABC"))
    await chat.stop()
    with closing(sqlite3.connect(chat.home.database)) as db, db:
        db.execute("UPDATE jobs SET due_at = 'soon' WHERE id = 1")
        db.execute("UPDATE jobs SET outcome = 'fired', ended_at = due_at WHERE id = 2")
        db.execute(
            "INSERT INTO background_commands (conversation, agent, step, command, created_at)"
            " VALUES ('nowhere', 'fake', 'a', 'make', '2031-05-05')"
        )
    chat.model.will(final("C."))
    await later(chat, 600)
    assert findings(chat) == [
        "job 2 counts as fired, but has no input",
        "job 1 was given up, since its row could not be read",
        "command 1 has ended, and was never reported",
    ]


async def test_usage_shows_times_in_the_configured_zone(chat):
    class Limited(Agent):
        name, abilities = "limited", AgentAbilities(limits=True)

        async def run(self, orders, reports):
            reports.send(Ready())
            async for order in orders:
                reports.send(Limits((RateLimitWindow(40, 300, MONDAY),)), order.id)

    bot = Bot()
    bot.add_agent(Limited())
    chat.use(bot)
    chat.configure(agent={"name": "limited"})
    await chat.send("/usage")
    assert chat.texts[-1].endswith("resets Mon 05 May, 08:00 CEST.")
