"""The system's Chromium, driven by Playwright."""

import shutil
from contextlib import asynccontextmanager

from playwright.async_api import async_playwright, expect

from tests.programs import require

PHONE = {"width": 320, "height": 640}
DESKTOP = {"width": 1200, "height": 760}

expect.set_options(timeout=20_000)


@asynccontextmanager
async def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    require(program, "Chromium", "sudo apt install chromium")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program)
        try:
            yield browser
        finally:
            await browser.close()


async def listed(page):
    """The ids of the turns in the list."""
    await page.wait_for_load_state()
    rows = await page.locator(".turns li").evaluate_all("rows => rows.map(row => row.id)")
    return [int(row.removeprefix("turn-")) for row in rows if row.startswith("turn-")]


async def follow(page, link):
    async with page.expect_navigation():
        await link.click()


async def search(page, text, field="Search"):
    await page.get_by_label(field).fill(text)
    await follow(page, page.get_by_role("button"))
