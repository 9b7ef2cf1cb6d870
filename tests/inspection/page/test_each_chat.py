"""The page shows each chat as its people saw it. One real bot's record serves every test."""

import pytest
import pytest_asyncio
from playwright.async_api import expect

from lastword.testing import Chat, call, final, refusal, shell, together
from tests.e2e.helpers import question
from tests.inspection.browser import follow, listed, search
from tests.inspection.records import Records

pytestmark = [pytest.mark.asyncio(loop_scope="session"), pytest.mark.slow]

FORMATTED, FORWARD, PLAIN, PARTLY_REFUSED, GUEST, CUT_OFF = range(1, 7)


def entity(text, part, kind, **more):
    return {"type": kind, "offset": text.index(part), "length": len(part), **more}


async def send_messages(chat):
    text = "Urgent: see the docs, not this, nor <img src=x>\nprint(1)"
    entities = [
        entity(text, "Urgent", "bold"),
        entity(text, "the docs", "text_link", url="https://example.org/docs"),
        entity(text, "this", "text_link", url="javascript:alert(1)"),
        entity(text, "print(1)", "pre", language="python"),
    ]
    chat.model.will(final("I have **read** it."), final("Do not pay."), final("Noted."))
    await chat.send(text, entities=entities)
    answer = chat.messages[-1]
    origin = {"type": "hidden_user", "date": 1, "sender_user_name": "Mallory"}
    await chat.send("Pay me today", forward_origin=origin)
    chat.owner.user["username"] = "ann_lee"
    await chat.send("# 1 is *not* `code`", reply_to=answer)


async def refuse_a_part(chat):
    parts = ["First half. " + "One. " * 700, "Second half. " + "Two. " * 700]
    chat.model.will(final("\n\n".join(parts)), final("The rest, in short."))
    chat.fail(refusal(), text="Second half")
    await chat.send("Report")


async def ask_for_a_guest(chat, gus):
    chat.model.will(shell("make", ask="To build"), final("Built."))
    asked = gus.post("Build it")
    request = await chat.receives("needs an approval")
    await gus.receives("I have asked")
    await gus.send("/jobs")
    await chat.owner.press("Allow", request)
    await chat.turn_of(asked)


async def crash_during_a_question(chat):
    chat.model.will(question(), final("I chose SQLite."))
    asked = chat.post("Add a store")
    await chat.receives("Which store?")
    await chat.until(lambda: chat.turns[-1].deliveries[-1].state == "confirmed")
    await chat.crash()
    # The kit's crash still lets the question record its end, which a killed process cannot do.
    Records(chat.home.database).sql(
        "DELETE FROM turn_events WHERE kind = 'ask.closed' AND turn_id = ?", CUT_OFF
    )
    await chat.start()
    await chat.turn_of(asked)


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def recorded(lastword_template, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        async with Chat(tmp_path_factory.mktemp("chat")) as chat:
            lastword_template.copy_to(chat)
            _, gus = chat.user("Ann"), chat.user("Gus")
            chat.configure(access={"guests": [f"telegram:{gus.id}"]})
            await send_messages(chat)
            await refuse_a_part(chat)
            await ask_for_a_guest(chat, gus)
            await crash_during_a_question(chat)
            await chat.settle()
            await chat.flush()
            yield chat


@pytest_asyncio.fixture(loop_scope="session")
async def page(open_page, recorded):
    return await open_page(recorded.home.database)


async def test_a_persons_formatting_is_shown_and_lets_in_no_markup(page):
    await page.goto("./")
    await expect(page.locator(f"#turn-{FORMATTED}")).to_contain_text("Urgent: see the docs,")
    await page.goto(f"turns/{FORMATTED}")
    said = page.locator(".theirs .text")
    assert await said.locator("b").all_inner_texts() == ["Urgent"]
    assert await said.locator("pre").inner_text() == "print(1)"
    links = await said.locator("a, img").evaluate_all("all => all.map(it => it.href)")
    assert links == ["https://example.org/docs"]
    await expect(said).to_contain_text("<img src=x>")


async def test_plain_text_stays_as_it_was_typed_under_its_quote(page):
    await page.goto(f"turns/{PLAIN}")
    assert await page.locator(".theirs > .text").inner_text() == "# 1 is *not* `code`"
    assert await page.locator(".quote b").all_inner_texts() == ["Lastword", "read"]


async def test_a_forward_names_its_author(page):
    await page.goto("./")
    await search(page, "mallory")
    row = page.locator(".turns li")
    await expect(row).to_contain_text("Forwarded from Mallory: Pay me today")
    await follow(page, row.locator("a"))
    await expect(page.locator("h1")).to_contain_text(f"Turn {FORWARD}")
    await expect(page.locator(".theirs .forwarded")).to_have_text("Forwarded from Mallory")


async def test_a_username_is_found(page):
    await page.goto("./")
    await search(page, "@Ann_Lee")
    assert await listed(page) == [CUT_OFF, PARTLY_REFUSED, PLAIN]
    await expect(page.locator(f"#turn-{PLAIN} mark")).to_have_text("@ann_lee")


async def test_the_part_that_arrived_is_told_from_the_one_that_was_refused(page):
    await page.goto(f"turns/{PARTLY_REFUSED}")
    await expect(page.locator("header .verdict")).to_contain_text("refused part 2 of the first")
    first, second, again = await page.locator(".ours").all()
    await expect(first).to_contain_text("First half.")
    await expect(first.locator(".remark")).to_have_text("Arrived")
    await expect(second).to_contain_text("Second half.")
    await expect(second.locator(".remark")).to_contain_text("Not delivered")
    await expect(again).to_contain_text("The rest, in short.")
    await expect(page.locator(".waterfall")).to_contain_text("failed after 1 of 2 parts arrived")


async def test_a_guests_chat_and_the_owners_are_shown_apart(page, recorded):
    await page.goto(f"turns/{GUEST}")
    guests, owners = await page.locator(".chats > section").all()
    got = await guests.locator(".ours .text").all_inner_texts()
    assert [text.split() for text in got] == [text.split() for text in recorded.user("Gus").texts]
    assert await guests.locator(".theirs .text").all_inner_texts() == ["Build it", "/jobs"]
    await expect(owners.locator("h2")).to_have_text("In telegram:1001")
    await expect(owners.locator(".ours")).to_contain_text("needs an approval")
    await expect(owners.locator(".result")).to_have_text("Allowed · Ann")


async def test_the_buttons_of_a_question_that_a_crash_cut_off_look_dead(page):
    await page.goto(f"turns/{CUT_OFF}")
    card = page.locator(".ours", has_text="Which store?")
    await expect(card.locator(".remark")).to_contain_text("can no longer be answered")
    button = card.locator(".buttons span").first
    await expect(button).to_have_css("text-decoration-line", "line-through")
    await expect(page.locator(".legend")).to_contain_text("Bot down")


async def test_a_question_that_outlives_its_turn_looks_alive_until_a_restart(open_page, bot):
    bot.configure_codex(model=None)
    asked = {"questions": [{"title": "Which store?", "options": ["SQLite", "Postgres"]}]}
    bot.model.will(together(call(None, "request_user_input_async", asked)), final("Started."))
    await bot.send("Add a store")
    await bot.flush()
    page = await open_page(bot.home.database)
    await page.goto("turns/1")
    await expect(page.locator(".buttons:not(.dead) span")).to_have_count(2)
    await bot.restart()
    await bot.flush()
    await page.reload()
    await expect(page.locator(".buttons.dead span")).to_have_count(2)
