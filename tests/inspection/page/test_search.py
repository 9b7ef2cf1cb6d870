"""The list shows what a search found, and its filters can be seen and removed."""

from datetime import UTC, datetime

import pytest
from playwright.async_api import expect

from tests.inspection.browser import follow, listed, search
from tests.inspection.records import DAY

pytestmark = [pytest.mark.asyncio(loop_scope="session"), pytest.mark.slow]

# Whether an element is really drawn at its two ends, and not clipped by an ancestor.
IS_DRAWN = """it => [...it.getClientRects()].every(box => [box.left + 3, box.right - 3].every(
    x => it.contains(document.elementFromPoint(x, box.top + box.height / 2))))"""


async def test_a_row_shows_each_match_in_its_context(page, records):
    file = {"attachments": [{"name": "Q3 budget.xlsx"}]}
    turn = records.turn("Please go through all of these numbers with the auditor", details=file)
    steered = "Some other words. " * 30 + "And leave out the Zürich office, as it has closed."
    records.input(steered, turn_id=turn)
    await page.goto("./")

    await search(page, "zurich budget auditor")

    marks = page.locator("#turn-1 mark")
    assert await marks.all_inner_texts() == ["auditor", "budget", "Zürich"]
    assert [await mark.evaluate(IS_DRAWN) for mark in await marks.all()] == [True] * 3
    assert await page.locator(".match").all_inner_texts() == [
        "Q3 budget.xlsx",
        "…words. And leave out the Zürich office, as it has closed.",
    ]


async def test_search_takes_words_as_people_type_them(page, records):
    records.turn("It didn’t start", "The **disk** is full.")
    records.turn("Is the disk full? It didn't say, see #1")
    records.turn("Thanks")
    records.sql("UPDATE inbox SET sender = 'Zoë' WHERE turn_id = 3")
    await page.goto("./")

    found = {"didn't": [2, 1], "didn’t": [2, 1], "zoe": [3], "#3": [3], "#1": [2, 1]}
    for text, turns in (found | {"disk is full": [2, 1], '"the disk is full"': [1]}).items():
        await search(page, text)
        assert await listed(page) == turns, text
    await expect(page.locator("mark")).to_have_text("The disk is full")


async def test_a_person_can_be_chosen_and_a_long_name_leaves_room_for_the_message(page, records):
    for person, name in enumerate(["Maximiliana Featherstonehaugh-Cholmondeley (QA)", "Bo"] * 2):
        turn = records.turn("Deploy it to staging today", conversation="telegram:-1002/7")
        sender = (name, f"telegram:{person % 2}", turn)
        records.sql("UPDATE inbox SET sender = ?, person = ? WHERE turn_id = ?", *sender)
    await page.goto("./")

    await page.get_by_label("Person").select_option("telegram:0")
    await follow(page, page.get_by_role("button"))

    assert await listed(page) == [3, 1]
    line, message = (page.locator(f"#turn-3 {part}") for part in (".asked", ".asked > bdi"))
    room, box = await line.bounding_box(), await message.bounding_box()
    assert box["x"] - room["x"] < 0.4 * room["width"]


async def test_filters_are_in_view_and_a_day_replaces_a_period(page, records):
    records.turn(outcome="failed", age=20 * DAY)
    records.turn(age=DAY)
    records.turn(outcome="failed", age=DAY)
    earlier, later = (
        str(datetime.fromtimestamp(records.now - n * DAY, UTC).date()) for n in (20, 1)
    )
    await page.goto("stats")
    await follow(page, page.locator(".readout:visible").get_by_text("failed 1"))
    chips = page.locator(".chip")
    assert await chips.all_inner_texts() == [
        "Outcome: failed ×",
        "Last 7 days ×",
        f"Day: {later} ×",
    ]

    await search(page, earlier, "Day")
    assert await listed(page) == [1]
    await follow(page, chips.filter(has_text="Day"))
    assert await listed(page) == [3, 1]

    await page.goto(f"./?outcome=failed&days=7&day={earlier}")
    for chip in await chips.all():
        await expect(chip).to_be_in_viewport(ratio=1)
    await follow(page, page.get_by_text("Clear all"))
    assert await listed(page) == [3, 2, 1]
    await page.go_back()
