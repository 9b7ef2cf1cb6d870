"""A secret stays masked where a text is escaped or shortened before the outbox sees it."""

import sqlite3
from contextlib import closing

import pytest

from lastword import hide_secret
from lastword.testing import final, provider_error, shell, tool

SECRET = "ghp_made_up_for_this_test_0123456789"


@pytest.fixture(autouse=True)
def secret():
    hide_secret(SECRET)


async def rows_with(chat, secret):
    await chat.flush()
    with closing(sqlite3.connect(chat.home.database)) as database:
        return [row for row in database.iterdump() if secret in row.replace("\\", "")]


async def test_an_agents_error_is_masked(chat):
    chat.model.will(provider_error(400, f"The key {SECRET} is not valid."))
    await chat.send("Hello")
    assert "The key [secret] is not valid" in chat.texts[-1]
    assert await rows_with(chat, SECRET) == []


async def test_a_secret_that_the_model_has_escaped_is_masked(chat):
    chat.model.will(final("It is " + SECRET.replace("_", r"\_")))
    await chat.send("Which key is set?")
    assert (chat.texts, await rows_with(chat, SECRET)) == (["It is [secret]"], [])


async def test_a_grant_is_masked_in_the_status(chat):
    chat.model.will(shell(f"deploy {SECRET}", ask="To deploy"), final("Deployed."))
    asked = chat.post("Deploy it")
    await chat.press("Allow for this conversation")
    await chat.turn_of(asked)
    await chat.send("/status")
    assert chat.texts[-1].endswith("deploy [secret]")
    assert await rows_with(chat, SECRET) == []


async def test_a_secret_that_json_escapes_is_masked_in_a_tools_arguments(chat, bot):
    hide_secret(password := 'made-up"password-1234')

    @bot.tool(approval=True)
    def log_in(password: str):
        """Log in."""

    chat.model.will(tool("log_in", password=password), final("Logged in."))
    asked = chat.post("Log in")
    await chat.press("Allow")
    await chat.turn_of(asked)
    assert '"password": "[secret]"' in chat.texts[0]
    assert await rows_with(chat, "password-1234") == []
