"""An evening of long work from the phone, against a separate `lastword run` and each real agent."""

import sys
import time

import pytest

from lastword.testing import Gate, final, provider_error, shell
from tests.e2e.repos import commit, git, repository

HOUR_S = 3600
# Runs the bot with a time of day that is as many seconds ahead as a file says.
LAUNCHER = """
import pathlib, sys, time
from lastword.cli import main
from lastword.runtime.utils.clock import Clock

ahead = pathlib.Path(sys.argv[1])
Clock.now = lambda self: time.time() + float(ahead.read_text())
sys.argv = ["lastword", sys.argv[-1]]
main()
"""


class Evening:
    """Starts the bot, and moves its time of day."""

    def __init__(self, stage):
        self._stage, self._ahead = stage, stage.folder / "seconds-ahead"
        self.move_clock(0)

    def move_clock(self, seconds):
        (new := self._ahead.with_suffix(".new")).write_text(str(seconds))
        new.replace(self._ahead)

    async def start_bot(self):
        launcher = (sys.executable, "-P", "-c", LAUNCHER, str(self._ahead))
        return await self._stage.spawn("run", inside=launcher)


def files(folder):
    return {path.name: path.read_text() for path in folder.glob("*.txt")}


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["codex", "claude"])
async def test_plan_queue_limit_kill_continue_and_undo(stage, request, agent):
    if agent == "claude":
        request.getfixturevalue("claude_installed")
        stage.use_claude()
    stage.configure(agent={"status_after_s": 600})
    site = commit(repository(stage.workspace), {"app.txt": "old\n", "notes.txt": "notes\n"})
    (site / "app.txt").write_text("old\nnot committed\n")
    at_first = files(site)
    evening, model, ann = Evening(stage), stage.model, stage.telegram.person()
    bot = await evening.start_bot()

    # The plan's turn tries to write, and cannot.
    model.will(shell("echo early > app.txt"), final("The plan: rewrite the app, and test it."))
    ann.post("/plan Rewrite the app")
    plan = await ann.receives("The plan:")
    assert files(site) == at_first

    # The work begins, and a follow-up is queued behind it. The limit ends both.
    limit = provider_error("usage_limit_reached", resets_at=time.time() + 3 * HOUR_S)
    model.will(shell("echo new > app.txt"), working := Gate(), limit, limit)
    ann.tap("Go ahead", plan)
    await working.reached()
    ann.post("/queue Write the docs")
    await ann.receives("Queued.")
    working.open()
    await ann.receives("usage limit, which resets")
    notice = await ann.receives("usage limit, which resets")
    ann.tap(next(label for label in notice.buttons if label.startswith("Continue")), notice)
    await ann.receives("I will continue")
    requests = model.count

    # The bot is killed. After its restart, the work still waits for the reset.
    await stage.until(lambda: not stage.rows("SELECT id FROM deliveries WHERE settled_at IS NULL"))
    bot.kill()
    await bot.wait()
    evening.move_clock(2 * HOUR_S)
    bot = await evening.start_bot()
    ann.post("/jobs")
    listed = (await ann.receives("Due ")).text
    assert "Continue: Go ahead: Rewrite" in listed and "Continue: Write the docs" in listed
    assert model.count == requests

    # At the reset, both go on in order, in the thread that knows what is done.
    model.will(shell("echo tests > tests.txt"), final("Rewritten."))
    model.will(shell("echo docs > docs.txt; echo see docs >> notes.txt"), final("Documented."))
    evening.move_clock(3 * HOUR_S + 120)
    await ann.receives("Rewritten.")
    await ann.receives("Documented.")
    resumed, follow_up = model.requests[requests], model.requests[requests + 2]
    assert "Carry the plan out" in resumed.news and "echo new > app.txt" in str(resumed.items)
    assert "Write the docs" in follow_up.news
    await stage.until(lambda: all(turn.outcome for turn in stage.turns), "the turns to end")

    # The person edits a file by hand. Undoing all three turns keeps that edit.
    (site / "notes.txt").write_text(by_hand := "notes\nsee docs\nby hand\n")
    ann.post("/undo")
    undone = (await ann.receives("Undid")).text.split("I left these as they are")
    assert "docs.txt" in undone[0] and "notes.txt" in undone[1]
    assert files(site) == {"app.txt": "new\n", "tests.txt": "tests\n", "notes.txt": by_hand}
    for _ in range(2):
        ann.post("/undo")
        await ann.receives("Undid")
    assert files(site) == at_first | {"notes.txt": by_hand}
    assert git(site, "rev-list", "--count", "HEAD").strip() == "2"

    bot.terminate()
    await bot.wait()
    outcomes = [turn.outcome for turn in stage.turns]
    assert outcomes == ["answered", "failed", "failed", "answered", "answered"]
    assert (await stage.lastword("audit")).code == 0
    model.verify()
