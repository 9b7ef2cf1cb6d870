"""Takes docs/inspect.png from a real `lastword run`, with a scripted model and a fake Telegram.

uv run python -m tests.inspection.screenshot
"""

import asyncio
from pathlib import Path
from tempfile import TemporaryDirectory

from lastword.inspect.server import serving
from lastword.testing import (
    Gate,
    final,
    flood_wait,
    lost_response,
    progress,
    shell,
    together,
    tokens,
)
from lastword.testing.stage import Stage
from tests.inspection.browser import DESKTOP, chromium

ANSWER = "The disk is full: old build logs take 41 GB. Shall I remove those older than a month?"


async def play(stage):
    gates = [Gate(), Gate(), Gate()]
    steps = [
        together(progress("Reading the log of last night's run."), tokens(8200, 60)),
        together(shell("sleep 2; tail -n 1 backup.log"), tokens(8400, 45, cached=8100)),
        together(final(ANSWER), tokens(8600, 90, cached=8300)),
    ]
    (stage.workspace / "backup.log").write_text("tar: No space left on device\n")
    stage.model.will(*(step for pair in zip(gates, steps, strict=True) for step in pair))
    stage.telegram.fail(flood_wait(3), lost_response(), text="The disk is full")
    await stage.spawn("run")
    ann = stage.telegram.person()
    ann.post("Why did the nightly backup fail?")
    for gate in gates:
        await gate.reached()
        await asyncio.sleep(1.5)  # a model takes its time
        gate.open()
    await stage.until(lambda: stage.turns[0].ended_at)


async def main():
    with TemporaryDirectory() as folder:
        async with Stage(Path(folder)) as stage:
            await play(stage)
            async with serving(stage.home.database) as link, chromium() as browser:
                page = await browser.new_page(viewport=DESKTOP)
                await page.goto(f"{link}turns/1")
                await page.screenshot(path="docs/inspect.png", full_page=True)


if __name__ == "__main__":
    asyncio.run(main())
