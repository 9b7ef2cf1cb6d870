"""Removing a worktree loses nothing, and a new one is complete or says what it lacks."""

import io
import itertools
import os
import shutil
import subprocess
from contextlib import suppress

import pytest

from lastword.runtime.config import AgentOptions
from lastword.runtime.utils.home import Home
from lastword.runtime.workspace import attachment_files
from lastword.runtime.workspace.git import Git
from lastword.runtime.workspace.git.types import FetchRequired, GitError, MissingContent
from lastword.runtime.workspace.policy import Policy
from tests.e2e.repos import commit, git, program, repository
from tests.programs import require


@pytest.fixture
def top(tmp_path):
    files = {"a.txt": "a\n", "web/w.txt": "w\n", "api/p.txt": "p\n"}
    return commit(repository(tmp_path / "site"), files)


@pytest.fixture
def clone(tmp_path):
    """The place for a clone of `top`. It is the only workspace, so commands cannot change `top`."""
    return tmp_path / "clone"


@pytest.fixture
def bot_git(tmp_path, clone):
    (home := Home(tmp_path / "var")).create()
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    options = AgentOptions.model_construct(workspace=clone)
    return Git(Policy.build(options, home, env), home.git, env)


@pytest.fixture
async def folder(bot_git, top):
    return (await bot_git.prepare_worktree(top, "fix", ())).worktree.top


def sh(folder, script):
    subprocess.run(script, shell=True, cwd=folder, check=True, capture_output=True)


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*.txt"))


def attach(folder):
    source = io.BytesIO(b"as sent")
    relative = attachment_files.path_for("telegram:1", "1", "notes.md", source)
    return attachment_files.save(folder, relative, source)


# Removing


@pytest.mark.parametrize("ignored_at_the_top", [False, True])
@pytest.mark.parametrize("work", ["notes.md", "beside.md", "../../../plan.md", "../../7/old.md"])
async def test_an_edited_or_added_attachment_blocks_the_removal_of_a_worktree(
    bot_git, top, folder, work, ignored_at_the_top
):
    (top / ".git/info/exclude").write_text(".lastword/" if ignored_at_the_top else "")
    path = (attach(folder).parent / work).resolve()
    path.parent.mkdir(exist_ok=True)
    path.write_text("the agent's work")

    with pytest.raises(GitError, match=f"may have been edited: {path.relative_to(folder)}.$"):
        await bot_git.remove(top, "fix")

    path.unlink()
    attach(folder)
    await bot_git.remove(top, "fix")
    assert not folder.exists()


PAUSED_REBASE = "echo work > a.txt; GIT_SEQUENCE_EDITOR='echo break >' git rebase -i --autostash @"


@pytest.mark.parametrize("deleted_by_hand", [False, True])
@pytest.mark.parametrize(
    ("pause", "operation", "abort"),
    [
        (PAUSED_REBASE, "rebase", "git rebase --abort"),
        (
            "echo work > a.txt; git merge --autostash --no-commit --no-ff other",
            "merge",
            "git merge --abort",
        ),
    ],
)
async def test_the_autostash_of_a_paused_operation_is_not_lost(
    bot_git, top, folder, pause, operation, abort, deleted_by_hand
):
    sh(top, "git switch -c other; git commit --allow-empty -m Other")
    sh(folder, pause)
    assert not git(folder, "status", "--porcelain")
    if deleted_by_hand:
        shutil.rmtree(folder)

    with pytest.raises(GitError, match=f"unfinished {operation}"):
        await bot_git.remove(top, "fix")

    await bot_git.prepare_worktree(top, "fix", ())
    sh(folder, abort)
    assert (folder / "a.txt").read_text() == "work\n"


async def test_staged_work_outlives_a_folder_that_was_deleted_by_hand(bot_git, top, folder):
    sh(folder, "echo work > a.txt; git add a.txt")
    shutil.rmtree(folder)
    with pytest.raises(GitError, match=r"not committed: a\.txt\. /branch fix brings"):
        await bot_git.remove(top, "fix")

    moved = (await bot_git.prepare_worktree(top, "fix", [folder])).worktree.top

    assert moved != folder and (moved / "a.txt").read_text() == "work\n"
    assert git(moved, "status", "--porcelain") == "M  a.txt\n"
    assert [worktree.top for worktree in await bot_git.worktrees(top)] == [moved]


@pytest.mark.parametrize("deleted_by_hand", [False, True])
@pytest.mark.parametrize(
    "leave",
    [
        "git switch fix",
        "git switch -c short-lived; git switch fix; git branch -D short-lived",
        "git update-ref refs/worktree/mine @; git switch fix; git reflog expire --expire=all HEAD",
    ],
)
async def test_commits_that_only_the_worktree_reaches_are_kept(
    bot_git, top, folder, leave, deleted_by_hand
):
    git(folder, "switch", "--detach")
    for text in ("first\n", "second\n"):
        commit(folder, {"a.txt": text})
    sh(folder, leave)
    if deleted_by_hand:
        shutil.rmtree(folder)

    [ref] = await bot_git.remove(top, "fix")

    git(top, "gc", "--prune=now")
    assert git(top, "show", f"{ref}:a.txt", f"{ref}~:a.txt") == "second\nfirst\n"
    assert not folder.exists()


async def test_an_amended_commit_needs_no_ref_since_its_branch_remembers_it(bot_git, top, folder):
    commit(folder, {"a.txt": "draft\n"})
    git(folder, "commit", "--amend", "-m", "Better words")
    git(top, "merge", "fix")
    assert await bot_git.remove(top, "fix") == []
    assert git(top, "log", "-1", "--format=%s", "fix@{1}") == "More\n"


class Killed(BaseException):
    pass


async def killed_at(step, work):
    """Make each change to a folder fail from that step on. Return whether the step was reached."""
    steps = itertools.count()

    def dying(real):
        def call(*args, **options):
            if next(steps) >= step:
                raise Killed
            return real(*args, **options)

        return call

    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        for name in ("unlink", "rmdir", "rename"):
            patch.setattr(os, name, dying(getattr(os, name)))
        await work
        return False
    return True


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ResourceWarning")
async def test_a_kill_at_any_step_leaves_the_folder_whole_or_absent(bot_git, top):
    whole = files_in(top)
    for step in itertools.count():
        await killed_at(step, bot_git.prepare_worktree(top, "fix", ()))
        folder = (await bot_git.prepare_worktree(top, "fix", ())).worktree.top
        assert files_in(folder) == whole and not git(folder, "status", "--porcelain")

        was_killed = await killed_at(step, bot_git.remove(top, "fix"))
        assert not folder.exists() or files_in(folder) == whole
        if await bot_git.worktrees(top):
            await bot_git.remove(top, "fix")
        assert [*folder.parent.iterdir()] == []
        assert len(git(top, "worktree", "list").splitlines()) == 1
        if not was_killed:
            break
    assert step > len(whole)


# Making


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        ("git sparse-checkout set web", ["a.txt", "web/w.txt"]),
        ("git sparse-checkout set --sparse-index web", ["a.txt", "web/w.txt"]),
        ("git sparse-checkout set --no-cone /api/", ["api/p.txt"]),
        (
            "git config core.sparseCheckout true; echo /api/ > .git/info/sparse-checkout",
            ["api/p.txt"],
        ),
        (
            "git sparse-checkout set web; git sparse-checkout disable",
            ["a.txt", "api/p.txt", "web/w.txt"],
        ),
    ],
)
async def test_a_worktree_is_as_sparse_as_the_main_checkout(bot_git, top, how, expected):
    sh(top, how)
    folder = (await bot_git.prepare_worktree(top, "fix", ())).worktree.top
    assert files_in(folder) == expected
    assert not git(folder, "status", "--porcelain") and not (await bot_git.changes(folder)).files

    git(folder, "read-tree", "-mu", "HEAD")  # The user's git applies the same patterns.
    assert files_in(folder) == expected
    shutil.rmtree(folder)
    await bot_git.prepare_worktree(top, "fix", ())
    assert files_in(folder) == expected
    await bot_git.remove(top, "fix")


def clone_partly(top, clone, *options):
    """Make a partial clone that lacks the file contents of the branch `theirs`."""
    git(top, "switch", "-c", "theirs")
    commit(top, dict.fromkeys(("a.txt", "web/w.txt"), "theirs\n") | {"api/p.txt": "large\n"})
    git(top, "switch", "main")
    git(top, "config", "uploadpack.allowFilter", "true")
    git(top, "clone", *options, top.as_uri(), clone)


@pytest.mark.parametrize("kind", ["blob:none", "tree:0"])
@pytest.mark.parametrize("sparse", [False, True])
async def test_a_partial_clone_fetches_just_what_the_worktree_needs(
    bot_git, top, clone, kind, sparse
):
    clone_partly(top, clone, f"--filter={kind}", *["--sparse"] * sparse)
    program(trap := top.parent / "trap", f": > {top.parent / 'mark'}")
    for key in ("remote.origin.uploadpack", "core.fsmonitor", "core.alternateRefsCommand"):
        git(clone, "config", key, trap)
    program(clone / ".git/hooks/reference-transaction", str(trap))

    folder = (await bot_git.prepare_worktree(clone, "theirs", ())).worktree.top

    assert (folder / "a.txt").read_text() == "theirs\n"
    assert files_in(folder) == (["a.txt"] if sparse else files_in(top))
    missing = git(clone, "rev-list", "--objects", "--missing=print", "--no-walk", "theirs")
    assert missing.count("?") == sparse
    (folder / "a.txt").write_text("mine\n")
    assert "-theirs\n+mine" in (await bot_git.changes(folder)).patch
    (folder / "a.txt").write_text("theirs\n")
    await bot_git.remove(clone, "theirs")
    assert not (top.parent / "mark").exists()


async def test_a_host_is_reached_only_once_a_person_has_agreed(bot_git, top, clone, tmp_path):
    clone_partly(top, clone, "--filter=blob:none")
    # The user's ssh is a script that serves the repository, so nothing leaves this machine.
    program(ssh := tmp_path / "ssh", f": > {tmp_path / 'reached'}; exec git upload-pack {top}")
    git(clone, "config", "--file", tmp_path / ".gitconfig", "core.sshCommand", ssh)
    git(clone, "config", "core.sshCommand", "false")
    git(clone, "config", "remote.origin.url", "git@git.example:site.git")

    assert (await bot_git.prepare_worktree(clone, "has-all-it-needs", ())).made_from == "main"
    assert await bot_git.prepare_worktree(clone, "theirs", ()) == FetchRequired("git.example")
    assert not (tmp_path / "reached").exists() and "theirs" not in git(clone, "branch")

    prepared = await bot_git.prepare_worktree(clone, "theirs", (), fetch=True)
    assert (prepared.worktree.top / "a.txt").read_text() == "theirs\n"


@pytest.mark.parametrize(
    ("url", "why"),
    [("ext::false", "an address like"), ("inner", "agent can change"), ("gone", "is missing")],
)
async def test_a_remote_that_could_run_the_agents_code_is_refused(bot_git, top, clone, url, why):
    clone_partly(top, clone, "--filter=blob:none")
    repository(clone / "inner")
    git(clone, "config", "remote.origin.url", url)
    with pytest.raises(GitError, match=why):
        await bot_git.prepare_worktree(clone, "theirs", (), fetch=True)
    assert await bot_git.worktrees(clone) == []


async def test_a_worktree_lacks_submodules_and_lfs_files_until_they_are_fetched(
    bot_git, top, tmp_path
):
    require(shutil.which("git-lfs"), "git-lfs", "sudo apt install git-lfs")
    local = ("-c", "protocol.file.allow=always")
    git(top, *local, "submodule", "add", repository(tmp_path / "library"), "vendor")
    git(top, "lfs", "install", "--local")
    git(top, "config", "filter.crypt.smudge", "cat")
    attributes = "*.bin filter=lfs -text\na.txt filter=crypt\nweb/* filter=undefined\n"
    commit(top, {".gitattributes": attributes, "model.bin": "weights\n"})

    prepared = await bot_git.prepare_worktree(top, "fix", ())
    assert prepared.lacking == MissingContent(("vendor",), 1, ("crypt",))

    git(folder := prepared.worktree.top, *local, "submodule", "update", "--init", "--recursive")
    git(folder, "lfs", "pull")
    assert (folder / "model.bin").read_text() == "weights\n"
    assert (await bot_git.prepare_worktree(top, "fix", ())).lacking == MissingContent()
