"""What /branch says about a worktree on a worker."""

from pathlib import Path

import pytest

from runtime.workers.bot_end.connection import Connection
from tests.e2e.repos import commit, git, make_partial, repository
from tests.workers.helpers import on_site

pytestmark = pytest.mark.slow


async def test_fetching_kept_commits_and_a_worker_killed_in_a_removal(bot, machine, monkeypatch):
    laptop = machine("laptop")
    site = repository(laptop.workspace)
    repository(site / "vendor")
    commit(site, {"a.txt": "one\n"})
    laptop.env["GIT_SSH_COMMAND"] = make_partial(site, "a.txt", laptop.folder)
    await on_site(bot, laptop)

    await bot.send("/branch fix")
    assert "May I fetch them from git.example" in bot.texts[-1]
    await bot.press("Fetch")
    assert "Its submodules are empty: vendor." in (await bot.receives("Now on fix")).text
    folder = Path(git(site, "for-each-ref", "--format=%(worktreepath)", "refs/heads/fix").strip())
    git(folder, "switch", "--detach")
    commit(folder, {"a.txt": "an experiment\n"})
    git(folder, "switch", "fix")
    await bot.send("/branch remove fix")
    assert "so I kept them" in bot.texts[-1] and not folder.exists()

    def call_a_dying_worker(connection, what, call=Connection.call):
        if what.method == "remove":
            laptop.process.kill()
        return call(connection, what)

    await bot.send("/branch fix")
    monkeypatch.setattr(Connection, "call", call_a_dying_worker)
    await bot.send("/branch remove fix")
    assert "I cannot tell whether fix was removed" in bot.texts[-1]
    assert "Now in the main checkout" in bot.texts[-1]
