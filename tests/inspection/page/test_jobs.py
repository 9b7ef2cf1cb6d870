"""The page lists every job by time, in words, and marks those that went wrong."""

import time

import pytest
from playwright.async_api import expect

from lastword.testing import final, provider_error, tool
from tests.inspection.browser import follow
from tests.inspection.records import CHAT, DAY, HOUR

pytestmark = [pytest.mark.asyncio(loop_scope="session"), pytest.mark.slow]


def add_job(records, prompt, rule="in_s 60", *, due_in, outcome=None, **row):
    due = records.ago(-due_in)
    usual = {"conversation": CHAT, "turn_id": 1, "workspace": "/w", "chain": 0, "due_at": due}
    usual |= {"created_at": due, "counted_at": due, "ended_at": due if outcome else None}
    return records.insert("jobs", **usual | row, prompt=prompt, rule=rule, outcome=outcome)


async def ids(page, section):
    rows = await page.locator(f"#{section} .jobs > li").evaluate_all("all => all.map(it => it.id)")
    return [int(row.removeprefix("job-")) for row in rows]


async def test_ended_jobs_are_all_listed_with_the_last_to_fire_first(page, records):
    add_job(records, "Set first, and fired last", due_in=-60, outcome="fired")
    for hours in range(55, 0, -1):
        add_job(records, "A reminder", due_in=-hours * HOUR, outcome="fired")

    await page.goto("jobs?job=2#job-2")
    await expect(page.locator("#job-2")).to_be_in_viewport()
    await page.goto("jobs")
    seen = await ids(page, "ended")
    await follow(page, page.get_by_text("Older"))
    assert seen + await ids(page, "ended") == [1, *range(56, 1, -1)]


async def test_jobs_are_in_order_of_time_and_say_what_went_wrong(page, records):
    far = add_job(records, "Renew the certificate", "in_s 17280000", due_in=200 * DAY)
    late = add_job(records, "Call the dentist", "at 2026-03-01T09:00", due_in=-2 * HOUR)
    weekly = add_job(records, "Check the build", "cron 0 9 * * 1-5", due_in=HOUR, fired=2)
    dropped = add_job(records, "Water the plants", due_in=-DAY, outcome="dropped")
    turn = records.turn(outcome="failed", error="usage limit")
    records.sql("UPDATE inbox SET job = ?, key = ?", weekly, f"job:{weekly}:2")

    with records.bot():
        await page.goto("jobs")

        assert await ids(page, "pending") == [late, weekly, far]
        states = await page.locator(".badge").all_inner_texts()
        assert states == ["overdue", "failed", "scheduled", "dropped"]
        for job, words in (
            (far, "Once, 200 d after it was set"),
            (late, "It is 2 h late."),
            (weekly, "At 09:00 on Monday through Friday"),
            (weekly, f"Its last turn failed: usage limit. See turn {turn}"),
            (dropped, "Its person or chat was removed."),
        ):
            await expect(page.locator(f"#job-{job}")).to_contain_text(words)


async def test_a_plan_whose_work_is_paused_at_a_limit_reads_as_it_went(bot, open_page):
    bot.use_fake_agent()
    bot.model.will(tool("remember", text="Likes tea"), final("First read, then write."))
    await bot.send("/plan Rewrite the app")
    await bot.flush()
    page = await open_page(bot.home.database)
    await page.goto("turns/1")
    await expect(page.locator(".theirs .mode")).to_have_text("plan only")
    assert await page.locator(".buttons span").all_inner_texts() == ["Go ahead", "Drop"]
    await expect(page.locator(".tool", has_text="remember")).to_contain_text("Likes tea")

    bot.model.will(provider_error("usage_limit_reached", resets_at=time.time() + 3 * HOUR))
    await bot.press("Go ahead")
    notice = await bot.receives("usage limit")
    await bot.press(next(label for label in notice.buttons if label.startswith("Continue")))
    await bot.receives("I will continue")
    await bot.flush()
    await page.reload()
    await expect(page.locator(".result")).to_have_text("This plan is no longer open")

    await page.goto("turns/2")
    await expect(page.locator("#jobs")).to_contain_text("Job 1 tries this again: paused, due")
    await follow(page, page.locator("#jobs a"))
    await expect(page.locator("#job-1")).to_contain_text("Tries again after a limit or an outage")
    await page.go_back()
