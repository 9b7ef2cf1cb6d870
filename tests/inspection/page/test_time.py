"""A turn's time is booked to whatever took it."""

import re

import pytest
from playwright.async_api import expect

from lastword.testing import call, final
from tests.events.helpers import leave_running

pytestmark = [pytest.mark.asyncio(loop_scope="session"), pytest.mark.slow]

SLEEP = {"id": "1", "kind": "command", "text": "sleep 40"}
USAGE = {"input_tokens": 100, "cached_input_tokens": 0, "output_tokens": 10}


async def spent(page):
    return await page.locator(".legend li").all_text_contents()


async def test_a_real_model_that_polls_a_command_waits_for_that_command(bot, open_page):
    def poll(request):
        session = int(re.search(r"session ID (\d+)", request.text)[1])
        wait = {"session_id": session, "chars": "", "yield_time_ms": 120_000}
        return call(None, "write_stdin", wait)

    command = r"until [ -e go ]; do sleep 0.1; done; printf '\033[1;32m3 passed\033[0m\r\n'"
    bot.model.will(leave_running(command), poll, final("All pass."))
    bot.post("Run the tests")
    await bot.until(lambda: bot.model.count == 2)
    await bot.flush()
    page = await open_page(bot.home.database)
    await page.goto("turns/1")

    await expect(page.locator(".tool", has_text="Waited for a running command")).to_be_visible()
    status = page.locator("header .verdict")
    await expect(status).to_contain_text("it waits for “until [ -e go ]")
    await expect(status).not_to_contain_text("background")
    await expect(page.locator(".model", has_text="Request 2")).not_to_contain_text("…")

    (bot.workspace / "go").touch()
    await expect(page.locator("h1")).to_contain_text("answered")
    await page.locator(".tool summary").first.click()
    assert await page.locator("details[open] pre").inner_text() == f"{command}\n3 passed"


@pytest.mark.parametrize("started_here", [True, False], ids=["its own", "an earlier turn's"])
async def test_the_wait_for_a_command_is_not_the_models_time(page, records, lastword, started_here):
    turn = records.turn(outcome=None, age=44)
    if started_here:
        records.event(turn, "step.started", age=44, **SLEEP)
    records.event(turn, "model.request", age=44)
    records.event(turn, "model.response", age=42)
    if started_here:
        records.event(turn, "step.finished", age=2, ok=True, exit_code=0, **SLEEP)
    records.event(turn, "model.usage", age=2, **USAGE)
    records.event(turn, "model.request", age=2)
    records.event(turn, "model.response", age=0)
    records.end(turn)

    await page.goto("turns/1")

    assert await spent(page) == ["Model 4 s", "Tools 40 s"]
    shown = lastword("turns", "show", turn)
    assert re.search(r"Request 1: .* \[2 s\]\n.* tool +Waited for a .* \[40 s\]", shown)


async def test_the_time_after_a_kill_is_nobodys(page, records, lastword):
    turn = records.turn(outcome=None, age=605)
    records.event(turn, "model.request", age=605)
    records.event(turn, "step.started", age=603, **SLEEP)
    send = records.send("Waiting", age=603, turn_id=turn, intent="progress", state="pending")
    records.attempt(turn, send, "crash", age=3)
    records.event(turn, "turn.restarted", age=3)
    records.event(turn, "model.request", age=3)
    records.event(turn, "model.response", age=0)
    records.sql("UPDATE deliveries SET state = 'confirmed', settled_at = ?", records.ago(3))
    records.end(turn)

    await page.goto("turns/1")

    assert await spent(page) == ["Bot down 10 min", "Model 5 s"]
    assert "Command: (no result)\n" in lastword("turns", "show", turn)
