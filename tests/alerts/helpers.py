import aiohttp

from lastword.runtime.monitor import CHECK_EVERY_S
from lastword.testing import final, provider_error


async def fails(chat, person, error=401):
    """Have the provider fail a turn of this person's, and wait until the bot is idle."""
    chat.model.respond = lambda request: provider_error(error)
    await person.send("Hello")
    await chat.settle()


async def works(chat, person):
    chat.model.respond = lambda request: final("Here.")
    await person.send("Hello")
    await chat.settle()


async def checks(chat, seconds):
    """Let time pass, with the checks that the monitor would make in it."""
    for _ in range(seconds // CHECK_EVERY_S):
        chat.clock.elapse(CHECK_EVERY_S)
        await chat.app.assembly.monitor.check_parts()


async def get(stage, path, **headers):
    """Return the status and the body of a route of the bot's HTTP port."""
    url = f"http://127.0.0.1:{stage.settings['http']['port']}{path}"
    async with aiohttp.ClientSession() as http, http.get(url, headers=headers) as response:
        is_json = response.content_type == "application/json"
        return response.status, await (response.json() if is_json else response.text())


async def causes(stage):
    """Return the causes of the faults that /healthz lists."""
    return [fault["cause"] for fault in (await get(stage, "/healthz"))[1].get("faults", [])]


def assert_texts(person, *phrases):
    """Assert that the chat has one message for each phrase, in this order."""
    __tracebackhide__ = True
    assert len(person.texts) == len(phrases), person.texts
    assert all(map(str.__contains__, person.texts, phrases)), person.texts
