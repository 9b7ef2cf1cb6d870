"""Each real agent reports when a usage limit resets, and goes on in the same thread after that."""

import time
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from lastword.runtime.utils.clock import from_timestamp
from lastword.testing import final, provider_error, shell

pytestmark = pytest.mark.slow


@pytest.fixture
def machine_in_tokyo(chat, monkeypatch):
    """Codex writes the time in the machine's zone, which is neither UTC nor the person's here."""
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    chat.env["TZ"] = "Asia/Tokyo"
    chat.configure(agent={"timezone": "America/Lima"})


@pytest.mark.parametrize("wait_s", [120, 40 * 86_400])
async def test_the_work_goes_on_at_the_reset(chat, each_agent, machine_in_tokyo, wait_s):
    resets_at = time.time() + wait_s
    limit = provider_error("usage_limit_reached", resets_at=resets_at)
    chat.model.will(shell("echo half-$((1+1))"), limit, final("Done."))
    await chat.send("Build it")
    [turn] = chat.rows("SELECT resets_at FROM turns")
    due_at = from_timestamp(turn.resets_at)
    assert resets_at <= due_at <= resets_at + 61
    label, *_ = chat.messages[-1].buttons
    assert label.endswith(f"at {datetime.fromtimestamp(due_at, ZoneInfo('America/Lima')):%H:%M}")

    await chat.press(label)
    await chat.receives("I will continue")
    chat.clock.advance(wait_s + 61)
    await chat.receives("Done.")
    assert "half-2" in chat.model.last.text and "do not repeat it" in chat.model.last.news
