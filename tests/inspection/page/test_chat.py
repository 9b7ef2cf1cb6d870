"""The page shows a real bot's chat as the person saw it."""

import pytest
from playwright.async_api import expect

from lastword.testing import (
    Gate,
    final,
    flood_wait,
    lost_response,
    message,
    picture,
    progress,
    refusal,
    shell,
)
from tests.inspection.browser import follow, listed, search

pytestmark = [pytest.mark.asyncio(loop_scope="session"), pytest.mark.slow]

ANSWER = """\
## Findings
`__init__` computes 2*3*4 for **List<String>**. See [the docs](https://example.org/a?b=1&c="2").

| Disk | Free |
|---|---|
| `/var` | 0 B |

3. Stop the job
   - and <b>wait</b>
4. [Clean](javascript:alert(1)) ![up](https://example.org/x.png)

```sh
rm -r logs # \u202e
```
"""


@pytest.fixture
def bot(bot):
    bot.use_fake_agent()
    return bot


async def turn_page(bot, open_page, number=1):
    await bot.flush()
    page = await open_page(bot.home.database)
    await page.goto(f"turns/{number}")
    return page


async def test_markdown_is_rendered_and_loses_nothing(page, records):
    records.turn(said=ANSWER)
    await page.goto("turns/1")
    answer = page.locator(".ours .text")

    async def texts(selector):
        return await answer.locator(selector).all_inner_texts()

    assert await texts("> p") == ["__init__ computes 2*3*4 for List<String>. See the docs."]
    assert await texts("h3, b") == ["Findings", "List<String>"]
    assert await texts("th, td") == ["Disk", "Free", "/var", "0 B"]
    assert await texts("ol ul li") == ["and <b>wait</b>"]
    assert await answer.locator("li").first.get_attribute("data-marker") == "3."
    assert await texts("pre") == ["rm -r logs # ⟨U+202E⟩"]
    assert await answer.locator("a, img").evaluate_all("all => all.map(it => it.href)") == [
        "https://example.org/a?b=1&c=%222%22",
        "https://example.org/x.png",
    ]


async def test_prose_follows_its_text_direction_but_a_command_shows_direction_marks(page, records):
    text = "An English line that is longer\nשלום עולם!\nCall \u202a+972 3\u202c"
    turn = records.turn(text, text)
    records.event(turn, "step.started", id="1", kind="command", text="cat \u202etxt.exe")
    await page.goto("turns/1")

    left_of = """(p, letter) => {
        const range = document.createRange(), at = p.firstChild.data.indexOf(letter);
        range.setStart(p.firstChild, at), range.setEnd(p.firstChild, at + 1);
        return range.getBoundingClientRect().left;
    }"""
    for side in (".theirs", ".ours"):
        said = page.locator(f"{side} .text p")
        assert await said.text_content() == text
        at = {letter: await said.evaluate(left_of, letter) for letter in "AEש!"}
        assert at["A"] < at["E"] and at["A"] < at["!"] < at["ש"]
    assert await page.locator(".tool code").inner_text() == r"cat \u202etxt.exe"


async def test_a_send_shows_its_parts_files_and_retries(bot, open_page):
    long = "A line of the report.\n\n" * 800 + "The very end."
    bot.model.will(progress("word " * 1000), final("First try."), final(long))
    bot.fail(refusal(), text="First try")
    bot.fail(flood_wait(8), lost_response(), text="A line of the report")
    await bot.send("Report")
    page = await turn_page(bot, open_page)

    verdict = await page.locator("header .verdict").inner_text()
    assert verdict.startswith("Telegram refused the first final (")
    assert "), and the model answered again. " in verdict
    assert "Sending met a flood wait of 8 s and a lost response," in verdict
    sends = await page.locator(".send:not(.nested) .note").all_inner_texts()
    assert [send.partition(", message")[0].partition(" (")[0] for send in sends] == [
        "confirmed in 2 parts",
        "failed",
        "confirmed in 2 parts after 4 attempts",
    ]
    assert await page.locator(".nested b").all_inner_texts() == [
        *("Part 1 of 2", "Part 2 of 2", "Attempt 1", "Part 1 of 2"),
        *("Part 1 of 2, attempt 2", "Part 1 of 2, attempt 3", "Part 2 of 2"),
    ]
    answer = page.locator(".ours").last
    opening = await answer.locator(".text").inner_text()
    assert bot.messages[-2].text.startswith(opening) and 2000 < len(opening) < 4000
    await expect(answer.locator("summary")).to_contain_text("answer.md That was the opening.")
    assert await answer.locator("pre").text_content() == long
    await expect(answer).to_contain_text("Marked as a possible repeat")


async def test_photos_edits_and_reactions_appear_on_their_messages(bot, open_page):
    (bot.workspace / "chart.png").write_bytes(picture(40, 30))
    (bot.workspace / "fake.png").write_text("<svg onload=alert(1)>")
    bot.model.will(final("Helo."))
    await bot.send("Hi")
    hello = bot.messages[-1]

    def edit_the_progress(_):
        return message("Looked.", action="edit", message_id=str(bot.messages[-1].id), final=False)

    asked = bot.post("What is thsi?", photo=picture(20, 30))
    bot.model.will(
        gate := Gate(),
        message(action="react", message_id=str(asked.id), emoji="👀", final=False),
        message("Hello.", action="edit", message_id=str(hello.id), final=False),
        progress("Looking"),
        edit_the_progress,
        final("A chart.", files=["chart.png", "fake.png"]),
    )
    await gate.reached()
    bot.owner.edit(asked, "What is this?")
    await bot.until(lambda: bot.rows("SELECT 1 FROM inbox WHERE turn_id = 2")[1:])
    gate.open()
    await bot.settle()
    page = await turn_page(bot, open_page, 2)

    said = await page.locator(".chat > li > .text").all_inner_texts()
    assert said == ["Hello.", "What is this?", "Looked.", "A chart."]
    before = await page.locator(".versions .text").all_text_contents()
    assert before == ["Helo.", "What is thsi?", "Looking"]
    assert await page.locator(".theirs .reaction").inner_text() == "👀"
    widths = "all => all.map(it => it.naturalWidth)"
    assert await page.locator(".photo img").evaluate_all(widths) == [20, 40]
    assert await page.locator(".file").all_inner_texts() == ["fake.png"]

    [saved] = bot.workspace.glob(".lastword/attachments/*/2-*/*")
    saved.unlink()
    saved.symlink_to(bot.workspace / "chart.png")
    assert (await page.request.get("inputs/2/photos/0")).status == 404


async def test_an_expired_approval_a_stop_and_a_dropped_message_are_shown(bot, open_page):
    bot.configure(agent={"approval_timeout_s": 777})
    bot.model.will(shell("make", ask="To build"), gate := Gate(), final("Unsaid."))
    asked = bot.post("Build")
    await bot.receives("To build")
    bot.clock.elapse(777)
    await gate.reached()
    await bot.send("/new")
    bot.post("And the invoices?")
    bot.post("/stop")
    await bot.turn_of(asked)
    await bot.settle()
    page = await turn_page(bot, open_page)

    assert await page.locator(".result").all_inner_texts() == ["Expired"]
    assert await page.locator(".buttons").count() == 0
    said = await page.locator(".theirs .text").all_inner_texts()
    assert said == ["Build", "/new", "And the invoices?", "/stop"]

    await page.goto("./")
    await search(page, "invoice")
    assert await listed(page) == []
    await follow(page, page.get_by_role("link", name="no turn"))
    await expect(page.locator("header")).to_contain_text("I also dropped 1 message")
    await expect(page.locator(".theirs")).to_contain_text("And the invoices?")


async def test_a_turn_links_to_its_neighbours(page, records):
    for chat in ("a:1", "a:2", "a:1", "a:2", "a:1"):
        records.turn(conversation=chat)
    await page.goto("turns/3")
    assert await page.locator(".neighbours a").all_inner_texts() == ["← Turn 1", "Turn 5 →"]
    await follow(page, page.locator("[rel=next]"))
    assert await page.locator(".neighbours a").all_inner_texts() == ["← Turn 3"]
