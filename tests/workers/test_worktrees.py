"""/branch and /diff work on the worktrees of a worker."""

from pathlib import Path

import pytest

from lastword.runtime.workers.server.connection import WorkerConnection
from lastword.testing import final
from tests.e2e.repos import commit, git, make_partial, repository
from tests.workers.helpers import on_site

pytestmark = pytest.mark.slow


def worktree(site, branch):
    listed = git(site, "for-each-ref", "--format=%(worktreepath)", f"refs/heads/{branch}")
    return Path(listed.strip())


async def in_worktree(bot, machine, files):
    """Move the chat to the branch `fix` of a worker's repository, and return its folder."""
    laptop = machine("laptop")
    commit(site := repository(laptop.workspace), files)
    await on_site(bot, laptop)
    await bot.send("/branch fix")
    return worktree(site, "fix")


async def test_a_worktree_with_an_edited_attachment_is_not_removed(bot, machine):
    folder = await in_worktree(bot, machine, {"a.txt": "one\n"})
    bot.model.will(final("Read."))
    await bot.send("Read this", file=("notes.txt", b"as sent"))
    [attachment] = folder.glob(".lastword/**/notes.txt")

    attachment.write_text("edited")
    await bot.send("/branch remove fix")
    assert "may have been edited" in bot.texts[-1] and attachment.read_text() == "edited"

    attachment.write_text("as sent")
    await bot.send("/branch remove fix")
    assert "Removed the folder of fix" in bot.texts[-1] and not folder.exists()


async def test_a_worktree_with_a_paused_rebase_is_not_removed(bot, machine):
    folder = await in_worktree(bot, machine, {"a.txt": "one\n"})
    (folder / "a.txt").write_text("not committed\n")
    git(folder, "-c", "sequence.editor=echo break >", "rebase", "-i", "--autostash", "HEAD")

    await bot.send("/branch remove fix")

    assert "It has an unfinished rebase" in bot.texts[-1]
    git(folder, "rebase", "--continue")
    assert (folder / "a.txt").read_text() == "not committed\n"


async def test_a_diff_counts_only_the_changed_line_of_a_crlf_file(bot, machine):
    files = {".gitattributes": "* text=auto\n", "a.txt": "one\ntwo\nthree\n"}
    folder = await in_worktree(bot, machine, files)
    (folder / "a.txt").write_bytes(b"one\r\n2\r\nthree\r\n")

    await bot.send("/diff")

    assert "a.txt +1 -1" in "\n".join(bot.texts)


async def test_branch_fetches_keeps_commits_and_reports_a_cut_off_removal(
    bot, machine, monkeypatch
):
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
    folder = worktree(site, "fix")
    git(folder, "switch", "--detach")
    commit(folder, {"a.txt": "an experiment\n"})
    git(folder, "switch", "fix")
    await bot.send("/branch remove fix")
    assert "so I kept them" in bot.texts[-1] and not folder.exists()

    def call_a_dying_worker(connection, what, call=WorkerConnection.call):
        if what.method == "remove":
            laptop.process.kill()
        return call(connection, what)

    await bot.send("/branch fix")
    monkeypatch.setattr(WorkerConnection, "call", call_a_dying_worker)
    await bot.send("/branch remove fix")
    assert "I cannot tell whether fix was removed" in bot.texts[-1]
    assert "Now in the main checkout" in bot.texts[-1]
