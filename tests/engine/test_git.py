"""Lastword's own git operations are correct and safe on real repositories."""

import os
import shutil
import subprocess

import pytest

from lastword.runtime.config import AgentOptions
from lastword.runtime.utils import limits, secrets
from lastword.runtime.utils.home import Home
from lastword.runtime.workspace.git import Git
from lastword.runtime.workspace.git.types import GitError
from lastword.runtime.workspace.policy import Policy
from tests.e2e.repos import commit, git, program, repository


@pytest.fixture
def top(tmp_path):
    return commit(repository(tmp_path / "site"), {"a.txt": "one\ntwo\n"})


@pytest.fixture
def home(top):
    """Lastword's home, inside the checkout, where a careless diff would show it."""
    home = Home(top / "var")
    home.create()
    return home


@pytest.fixture
def bot_git(tmp_path, top, home):
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    return Git(Policy.build(AgentOptions.model_construct(workspace=top), home, env), home.git, env)


async def listed(bot_git, workspace):
    changes = await bot_git.changes(workspace)
    return {file.path: (file.added, file.removed, *file.notes) for file in changes.files}


def snapshot(folder):
    paths = [folder, *folder.rglob("*")]
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in paths}


KINDS = ["hook", "hooksPath", "filter", "process", "fsmonitor", "textconv", "external"]
KINDS += ["include", "worktree config", "user's filter", "submodule", "gitfile"]


def plant(kind, top, trap):
    """Configure the repository to run `trap`, and return a git command that would trigger it."""
    (top / ".gitattributes").write_text("*.txt filter=x diff=x\n")
    commit(top, {})
    match kind:
        case "hook" | "hooksPath":
            folder = top / ".git" / ("hooks" if kind == "hook" else "elsewhere")
            for name in ("post-checkout", "reference-transaction", "post-index-change"):
                program(folder / name, trap)
            if kind == "hooksPath":
                git(top, "config", "core.hooksPath", folder)
            return ["branch", "plain"]
        case "filter" | "user's filter":
            where = ["--local"] if kind == "filter" else ["--file", top.parent / ".gitconfig"]
            for way in ("clean", "smudge"):
                git(top, "config", *where, f"filter.x.{way}", trap)
        case "include":
            (top / ".git/more").write_text(f"[core]\nfsmonitor = {trap}\n")
            git(top, "config", "include.path", "more")
        case "worktree config":
            git(top, "config", "extensions.worktreeConfig", "true")
            git(top, "config", "--worktree", "core.fsmonitor", trap)
        case "submodule":
            repository(top / "inner")
            commit(top, {".gitmodules": '[submodule "inner"]\npath = inner\nurl = ./inner\n'})
            git(top / "inner", "config", "core.fsmonitor", trap)
            git(top, "config", "submodule.recurse", "true")
        case "gitfile":
            (top / ".git").rename(top.parent / "moved")
            (top / ".git").write_text("gitdir: ../moved\n")
            git(top, "config", "core.fsmonitor", trap)
        case _:
            keys = {"process": "filter.x.process", "fsmonitor": "core.fsmonitor"}
            keys |= {"textconv": "diff.x.textconv", "external": "diff.external"}
            git(top, "config", keys[kind], trap)
    return ["diff", "HEAD"]


@pytest.mark.parametrize("kind", KINDS)
async def test_no_program_that_a_repository_configures_is_run(bot_git, top, tmp_path, kind):
    mark, trap = tmp_path / "mark", tmp_path / "trap"
    program(trap, f": > {mark}")
    trigger = plant(kind, top, str(trap))
    (top / "a.txt").write_text("one\nTWO\n")  # The size is unchanged, so git has to read the file.

    assert (await listed(bot_git, top))["a.txt"] == (1, 1)
    assert (await bot_git.checkout(top)).branch == "main" and await bot_git.change_times(top)
    worktree = (await bot_git.prepare_worktree(top, "fix", ())).worktree
    assert (worktree.top / "a.txt").read_text() == "one\ntwo\n"
    assert await listed(bot_git, worktree.top) == {}
    await bot_git.remove(top, "fix")
    assert not mark.exists()

    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    subprocess.run(["git", *trigger], cwd=top, env=env, capture_output=True, check=False)
    assert mark.exists()


async def test_each_kind_of_change_is_counted_and_the_repository_is_only_read(bot_git, top):
    files = {"gone": "x\n", "old": "moved\n" * 5, "same": "s\n", "dos.bat": "1\r\n2\r\n", "d/f": ""}
    commit(top, files | {".gitignore": "*.log\n", ".gitattributes": "*.bat eol=crlf\n"})
    (top / "a.txt").write_text("one\n2\n3\n")
    git(top, "add", "a.txt")
    (top / "gone").unlink()
    (top / "old").rename(top / "новый файл")
    shutil.rmtree(top / "d")
    new = {"dos.bat": b"1\r\n3\r\n", "x.log": b"x", "pic": b"\0\1", "d": b"d\n", "-n\n*": b"n\n"}
    for name, content in new.items():
        (top / name).write_bytes(content)
    repository(top / "inner")
    os.utime(top / "same", (1, 1))  # A plain `git status` would write this to the index.
    before = snapshot(top / ".git")
    assert await listed(bot_git, top) == {
        "-n\n*": (1, 0, "new"),
        "a.txt": (2, 1),
        "d": (1, 0, "new"),
        "d/f": (0, 0, "deleted"),
        "dos.bat": (1, 1),
        "gone": (0, 1, "deleted"),
        "inner/": (0, 0, "new", "repository"),
        "pic": (0, 0, "new", "binary"),
        "новый файл": (0, 0, "was old"),
    }
    assert (
        "--- a/a.txt\n+++ b/a.txt\n@@ -1,2 +1,3 @@\n one\n-two\n"
        in (await bot_git.changes(top)).patch
    )
    assert snapshot(top / ".git") == before


@pytest.mark.parametrize(
    "setting",
    ["* text=auto", "* text", "* text=auto eol=crlf", "* eol=lf", "* -text", "input", "true", ""],
)
async def test_line_ends_are_counted_as_git_counts_them(bot_git, top, setting):
    lines = "".join(f"line {number}\n" for number in range(9))
    windows = lines.replace("\n", "\r\n")
    commit(top, {"unix": lines, "dos": windows, "old": lines.upper()})
    if setting in ("input", "true"):
        git(top, "config", "core.autocrlf", setting)
    else:
        (top / ".git/info/attributes").write_text(setting)
    for name in ("unix", "dos"):
        (top / name).write_bytes(windows.replace("3", "three").encode())
    (top / "old").unlink()
    (top / "new").write_bytes(windows.upper().encode())

    counted = {path: facts[:2] for path, facts in (await listed(bot_git, top)).items()}

    git(top, "add", "unix", "dos", "old", "new")
    rows = map(str.split, git(top, "diff", "--cached", "--numstat").splitlines())
    assert counted == {row[-1]: (int(row[0]), int(row[1])) for row in rows}


async def test_no_hidden_file_and_no_known_secret_is_shown(bot_git, top, home):
    secrets.hide(key := "first-line-of-a-key\nsecond-line-of-a-key")
    secrets.hide(token := "token-in-a-diff-0123456789")
    home.config.write_text("private words\n")
    commit(top, {"env": f"{token}\n", "dir/config.toml": "x\n"})
    home.config.write_text("more private words\n")
    (top / "env").write_text(f"{key}\n")
    (top / token).write_text("named so\n")
    (top / "link").symlink_to(home.config)
    shutil.rmtree(top / "dir")
    (top / "dir").symlink_to(home.path)
    shown = repr(await bot_git.changes(top))
    assert "named so" in shown and "path='env'" in shown
    assert not any(text in shown for text in ("private", token, "line-of-a-key"))

    (top / ".git/packed-refs").symlink_to(home.config)  # Git would quote it in its error.
    with pytest.raises(GitError, match="hidden from the agent"):
        await bot_git.changes(top)


async def test_an_index_that_names_a_file_outside_shows_nothing_of_it(bot_git, top, tmp_path):
    (tmp_path / "x").write_text("private words\n")
    commit(top, {"AA/x": "x\n"})
    index = top / ".git/index"
    index.write_bytes(index.read_bytes().replace(b"AA/x", b"../x"))
    assert "private" in git(top, "diff")
    assert "private" not in repr(await bot_git.changes(top))


async def test_a_huge_change_is_counted_and_not_read(bot_git, top):
    with (top / "a.txt").open("wb") as file:
        file.truncate(50_000_000_000)
    for number in range(limits.DIFF_FILES + 9):
        (top / f"n{number:03}").write_text("line\n" * (150_000 if number < 8 else 1))
    changes = await bot_git.changes(top)
    assert (len(changes.files), changes.more) == (limits.DIFF_FILES, 10)
    large = [file.path for file in changes.files if "too large to compare" in file.notes]
    assert large == ["a.txt", "n005", "n006", "n007"]
    (top / "a.txt").unlink()


async def test_a_subfolder_shows_its_own_changes_and_moves_to_the_same_subfolder(bot_git, top):
    (docs := top / "docs").mkdir()
    for path in (docs / "new", top / "a.txt", top / "private"):
        path.write_text("x\n")
    changes = await bot_git.changes(docs)
    assert ([file.path for file in changes.files], changes.elsewhere) == (["docs/new"], 1)
    worktree = (await bot_git.prepare_worktree(docs, "fix", ())).worktree
    assert worktree.workspace == worktree.top / "docs" and worktree.workspace.is_dir()


async def test_a_missing_repository_or_first_commit_gives_a_clear_error(bot_git, tmp_path):
    (bare := tmp_path / "plain").mkdir()
    (bare / "new").write_text("x\n")
    with pytest.raises(GitError, match="not in a git repository"):
        await bot_git.changes(bare)
    git(bare, "init", "-b", "trunk")
    assert await listed(bot_git, bare) == {"new": (1, 0, "new")}
    assert (await bot_git.checkout(bare)).branch == "trunk"
    with pytest.raises(GitError, match="no commit yet"):
        await bot_git.prepare_worktree(bare, "fix", ())


async def test_unusual_branch_names_work_and_invalid_ones_are_refused(bot_git, top):
    names = ["feature/a", "feature-a", "исправление", "修正/一", "$(x);'y'", "x" * 200]
    for name in names:
        folder = (await bot_git.prepare_worktree(top, name, ())).worktree.top
        assert git(folder, "branch", "--show-current") == f"{name}\n"
        assert not git(folder, "status", "--porcelain") and not folder.is_relative_to(top)
    assert [worktree.name for worktree in await bot_git.worktrees(top)] == sorted(names)
    for name in ("-x", "--force", "../up", "a..b", "HEAD", "@", "@{-1}", "a.lock", "a:b"):
        with pytest.raises(GitError, match="does not take"):
            await bot_git.prepare_worktree(top, name, ())
    with pytest.raises(GitError, match="'refs/heads/feature/a' exists"):
        await bot_git.prepare_worktree(top, "feature", ())


async def test_a_remote_branch_is_tracked_and_one_checked_out_elsewhere_is_refused(
    bot_git, top, tmp_path
):
    git(top, "switch", "-c", "theirs")
    commit(top, {"b.txt": "b\n"})
    git(top, "switch", "main")
    git(tmp_path, "clone", top, clone := tmp_path / "clone")
    prepared = await bot_git.prepare_worktree(clone, "theirs", ())
    assert prepared.made_from == "origin/theirs" and (prepared.worktree.top / "b.txt").exists()
    assert git(prepared.worktree.top, "rev-parse", "--abbrev-ref", "@{u}") == "origin/theirs\n"
    await bot_git.remove(clone, "theirs")  # Its commit is pushed.

    git(top, "worktree", "add", laptop := tmp_path / "laptop", "theirs")
    for workspace, name, where in ((top, "theirs", laptop), (laptop, "main", top)):
        with pytest.raises(GitError, match=f"checked out in {where},"):
            await bot_git.prepare_worktree(workspace, name, ())
    assert (await bot_git.prepare_worktree(laptop, "more", ())).made_from == "theirs"
    assert [worktree.name for worktree in await bot_git.worktrees(top)] == ["more"]


@pytest.mark.parametrize(
    ("work", "why"),
    [
        ("echo x >> a.txt", "not committed: a.txt"),
        ("touch new", "not committed: new"),
        ("git init -q inner", "not committed: inner/"),
        ("touch .env", "may matter: .env"),
        ("git update-index --assume-unchanged a.txt; echo x > a.txt", "not to watch: a.txt"),
        ("git commit --allow-empty -m x", "1 commit that is neither merged"),
        ("git switch --detach; git commit --allow-empty -m x", "1 commit that is neither merged"),
        ("git worktree lock .", "locked"),
    ],
)
async def test_a_worktree_stays_if_something_would_be_lost(bot_git, top, work, why):
    commit(top, {".gitignore": ".env\n"})
    folder = (await bot_git.prepare_worktree(top, "fix", ())).worktree.top
    subprocess.run(work, shell=True, cwd=folder, check=True, capture_output=True)
    with pytest.raises(GitError, match=why):
        await bot_git.remove(top, "fix")
    assert (folder / "a.txt").exists()


async def test_removing_a_merged_worktree_deletes_its_caches_and_keeps_its_branch(bot_git, top):
    folder = (await bot_git.prepare_worktree(top, "fix", ())).worktree.top
    commit(folder, {".gitignore": "node_modules\ntarget\n"})
    git(top, "merge", "fix")
    for name in ("node_modules/x", "target/CACHEDIR.TAG"):
        (folder / name).parent.mkdir()
        (folder / name).touch()
    await bot_git.remove(top, "fix")
    assert not folder.exists() and len(git(top, "worktree", "list").splitlines()) == 1
    assert "fix" in git(top, "branch")


async def test_git_does_not_write_through_a_link(bot_git, top, tmp_path):
    (profile := tmp_path / "profile").touch()
    (logs := top / ".git/logs/refs/heads").mkdir(parents=True, exist_ok=True)
    (logs / "fix").symlink_to(profile)
    with pytest.raises(GitError, match="is a link"):
        await bot_git.prepare_worktree(top, "fix", ())
    assert not profile.read_text()
