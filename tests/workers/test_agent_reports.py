"""Background commands, tool results and limits behave on a worker as on the bot's machine."""

import time

from lastword import Bot
from lastword.testing import final, provider_error, shell, tool
from tests.workers.helpers import on_site, processes


async def test_an_approved_command_that_is_left_running_is_tracked(bot, machine):
    await on_site(bot, laptop := machine("laptop"))
    (outside := laptop.folder / "outside").mkdir()
    access = {"file_system": {"write": [str(outside)]}}
    for command in ("until [ -e go ]; do sleep 0.02; done; echo built-$((6*7))", "sleep 303"):
        step = shell(command, ask="Build", additional_permissions=access, yield_time_ms=250)
        bot.model.will(step, final("Started."))
        asked = bot.post("Build")
        await bot.press("Allow")
        await bot.turn_of(asked)

    bot.model.will(final("Built."))
    (laptop.workspace / "go").touch()
    await bot.receives("Built.")
    assert "built-42" in bot.model.last.news
    await bot.settle()

    await bot.send("/jobs")
    assert "sleep 303" in bot.texts[-1] and processes(laptop, "303")
    await bot.send("/stop")
    await bot.until(lambda: not processes(laptop, "303"))


async def test_a_long_tool_result_reaches_the_model_whole(bot, machine):
    bot.use(custom := Bot())

    @custom.tool
    def report() -> str:
        """Read the report."""
        return "x" * 78_000

    await on_site(bot, machine("laptop"))
    bot.model.will(tool("report"), final("Read."))
    assert (await bot.send("Read it")).worker == "laptop"
    assert bot.model.last.results[-1].count("x") == 78_000


async def test_work_that_meets_a_limit_goes_on_at_the_reset_on_its_worker(bot, machine):
    await on_site(bot, laptop := machine("laptop"))
    limit = provider_error("usage_limit_reached", resets_at=time.time() + 7200)
    bot.model.will(limit, shell("touch built"), final("Built."))
    await bot.send("Build")
    await bot.press(next(label for label in bot.messages[-1].buttons if "Continue" in label))
    await bot.receives("I will continue")
    bot.clock.advance(7200 + 61)
    await bot.receives("Built.")
    assert (laptop.workspace / "built").exists()
