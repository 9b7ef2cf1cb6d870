import re

import pytest
import pytest_asyncio
from playwright.async_api import expect

from lastword.inspect.server import serving
from tests.inspection.browser import DESKTOP, PHONE, chromium
from tests.inspection.records import DAY

pytestmark = pytest.mark.asyncio(loop_scope="module")
expect.set_options(timeout=20_000)

MARKUP = "\"'><marquee onstart=alert(1)>{{7*7}}&amp;\x1b\u202e<script>alert(2)</script></pre>"
AS_TEXT = "\"'><marquee onstart=alert(1)>{{7*7}}&amp;\\x1b\\u202e"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    async with chromium() as browser:
        yield browser


@pytest_asyncio.fixture(loop_scope="module")
async def page(browser, records):
    """Fails on a script error, a breach of the policy, or a request that leaves the link."""
    async with (
        serving(records.path) as link,
        await browser.new_context(base_url=link, viewport=DESKTOP) as context,
    ):
        page, troubles = await context.new_page(), []
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("console", lambda said: "status of 503" in said.text or troubles.append(said.text))
        page.on("request", lambda sent: sent.url.startswith(link) or troubles.append(sent.url))
        yield page
    assert troubles == []


async def listed(page):
    await page.wait_for_load_state()
    ids = await page.locator(".turns li").evaluate_all("rows => rows.map(row => row.id)")
    return [int(each.removeprefix("turn-")) for each in ids]


async def test_markup_in_every_field_stays_text(page, records):
    records.turn_full_of(MARKUP)
    places = {
        "./": [".said b", ".said .soft"],
        "stats": ["tr"],
        "turns/1": [
            *("header li", ".verdict", ".who", ".text", "blockquote", ".theirs .file"),
            *(".buttons", ".remark", ".what b", ".note", ".input pre", ".model pre", ".tool pre"),
            *(".what code", ".ask pre", ".send pre", ".turn pre"),
        ],
    }
    for path, selectors in places.items():
        await page.goto(path)
        assert await page.locator("marquee, body script").count() == 0
        for selector in selectors:
            assert AS_TEXT in "".join(await page.locator(selector).all_text_contents()), selector

    await page.goto("./")
    typed = MARKUP.partition("\x1b")[0]
    await page.get_by_label("Search").fill(typed)
    await page.get_by_role("button").click()
    await page.wait_for_url(re.compile("search="))
    assert await listed(page) == [1]
    assert await page.get_by_label("Search").input_value() == typed


async def test_the_list_is_searched_filtered_and_paged(page, records, monkeypatch):
    monkeypatch.setattr("lastword.inspect.pages.PAGE_TURNS", 2)
    records.turn("deploy & tag", age=3 * DAY)
    records.turn("lunch")
    records.turn("Deploy & tag", outcome="failed", conversation="telegram:-100/7")
    records.turn(said="I will DEPLOY & tag")

    await page.goto("./")
    assert await listed(page) == [4, 3]
    await page.get_by_label("Search").fill("deploy & tag")
    await page.get_by_role("button").click()
    await page.wait_for_url(re.compile("search="))
    await page.get_by_text("Older").click()
    await page.wait_for_url(re.compile("below="))
    assert await listed(page) == [1]

    for query, ids in {"outcome=failed": [3], f"day={records.ago(3 * DAY)[:10]}": [1]}.items():
        await page.goto(f"./?{query}")
        assert await listed(page) == ids
    await page.goto("turns/3")
    await page.get_by_role("link", name="telegram:-100/7").click()
    await page.wait_for_url(re.compile("conversation="))
    assert await listed(page) == [3]


async def test_an_open_turn_updates_in_place(page, records):
    turn = records.turn(outcome=None)
    records.event(turn, "step.started", id="1", kind="command", text="make test")
    await page.goto("turns/1")
    await expect(page.locator(".verdict")).to_contain_text("it waits for “make test”")
    await page.locator(".tool summary").click()

    records.sql("ALTER TABLE inbox RENAME TO away")
    await expect(page.get_by_text("not updating")).to_be_visible()
    records.sql("ALTER TABLE away RENAME TO inbox")
    records.end(turn, MARKUP)

    await expect(page.locator("h1")).to_contain_text("answered")
    await expect(page.locator(".ours")).to_contain_text(AS_TEXT)
    await expect(page.locator(".tool pre")).to_be_visible()
    await expect(page.get_by_text("not updating")).to_be_hidden()
    assert await page.locator("[data-live], marquee").count() == 0


async def test_the_list_takes_in_new_turns_and_keeps_what_is_being_typed(page, records):
    await page.goto("./")
    await page.get_by_label("Search").fill("half a wo")
    records.turn("a new one", outcome=None)
    await expect(page.locator("#turn-1")).to_contain_text("a new one")
    assert await page.get_by_label("Search").input_value() == "half a wo"


async def test_bars_are_drawn_to_scale(page, records):
    turn = records.turn(outcome=None, age=100)
    step = {"id": "1", "kind": "command", "text": "make"}
    records.event(turn, "model.request", age=100)
    records.event(turn, "step.started", age=90, **step)
    records.event(turn, "ask.opened", age=80, id=1, kind="approval", text="make")
    records.event(turn, "ask.closed", age=50, id=1, answer="Allow")
    records.event(turn, "step.finished", age=40, ok=True, **step)
    records.end(turn)

    await page.goto("turns/1")

    track = await page.locator(".tool .track").bounding_box()
    bar = await page.locator(".tool rect").bounding_box()
    drawn = [(bar["x"] - track["x"]) / track["width"], bar["width"] / track["width"]]
    assert drawn == pytest.approx([0.1, 0.5], abs=0.01)
    spent = await page.locator(".legend li").all_text_contents()
    assert spent == ["People 30 s", "Model 10 s", "Tools 20 s", "Other 40 s"]


async def test_charts_are_drawn_to_scale_and_lead_to_their_turns(page, records):
    for outcome, took in (("answered", 2), ("answered", 2), ("answered", 8), ("failed", 1)):
        records.turn(outcome=outcome, took=took, age=2 * DAY, input_tokens=500)
    records.turn(took=4, input_tokens=1000, cached_input_tokens=750)

    await page.goto("stats")

    async def heights(title, series):
        chart = page.locator("figure", has_text=title)
        top = await chart.locator(".ticks span").first.text_content()
        whole = (await chart.locator("svg").bounding_box())["height"]
        boxes = [await each.bounding_box() for each in await chart.locator(f"rect.{series}").all()]
        return top, [round(box["height"] / whole, 2) for box in boxes]

    assert await heights("Outcomes", "answered") == ("4", [0.75, 0.25])
    assert await heights("to the final", "p50") == ("8 s", [0.25, 0.5])
    assert await heights("to the final", "p95") == ("8 s", [0.75])
    assert await heights("Tokens", "uncached") == ("2k", [1, 0.12])
    await page.locator("rect.failed").click()
    await page.wait_for_url(re.compile("day="))
    assert await listed(page) == [4, 3, 2, 1]


async def test_every_page_fits_a_phone_in_light_and_dark(page, records):
    records.turn_full_of("unbroken" * 60)
    await page.set_viewport_size(PHONE)
    for path in ("./", "turns/1", "stats"):
        await page.goto(path)
        assert await page.evaluate("document.documentElement.scrollWidth") == PHONE["width"], path

    async def brightness(scheme):
        await page.emulate_media(color_scheme=scheme)
        style = "[getComputedStyle(document.body)].flatMap(s => [s.backgroundColor, s.color])"
        return [int(re.search(r"\d+", colour)[0]) for colour in await page.evaluate(style)]

    (paper, ink), (night, chalk) = await brightness("light"), await brightness("dark")
    assert min(paper, chalk) > 200 and max(ink, night) < 50
