"""Forgetting a person also reaches the worker that had their conversation."""

import pytest

from lastword.runtime import notices
from lastword.runtime.notices import words
from lastword.testing import final, tool
from tests.public.traces import MARKER, assert_forgotten, files_with, forget
from tests.workers.helpers import on_site

pytestmark = pytest.mark.slow


async def test_a_worker_deletes_its_copy_at_once_or_when_it_is_back(bot, machine):
    async def talk():
        (bill := laptop.workspace / "bill.txt").write_text(MARKER)
        await bot.send(f"/remember {MARKER}")
        bot.model.will(tool("remember", text=f"Also {MARKER}"), final(MARKER, files=[bill.name]))
        await bot.send(MARKER, file=("note.txt", MARKER.encode()))
        bill.unlink()
        assert f"<remembered>{MARKER}" in bot.model.last.text and "Done," in bot.model.last.news
        assert files_with(MARKER, laptop.workspace)
        assert files_with(MARKER, laptop.codex_home)

    await on_site(bot, laptop := machine("laptop"))
    await talk()
    assert await forget(bot, bot.owner) == words(notices.FORGOTTEN)
    assert_forgotten(bot, laptop.folder)

    await bot.send("/project site")
    await talk()
    await laptop.kill()
    assert await forget(bot, bot.owner) == words(notices.FORGOTTEN_IN_PART)
    assert_forgotten(bot)
    await bot.restart(crash=True)
    await laptop.start()
    await bot.until(lambda: not bot.rows("SELECT * FROM erasures WHERE finished_at IS NULL"))
    assert_forgotten(bot, laptop.folder)
