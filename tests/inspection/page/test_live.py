"""Updates keep the reader's place, and an open turn says what it waits for."""

import re

import pytest
from playwright.async_api import expect

from lastword.testing import Gate, final, shell
from tests.events.helpers import leave_running
from tests.inspection.browser import DESKTOP, PHONE, follow
from tests.inspection.records import DAY

pytestmark = [pytest.mark.asyncio(loop_scope="session"), pytest.mark.slow]


async def top_of(locator):
    return pytest.approx((await locator.bounding_box())["y"], abs=1.5)


@pytest.mark.parametrize("number", [30, 6], ids=["mid-page", "the last row"])
async def test_a_new_turn_moves_no_focus_selection_or_click(page, records, number):
    for turn in range(1, 56):
        records.turn(f"question {turn}")
    await page.goto("./")
    await page.get_by_label("Search").fill("half a wo")
    row = page.locator(f"#turn-{number}")
    await page.locator(f"#turn-{number + 1} a").focus()
    await page.keyboard.press("Tab")
    await row.get_by_text(f"question {number}").select_text()
    await row.locator("a").focus()
    box = await row.bounding_box()

    records.turn("a new one", outcome=None)
    await expect(page.locator("#turn-56")).to_contain_text("a new one")

    assert await page.evaluate("getSelection().toString()") == f"question {number}"
    await expect(row.locator("a")).to_be_focused()
    assert await page.get_by_label("Search").input_value() == "half a wo"
    assert box["y"] == await top_of(row)
    async with page.expect_navigation(url=re.compile(f"turns/{number}$")):
        await page.mouse.click(box["x"] + 5, box["y"] + 10)


async def test_the_row_under_the_pointer_stays_there_on_a_short_page(page, records):
    records.turn("aimed at")
    await page.goto("./")
    box = await page.locator("#turn-1").bounding_box()
    records.turn("a new one")
    while not await page.locator("#turn-2").count():
        await page.mouse.move(box["x"] + 50, box["y"] + 10)
    assert box["y"] == await top_of(page.locator("#turn-1"))


async def test_an_opened_row_stays_open_when_a_send_above_it_is_retried(page, records):
    turn = records.turn(outcome=None)
    send = records.send("Looking", age=55, turn_id=turn, intent="progress", state="pending")
    records.attempt(turn, send, "never_left", age=54)
    records.event(turn, "step.started", age=50, id="1", kind="command", text="make test")
    await page.goto("turns/1")
    await page.locator(".tool summary").click()
    top = await top_of(page.locator(".tool summary"))

    records.attempt(turn, send, "confirmed", age=40)
    records.sql("UPDATE deliveries SET state = 'confirmed', settled_at = ?", records.ago(40))
    records.end(turn)

    await expect(page.locator("h1")).to_contain_text("answered")
    await expect(page.locator(".nested")).to_have_count(2)
    assert await page.locator("details[open] pre").all_inner_texts() == ["make test"]
    await expect(page.locator(".tool summary")).to_be_focused()
    assert (await page.locator(".tool summary").bounding_box())["y"] == top
    assert await page.locator("[data-live]").count() == 0


@pytest.mark.parametrize("viewport", [DESKTOP], ids=["both"])
async def test_a_real_turn_says_what_it_waits_for_until_the_bot_dies(bot, open_page):
    bot.model.will(
        shell("touch ../denied", ask="May I?"),
        shell("until [ -e go ]; do sleep 0.1; done", ask="To wait", yield_time_ms=30_000),
        leave_running("sleep 300"),
        Gate(),
        final("Never said."),
    )
    bot.post("Build it")
    await bot.receives("May I?")
    turns, turn = [await open_page(bot.home.database) for _ in range(2)]
    await turns.goto("./")
    await turn.goto("turns/1")

    async def both_say(words):
        await expect(turns.locator("#turn-1")).to_contain_text(re.compile(words))
        await expect(turn.locator("header .verdict")).to_contain_text(re.compile(words))
        for page in (turns, turn):
            await page.set_viewport_size(PHONE)
            assert await page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
            await page.set_viewport_size(DESKTOP)

    await both_say(r"for a person to answer “Run this.* Command: touch \.\./denied")
    assert await turn.locator(".buttons span").count() == 3
    await bot.press("Deny")
    await bot.receives("To wait")
    await bot.press("Allow")
    await both_say(r"for “until \[ -e go \]")
    await expect(turns.locator("#turn-1")).to_contain_text(re.compile(r"Has waited [\d.]+ m?s for"))
    assert await turn.locator(".result").all_inner_texts() == ["Denied · Ann", "Allowed · Ann"]
    assert await turn.locator(".buttons").count() == 0
    assert await turn.locator(".tool .note").first.inner_text() == "denied"

    (bot.workspace / "go").touch()
    await expect(turn.locator("header")).to_contain_text("“sleep 300” runs in the background")
    await both_say("for the model")

    await bot.crash()
    await both_say("The bot is not running. .* was waiting for the model")
    stopped_at = await turn.locator("h2 .soft").inner_text()
    await turn.reload()
    assert await turn.locator("h2 .soft").inner_text() == stopped_at
    await follow(turns, turns.get_by_role("link", name="Jobs"))
    await expect(turns.locator("#command-1")).to_contain_text("cut off sleep 300")


async def test_a_failure_of_the_pages_server_is_shown_on_the_page(page, records):
    for _ in range(30):
        records.turn()
    await page.clock.install()
    await page.goto("./")
    await page.locator("#turn-1").scroll_into_view_if_needed()
    warning = page.get_by_role("status")

    async def says(words):
        await expect(warning).to_contain_text(re.compile(words))
        await expect(warning).to_be_in_viewport(ratio=1)

    records.sql("ALTER TABLE inbox RENAME TO away")
    await says("not updating. Cannot read .* no such table")
    records.sql("ALTER TABLE away RENAME TO inbox")
    await expect(warning).to_be_hidden()

    held = []
    await page.route("**/", lambda route: held.append(route))
    async with page.expect_request("**/"):
        await page.clock.fast_forward(1000)
    await page.clock.fast_forward(3000)
    await says("does not answer.*lastword inspect")
    await page.server.aclose()
    await page.unroute_all()
    await says("Its server has stopped. Run “lastword inspect” again")


@pytest.mark.parametrize(
    ("path", "selector"),
    [("turns/1", "header .verdict"), ("turns/1", ".tool .step"), ("./", "#turn-1 .soft bdi")],
    ids=["status", "command", "list"],
)
async def test_selected_text_stays_while_its_clock_runs(page, records, path, selector):
    turn = records.turn(outcome=None, age=3)
    records.event(turn, "step.started", age=2, id="1", kind="command", text="make test")
    with records.bot():
        await page.goto(path)
        text = page.locator(selector)
        # As a drag with the mouse does, this puts both ends inside of text nodes.
        await text.evaluate("""element => {
            const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT), nodes = [];
            for (let node; (node = walker.nextNode()); ) if (node.data.trim()) nodes.push(node);
            getSelection().setBaseAndExtent(nodes[0], 1, nodes.at(-1), nodes.at(-1).length);
        }""")
        for _ in range(2):
            await expect(text).not_to_have_text(await text.text_content())

        selected, whole = await text.evaluate("it => [getSelection().toString(), it.innerText]")
        assert selected.split() == whole.strip()[1:].split()


async def test_stats_show_tokens_by_person_and_say_when_something_stops(page, records):
    records.turn(input_tokens=1500)
    for name, number, days, used in (
        ("Ann", 1, 0, 1500),
        ("Ann", 1, 3, 500),
        ("Gus", 2, 3, 9000),
    ):
        who = {"person": f"telegram:{number}", "name": name}
        records.insert("spending", day=records.ago(days * DAY)[:10], input_tokens=used, **who)
    with records.bot():
        await page.goto("stats")
        await expect(page.locator("#no-bot")).to_be_hidden()
    rows = await page.get_by_label("By person").locator("tr").all_inner_texts()
    assert [" ".join(row.split()) for row in rows[1:]] == [
        "Gus telegram:2 0 9k",
        "Ann telegram:1 1.5k 2k",
    ]

    await expect(page.locator("#no-bot")).to_be_visible()
    await page.server.aclose()
    await expect(page.get_by_role("status")).to_contain_text("Its server has stopped")
