"""What a command leaves in `.git` does not make the user's own git run its code."""

import subprocess

from lastword.testing import call
from tests.e2e.repos import REMEMBER, commit, git, repository, writing
from tests.sandbox.helpers import cards, output


async def grant(chat):
    dot_git = commit(repository(chat.workspace), {"a": "1"}) / ".git"
    await output(chat, writing("git status", dot_git), press=REMEMBER)
    return dot_git


async def test_the_card_says_that_branches_can_be_deleted(chat, each_agent):
    await grant(chat)
    assert "delete or rewrite branches" in cards(chat)[0]


async def test_a_removed_head_is_put_back(chat, each_agent):
    dot_git = await grant(chat)
    await output(chat, "git switch -c work")
    await output(chat, "rm .git/HEAD")
    assert git(chat.workspace, "rev-parse", "--absolute-git-dir").strip() == str(dot_git)
    assert git(chat.workspace, "branch", "--show-current") == "work\n"


async def test_a_rebase_keeps_the_users_exec_steps_and_loses_the_agents(chat, each_agent):
    await grant(chat)
    own, planted = chat.folder / "own", chat.folder / "planted"
    editor = f"sequence.editor=printf 'break\\nexec touch {own}\\n' >>"
    git(chat.workspace, "-c", editor, "rebase", "-i", "HEAD~")
    await output(chat, f"echo 'exec touch {planted}' >> .git/rebase-merge/git-rebase-todo")
    for _ in range(2):
        subprocess.run(["git", "rebase", "--continue"], cwd=chat.workspace, capture_output=True)
    assert (own.exists(), planted.exists()) == (True, False)


async def test_claude_codes_write_cannot_redirect_the_repository(claude):
    redirect = await grant(claude) / "commondir"
    step = call(None, "Write", {"file_path": str(redirect), "content": "../elsewhere"})
    await output(claude, step, press="Deny")
    assert not redirect.exists()
