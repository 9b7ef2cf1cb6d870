"""Tokens are counted for each person, and `access.tokens_per_day` limits them."""

import pytest

from lastword.testing import final, progress, schedule
from tests.team.helpers import costing

DAY = 86_400


@pytest.fixture(autouse=True)
def limited(chat, bot):
    chat.configure(access={"tokens_per_day": 1000}, agent={"timezone": "UTC"})
    chat.clock.advance(DAY - chat.clock.now() % DAY + 60)  # so that no test meets midnight


async def test_a_person_over_the_limit_is_told_when_it_resets_and_others_are_unaffected(chat):
    bob, cy = chat.user("Bob"), chat.user("Cy")
    chat.model.will(costing(1200, progress("Looking")), final("Finished."))
    await bob.send("Work")
    assert bob.texts[-1] == "Finished."
    await chat.restart(crash=True)
    assert await bob.send("More") is None
    assert "1,000 tokens" in bob.texts[-1] and "00:00" in bob.texts[-1]

    chat.model.will(costing(5000), *[costing(10)] * 3)
    for person in (chat.owner, chat.owner, cy):
        assert (await person.send("Work")).outcome == "answered"
    chat.clock.advance(DAY)
    assert (await bob.send("More")).outcome == "answered"


async def test_a_turn_ends_at_twice_the_limit(chat):
    bob = chat.user("Bob")
    chat.model.respond = lambda request: costing(700, schedule(action="list"))
    turn = await bob.send("Work for ever")
    assert turn.outcome == "failed" and "twice the 1,000 tokens" in bob.texts[-1]
    assert 2000 <= turn.input_tokens <= 2800


async def test_a_job_is_charged_to_its_creator_and_is_refused_once(chat):
    bob = chat.user("Bob", group=True)
    chat.model.will(schedule("Check", cron="0 * * * *"), final("Noted."), costing(1500))
    await bob.send("@lastword_bot check hourly")
    for fired in (1, 2, 3):
        chat.clock.advance(3600)
        query = f"SELECT id FROM inbox WHERE kind = 'job' LIMIT 1 OFFSET {fired - 1}"
        await chat.until(lambda query=query: chat.rows(query))
        await chat.settle()
    noted, done, refusal = bob.texts
    assert (noted, done) == ("Noted.", "Done.") and "Bob (telegram:1002) has used" in refusal


async def test_usage_shows_everyone_to_an_owner_and_only_their_own_to_others(chat):
    bob, cy = chat.user("Bob"), chat.user("Cy")
    chat.model.will(costing(600), costing(400, cached=300), costing(50))
    await bob.send("Yesterday")
    chat.clock.advance(DAY)
    await bob.send("Today")
    await cy.send("Today")
    await bob.send("/usage")
    await chat.send("/usage")
    bobs = (
        "Bob (telegram:1002)\nToday: 400 of 1,000 tokens, 75% of the input cached\n"
        "Last 30 days: 1,000 tokens, 30% of the input cached"
    )
    assert bobs in bob.texts[-1] and "Cy" not in bob.texts[-1]
    assert bobs in chat.texts[-1] and "Cy (telegram:1003)\nToday: 50 " in chat.texts[-1]
    chat.clock.advance(29 * DAY)
    await bob.send("/usage")
    assert "Today: 0 of" in bob.texts[-1] and "Last 30 days: 400 " in bob.texts[-1]
