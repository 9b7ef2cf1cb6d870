"""Tests /branch and /diff, and two conversations that work in one repository."""

import re
import shutil
from pathlib import Path

import pytest

from lastword import Bot, Context
from lastword.runtime.router import CODING_UNLOAD_EVERY_S
from lastword.runtime.workspace.git import Git
from lastword.testing import Gate, final, shell
from tests.e2e.helpers import say
from tests.e2e.repos import (
    REMEMBER,
    approvals,
    attempts,
    commit,
    git,
    make_partial,
    repository,
    run,
    writing,
)
from tests.polling import eventually


@pytest.fixture(autouse=True)
def site(chat):
    return commit(repository(chat.workspace), {"a.txt": "one\n"})


def worktree(site, name):
    return Path(git(site, "for-each-ref", "--format=%(worktreepath)", f"refs/heads/{name}").strip())


async def test_input_belongs_to_the_folder_that_was_chosen_when_it_was_sent(chat, site):
    chat.use_fake_agent()
    chat.model.will(gate := Gate(), final("First."), final("Second."))
    chat.post("Before")
    await gate.reached()
    chat.post("/branch fix")
    after = chat.post("After", file=("notes.txt", b"notes"))
    assert "new branch, from the last commit of main" in (await chat.receives("Now on fix")).text
    gate.open()
    await chat.turn_of(after)
    folder = worktree(site, "fix")
    assert [turn.workspace for turn in chat.turns] == [str(site), str(folder)]
    assert [path.read_bytes() for path in folder.rglob("notes.txt")] == [b"notes"]
    assert "Before" in chat.model.last.text

    await chat.restart(crash=True)
    await chat.send("/new")
    assert f"Workspace: {folder}\nBranch: fix\n" in await say(chat, "/status")
    await chat.send("/branch")
    await chat.press("Main checkout")
    await chat.receives("Now in the main checkout")
    assert f"Workspace: {site}\nBranch: main\n" in await say(chat, "/status")
    await chat.send("/branch")
    await chat.press("Remove fix")
    await chat.receives("Removed the folder of fix")
    assert not folder.exists()


async def test_a_worktree_in_use_is_neither_shared_nor_removed(chat, site):
    chat.use_fake_agent()
    chat.configure(projects={"other": repository(chat.folder / "other")})
    bob = chat.user("Bob")
    await chat.send("/branch fix")
    for command in ("/branch fix", "/branch remove fix"):
        assert f"in use by another conversation, {chat.user().address}" in await say(bob, command)
    assert "fix (in use by" in await say(bob, "/branch") and not bob.messages[-1].buttons

    chat.model.will(gate := Gate(), final("Done."))
    asked = chat.post("Work")
    await gate.reached()
    assert "Work is under way" in await say(chat, "/branch remove fix")
    await chat.send("/project other")
    assert "in use" in await say(bob, "/branch fix")
    gate.open()
    await chat.turn_of(asked)
    assert "Now on fix" in await say(bob, "/branch fix")
    assert "Now in the main checkout" in await say(bob, "/branch remove fix")
    assert f"Now working in {site}." in await say(chat, "/project default")


async def test_a_worktree_that_was_deleted_by_hand_is_reported_and_can_be_restored(chat, site):
    chat.use_fake_agent()
    await chat.send("/branch fix")
    shutil.rmtree(folder := commit(worktree(site, "fix"), {"b.txt": "kept\n"}))
    assert "has been deleted, so I did nothing" in await say(chat, "Go on")
    assert "fix (here, its folder was deleted)" in await say(chat, "/branch")
    await chat.press("fix")
    await chat.settle()
    assert (folder / "b.txt").read_text() == "kept\n"
    assert "I kept fix. It has 1 commit" in await say(chat, "/branch remove fix")
    assert "one word" in await say(chat, "/branch my fix")
    assert "does not take -x" in await say(chat, "/branch -x")
    assert "Now in the main checkout" in await say(chat, "/branch main")


@pytest.mark.parametrize("reached", ["the folder is discarded", "git's record is deleted"])
async def test_a_crash_in_a_removal_does_not_leave_the_chat_there(chat, site, monkeypatch, reached):
    chat.use_fake_agent()
    await chat.send("/branch fix")
    folder, gate, remove = worktree(site, "fix"), Gate(), Git.remove

    async def cut_off(git, workspace, name):
        if reached == "the folder is discarded":
            folder.rename(folder.with_name(".discarded-1"))
        else:
            await remove(git, workspace, name)
        await gate.pass_through()

    with monkeypatch.context() as patch:
        patch.setattr(Git, "remove", cut_off)
        chat.post("/branch remove fix")
        await gate.reached()
        await chat.crash()
    await chat.start()

    await chat.receives("Now in the main checkout")
    assert f"Workspace: {site}\n" in await say(chat, "/status")
    assert [*folder.parent.iterdir()] == []


async def test_the_chat_is_told_what_a_worktree_lacks_and_which_commits_were_kept(chat, site):
    chat.use_fake_agent()
    repository(site / "vendor")
    pointer = "version https://git-lfs.github.com/spec/v1\n"
    commit(site, {"model.bin": pointer})
    (site / ".git/info/attributes").write_text("*.bin filter=lfs\n")

    answer = await say(chat, "/branch fix")
    assert "Its submodules are empty: vendor." in answer
    assert "only pointers for 1 file in Git LFS" in answer

    git(folder := worktree(site, "fix"), "switch", "--detach")
    git(folder, "commit", "--allow-empty", "-m", "An experiment")
    git(folder, "switch", "fix")
    command = re.search("so I kept them: git (.*) lists", await say(chat, "/branch remove fix"))
    assert "An experiment" in git(site, *command[1].split())


async def test_a_partial_clone_asks_before_it_fetches(chat, site):
    chat.use_fake_agent()
    chat.env["GIT_SSH_COMMAND"] = make_partial(site, "a.txt", chat.folder)

    assert "May I fetch them from git.example" in await say(chat, "/branch fix")
    await chat.press("Fetch")
    await chat.receives("Now on fix")
    assert (worktree(site, "fix") / "a.txt").read_text() == "one\n"


async def test_diff_needs_no_model(chat, site):
    chat.use_fake_agent()
    assert await say(chat, "/diff") == "Nothing has changed here since the last commit."
    (site / "a.txt").write_text("```\n*two*\n")
    (site / "env").write_text(f"{chat.telegram.token}\n")
    answer = await say(chat, "/diff")
    assert answer.startswith("2 files, +3 -1\n\na.txt +2 -1\nenv +1 (new)\n")
    assert "-one\n+```\n+*two*\n" in answer and "+[secret]" in answer
    (site / "long").write_text("line\n" * 2000)
    await chat.send("/diff")
    (file,) = (message.file for message in chat.messages if message.file)
    assert file.name == "changes.diff" and file.data.count(b"+line\n") == 2000
    shutil.rmtree(site / ".git")
    assert "not in a git repository" in await say(chat, "/diff")
    assert "Branch" not in await say(chat, "/status") and not chat.model.requests


@pytest.mark.slow
@pytest.mark.parametrize("kept", ["apart", "in a writable folder"])
async def test_two_branches_commit_side_by_side_and_cannot_touch_each_other(chat, site, kept):
    if kept != "apart":
        (data := chat.folder / "data").mkdir()
        chat.env["XDG_DATA_HOME"] = str(data)
        chat.configure(agent={"writable": [data]})
    chat.model.will(final("Noted."))
    await chat.send("The word is quince")
    await chat.user("Bob").send("/branch bob")
    await chat.send("/branch ann")
    ann, bob, shared = worktree(site, "ann"), worktree(site, "bob"), site / ".git"
    (bob / "a.txt").write_text("unfinished\n")

    committing = writing("git add -A && git commit -m Ann", shared, shared / "worktrees/ann")
    await run(chat, "echo two >> a.txt; echo b > b.txt", committing, press=REMEMBER)
    (request,) = approvals(chat)
    assert "Uncommitted: 2 files, +2: a.txt +1, b.txt +1 (new)" in request
    assert "quince" in chat.model.last.text
    assert git(site, "diff", "--name-only", "main", "ann").split() == ["a.txt", "b.txt"]

    places = {"own": ann / "x", "main": site / "x", "bob": bob / "x", "beside": ann.parent / "x"}
    places |= {"pointer": ann / ".git", "hook": shared / "hooks/x", "config": shared / "config"}
    places |= {"index": shared / "worktrees/bob/index"}
    tries = {name: f"touch {path}" for name, path in places.items()}
    tries |= {"move": f"mv {ann.parent.parent} {ann.parent.parent}2"}
    tries |= {"commit": "git add x && git commit -m Again"}
    assert (await run(chat, attempts(tries))).split() == ["own", "commit"]


async def test_a_background_command_keeps_its_worktree_in_use(chat, site):
    bob = chat.user("Bob")
    await chat.send("/branch fix")
    await run(chat, shell("sleep 600", yield_time_ms=250))
    await chat.send("/branch -")
    assert "Work is under way" in await say(chat, "/branch remove fix")
    assert "in use" in await say(bob, "/branch fix")
    await chat.send("/stop")
    assert "Now on fix" in await say(bob, "/branch fix")


async def test_a_subfolder_of_a_worktree_is_guarded_like_any_workspace(chat, site):
    commit(site, {"app/notify.sh": "true\n"})
    chat.configure(agent={"workspace": site / "app"})
    chat.configure_codex(notify=["sh", "./notify.sh"])
    await chat.send("/branch fix")
    tries = {"own": "touch x", "above": "touch ../x", "script": "touch notify.sh"}
    assert (await run(chat, attempts(tries))).split() == ["own"]
    assert (worktree(site, "fix") / "app/x").exists()


async def test_a_bots_own_branch_and_diff_come_first(chat):
    chat.use(bot := Bot())
    chat.use_fake_agent()

    async def own(context: Context) -> str:
        """The bot's own."""
        return "Mine."

    for name in ("branch", "diff"):
        bot.command(name=name)(own)
    assert [await say(chat, "/branch x"), await say(chat, "/diff")] == ["Mine.", "Mine."]


@pytest.mark.slow
async def test_two_turns_that_change_one_checkout_are_each_warned_once(chat):
    bob = chat.user("Bob")

    async def side_by_side(anns, bobs):
        chat.model.will(shell(anns), gate := Gate(), final("Done."), when="Ann's task")
        chat.model.will(shell(bobs), final("Done."), when="Bob's task")
        asked = chat.post("Ann's task")
        await gate.reached()
        await bob.send("Bob's task")
        gate.open()
        await chat.turn_of(asked)
        await chat.settle()
        return [sum("Another conversation" in text for text in e.texts) for e in (chat, bob)]

    assert await side_by_side("echo 1 > ann", "cat ann") == [0, 0]
    assert await side_by_side("echo 2 > ann", "echo 2 > bob") == [1, 1]
    assert await side_by_side("echo 3 > ann", "echo 3 > bob") == [1, 1]


@pytest.mark.slow
async def test_the_history_follows_the_chat_to_a_branch_and_back(chat, site):
    chat.model.will(shell("echo $((6 * 707))"), final("One."))
    await chat.send("Work it out")
    await chat.send("/branch fix")
    chat.model.will(shell("echo $((7 * 707)) in $PWD"), final("Two."), final("Three."))
    await chat.send("And here?")
    await chat.send("/branch -")
    await chat.send("Well?")
    first, _, second, _ = chat.model.last.results
    assert "4242" in first and f"4949 in {worktree(site, 'fix')}" in second
    assert re.findall("<cwd>(.*)</cwd>", chat.model.last.text) == [str(site)]


async def test_an_idle_conversation_leaves_memory_unless_it_holds_a_worktree(chat):
    chat.use_fake_agent()
    chat.model.will(final("Noted."), final("4711."))
    bob = chat.user("Bob")
    await say(chat.user(), "/branch fix")
    await say(bob, "My order is 4711")
    await chat.settle()
    assert chat.app.engine.count_loaded() == 2

    def has_unloaded():
        chat.clock.elapse(CODING_UNLOAD_EVERY_S)
        return chat.app.engine.count_loaded() < 2

    await eventually(has_unloaded)
    assert "in use" in await say(bob, "/branch fix")
    await say(bob, "Which order?")
    assert "My order is 4711" in chat.model.last.text
