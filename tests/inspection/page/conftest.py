"""Every test here runs on a phone and on a desktop, in one shared browser.

With SCREENSHOTS set to a folder, each leaves a picture of its last page there.
"""

import os
from contextlib import AsyncExitStack

import pytest
import pytest_asyncio

from lastword.inspect.server import serving
from lastword.testing import Chat
from tests.inspection.browser import DESKTOP, PHONE, chromium


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def browser():
    async with chromium() as browser:
        yield browser


@pytest.fixture(params=[PHONE, DESKTOP], ids=["phone", "desktop"])
def viewport(request):
    return request.param


@pytest_asyncio.fixture(loop_scope="session")
async def open_page(browser, viewport, request):
    """Fails on a script error, a breach of the policy, a stray request or a page that is too wide.

    `page.server.aclose()` stops the page's server.
    """
    pages, troubles = [], []

    async def open_page(database, zone="UTC"):
        server = await stack.enter_async_context(AsyncExitStack())
        link = await server.enter_async_context(serving(database))
        options = {"viewport": viewport, "has_touch": viewport is PHONE, "timezone_id": zone}
        context = await stack.enter_async_context(
            await browser.new_context(base_url=link, **options)
        )
        page = await context.new_page()
        page.server = server
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("console", lambda it: "Failed to load" in it.text or troubles.append(it.text))
        page.on("request", lambda sent: sent.url.startswith(link) or troubles.append(sent.url))
        pages.append(page)
        return page

    async with AsyncExitStack() as stack:
        yield open_page
        for page in pages:
            if folder := os.environ.get("SCREENSHOTS"):
                await page.screenshot(path=f"{folder}/{request.node.name}.png", full_page=True)
            assert await page.evaluate("document.documentElement.scrollWidth") == viewport["width"]
    assert troubles == []


@pytest_asyncio.fixture(loop_scope="session")
async def page(open_page, records):
    return await open_page(records.path)


@pytest_asyncio.fixture(loop_scope="session")
async def bot(lastword_template, tmp_path_factory, monkeypatch):
    """As the `chat` fixture, but on the browser's event loop."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    async with Chat(tmp_path_factory.mktemp("chat")) as chat:
        lastword_template.copy_to(chat)
        yield chat
