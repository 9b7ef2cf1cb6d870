"""What the page draws: text stays text, and bars and columns are to scale."""

import re

import pytest

from tests.inspection.browser import listed, search
from tests.inspection.records import DAY

pytestmark = pytest.mark.asyncio(loop_scope="session")

AS_TEXT = "\"'><marquee onstart=alert(1)>{{7*7}}&amp;"
MARKUP = AS_TEXT + "\x1b\u202e<script>alert(2)</script></pre>"


@pytest.mark.slow
async def test_markup_in_every_field_stays_text(page, records):
    records.turn_full_of(MARKUP)
    places = {
        "./": [".said b", ".said .soft"],
        "stats": ["tr"],
        "turns/1": [
            *("header li", "header .verdict", ".who", ".text", "blockquote", ".theirs .file"),
            *(
                ".result",
                ".buttons",
                ".remark",
                ".what b",
                ".note",
                ".input pre",
                ".model pre",
                ".tool pre",
            ),
            *(".what code", ".ask pre", ".send pre", ".turn pre"),
        ],
    }
    for path, selectors in places.items():
        await page.goto(path)
        assert await page.locator("marquee, body script").count() == 0
        for selector in selectors:
            text = "".join(await page.locator(selector).all_text_contents())
            assert AS_TEXT in text and "\x1b" not in text, selector

    await page.goto("./")
    await search(page, AS_TEXT)
    assert await listed(page) == [1]
    assert await page.get_by_label("Search").input_value() == AS_TEXT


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


async def test_charts_are_drawn_to_scale(page, records):
    for outcome, took in (("answered", 2), ("answered", 2), ("answered", 8), ("failed", 1)):
        records.turn(outcome=outcome, took=took, age=2 * DAY, input_tokens=500)
    records.turn(took=4, input_tokens=1000, cached_input_tokens=750)

    await page.goto("stats")

    async def heights(title, series):
        chart = page.locator("figure", has_text=title)
        top = await chart.locator(".ticks span").first.text_content()
        whole = (await chart.locator("svg").bounding_box())["height"]
        boxes = [
            await block.bounding_box() for block in await chart.locator(f"rect.{series}").all()
        ]
        return top, [round(box["height"] / whole, 2) for box in boxes]

    assert await heights("Outcomes", "answered") == ("4", [0.75, 0.25])
    assert await heights("to the final", "p50") == ("8 s", [0.25, 0.5])
    assert await heights("to the final", "p95") == ("8 s", [0.75])
    assert await heights("Tokens", "uncached") == ("2k", [1, 0.12])


async def test_every_page_fits_in_light_and_dark(page, records, viewport):
    records.turn_full_of("unbroken" * 60)
    for path in ("./", "turns/1", "stats"):
        await page.goto(path)
        assert await page.evaluate("document.documentElement.scrollWidth") == viewport["width"], (
            path
        )

    async def brightness(scheme):
        await page.emulate_media(color_scheme=scheme)
        style = "[getComputedStyle(document.body)].flatMap(s => [s.backgroundColor, s.color])"
        return [int(re.search(r"\d+", colour)[0]) for colour in await page.evaluate(style)]

    (paper, ink), (night, chalk) = await brightness("light"), await brightness("dark")
    assert min(paper, chalk) > 200 and max(ink, night) < 50


TABLES = f"""\
| Host | State | Cause |
|---|---|---|
| db-1 | down | {"The disk filled up during the nightly backup. " * 3} |
| db-2 | up | /var/lib/{"postgresql/" * 8} |

| שם | מצב | Size |
|---|---|---|
| גיבוי לילי | נכשל בגלל דיסק מלא | 41 GB |
| nginx | תקין | 2 |
"""


async def test_tables_wrap_and_keep_their_values_under_their_headings(page, records):
    records.turn(said=TABLES)
    await page.goto("turns/1")
    english, hebrew = await page.locator(".text .wide").all()

    edges = """(table, side) => [...table.firstChild.rows].map(row => [...row.cells].map(it => {
        const range = document.createRange();
        range.selectNodeContents(it);
        return Math.round(range.getBoundingClientRect()[side]);
    }))"""
    for table, side in ((english, "left"), (hebrew, "right")):
        assert await table.evaluate("it => it.scrollWidth <= it.clientWidth")
        headings, *rows = await table.evaluate(edges, side)
        assert rows == [headings, headings]
        assert headings == sorted(headings, reverse=side == "right")


async def test_the_page_explains_final_and_released(page, records):
    records.turn()
    for path in ("stats", "turns/1"):
        await page.goto(path)
        await page.get_by_text("What do “final” and “released” mean?").click()
        for term, words in (("Final", "The model's answer"), ("Released", "the final arrived")):
            meaning = page.locator(f"#terms dt:text-is('{term}') + dd")
            assert await meaning.is_visible() and words in await meaning.inner_text()
