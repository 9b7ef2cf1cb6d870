"""The page's list of turns can be searched, paged and reached from the statistics."""

import json
from datetime import datetime, timedelta, timezone

import pytest
from playwright.async_api import expect

from lastword.testing import final, schedule
from tests.inspection.browser import PHONE, follow, listed, search
from tests.inspection.records import DAY, HOUR

pytestmark = [pytest.mark.asyncio(loop_scope="session"), pytest.mark.slow]


async def test_search_finds_what_was_said_and_back_resets_the_form(page, records):
    voice = {"name": "voice.ogg", "transcript": "Позвони бухгалтеру"}
    records.turn("", details={"attachments": [voice, {"name": "Q3 budget.xlsx"}]})
    records.turn("Why did the nightly backup fail?", conversation="telegram:10012")
    failed = records.turn(outcome="failed", conversation="telegram:-1002/7")
    records.send(turn_id=failed, state="failed", error="Chat_restricted")
    records.sql("UPDATE inbox SET sender = 'Zoë' WHERE turn_id = 3")
    await page.goto("./")

    found = {"zoë": [3], "chat_restricted": [3], "fail nightly": [2], "budget": [1], "бухг": [1]}
    for text, turns in found.items():
        await search(page, text)
        assert await listed(page) == turns, text
    await expect(page.locator("#turn-1")).to_contain_text("Позвони бухгалтеру")

    await page.goto("./")
    for address, turns in {"1001": [2, 1], "telegram:1001": [1], "-1002": [3]}.items():
        await search(page, address, "Conversation")
        assert await listed(page) == turns, address
    await page.get_by_label("Outcome").select_option("failed")
    await search(page, "zoë")
    await page.go_back()
    await expect(page.get_by_label("Outcome")).to_have_value("")
    await expect(page.get_by_label("Search")).to_have_value("")
    await expect(page.get_by_label("Conversation")).to_have_value("-1002")


async def test_paging_shows_each_turn_and_each_unassigned_input_once(page, records):
    for number in range(60):
        records.turn(age=900 - number)
        if number % 2:
            records.input(age=900 - number, settled_at=records.ago(1), dropped="sender removed")
    await page.goto("./")
    await expect(page.locator("#tally")).to_have_text("60 turns, and input that got no turn")
    rows = page.locator(".turns li")
    seen = await rows.evaluate_all("rows => rows.map(row => row.id)")
    await follow(page, page.get_by_text("Older"))
    seen += await rows.evaluate_all("rows => rows.map(row => row.id)")
    assert len(seen) == len(set(seen)) == 90
    assert await page.get_by_text("Older").count() == 0


async def test_a_waiting_input_redirects_to_its_turn_once_it_has_one(page, records):
    waiting = records.input("Are you there?")
    await page.goto("./")
    await follow(page, page.get_by_role("link", name="waiting"))
    await expect(page.locator("#no-bot")).to_contain_text("The bot is not running")
    with records.bot():
        turn = records.turn(outcome=None)
        records.sql("UPDATE inbox SET turn_id = ? WHERE id = ?", turn, waiting)
        await expect(page.locator("h1")).to_contain_text("Turn 1")
        await expect(page.locator("header")).to_contain_text("waits for the agent to start on it")


async def test_every_statistic_links_to_a_list_with_that_many_turns(page, records, lastword):
    for hours in range(9 * 24 - 1, 0, -5):
        outcome = "failed" if hours % 3 == 0 else "answered"
        place = {"conversation": "matrix:!room:example.org", "agent": "claude"} if hours % 2 else {}
        records.turn(outcome=outcome, age=hours * HOUR + 1800, **place)
    total = json.loads(lastword("stats", "--json"))["total"]

    async def opens(link, turns, outcome=None):
        await follow(page, link)
        assert await page.locator("#tally").inner_text() == f"{turns} turn{'s' * (turns != 1)}"
        assert len(await listed(page)) == turns
        assert not outcome or await page.locator(f".badge.{outcome}").count() == turns
        await page.go_back()

    await page.goto("stats")
    await opens(page.locator(".tiles").get_by_text(str(total["turns"]), exact=True), total["turns"])
    for table in ("channel", "agent", "conversation", "day"):
        row = page.get_by_label(f"By {table}").locator("tr").nth(1)
        await opens(row.locator("th a"), int(await row.locator("td").first.inner_text()))
    failed = page.get_by_label("By channel").locator("tr", has_text="matrix").locator("td").nth(2)
    await opens(failed.locator("a"), int(await failed.inner_text()), "failed")


async def test_a_columns_figures_are_reached_by_touch_keyboard_and_mouse(page, records, viewport):
    for outcome in ("answered", "answered", "failed"):
        records.turn(outcome=outcome, age=2 * DAY, input_tokens=1234)
    records.turn(input_tokens=5)
    await page.goto("stats")
    outcomes, tokens = (page.locator("figure", has_text=title) for title in ("Outcomes", "Tokens"))

    await outcomes.locator("a").last.focus()
    await page.keyboard.press("Tab")
    await expect(tokens.locator(".readout:visible")).to_contain_text("uncached 3,702")

    red = outcomes.locator("rect.failed")
    if viewport is PHONE:
        await red.tap()
        await expect(outcomes.locator(".readout:visible")).to_contain_text("answered 2 failed 1")
        red = outcomes.get_by_text("failed 1")
    await follow(page, red)
    assert await listed(page) == [3]


@pytest.mark.parametrize(("zone", "hours"), [("Asia/Calcutta", 5.5), ("Pacific/Honolulu", -10)])
async def test_times_and_days_use_the_readers_time_zone(open_page, records, zone, hours):
    now = datetime.now(timezone(timedelta(hours=hours)))
    midnight = (now - timedelta(1)).replace(hour=0, minute=0, second=0, microsecond=0)
    for seconds in (-60, 60):
        records.turn(age=records.now - midnight.timestamp() - seconds)
    page = await open_page(records.path, zone)

    await page.goto("turns/2")
    await expect(page.locator("header time")).to_have_text(f"{midnight.date()} 00:01:00")
    await expect(page.locator(".theirs time")).to_have_text("00:01:00")
    await page.goto("stats")
    await follow(page, page.get_by_label("By day").get_by_text(str(midnight.date())))
    assert await listed(page) == [2]
    await expect(page.locator("#turn-2 time")).to_have_text(f"{midnight.date()} 00:01")


async def test_a_job_links_to_its_turns_and_its_person(bot, open_page):
    bot.use_fake_agent()
    bot.model.will(schedule("Check the build", in_s=60), schedule("Weekly", cron="0 9 * * 1"))
    bot.model.will(final("Set."), final("It is green."))
    await bot.send("Check later")
    bot.clock.advance(120)
    await bot.receives("It is green.")
    await bot.settle()
    await bot.flush()
    page = await open_page(bot.home.database)

    await page.goto("turns/2")
    await expect(page.locator(".theirs")).to_contain_text("Job from Ann")
    await follow(page, page.get_by_role("link", name="job 1"))
    await expect(page.locator("#job-2")).to_contain_text("scheduled Job 2 Weekly")
    await follow(page, page.locator("#job-1").get_by_text("fired 1 time"))
    assert await listed(page) == [2]
    await follow(page, page.get_by_title("Remove this filter"))
    assert await listed(page) == [2, 1]
    await page.goto("jobs")
