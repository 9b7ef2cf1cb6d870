"""What checkpoints cover, whose each change is, and what a restore refuses to do."""

import asyncio
import errno
import os
import shutil
import time
import zlib

import pytest

from lastword import hide_secret
from lastword.runtime.utils import limits
from lastword.runtime.workspace.checkpoints import journal, objects, scan
from lastword.runtime.workspace.checkpoints.recording import Recording
from lastword.runtime.workspace.checkpoints.types import CheckpointError
from tests.e2e.repos import commit, git, repository
from tests.polling import eventually
from tests.undo.helpers import Machine, tree


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def stored(machine):
    """Return every content that the checkpoints hold."""
    files = machine.home.checkpoints.glob("*/objects/*")
    return {zlib.decompress(file.read_bytes()).decode() for file in files}


async def test_an_edit_by_hand_is_kept_whenever_it_was_made(machine):
    machine.write(dict.fromkeys(["plain", "before", "between", "after", "since"], "old"))
    async with machine.run() as run:
        machine.write({"before": "hand"})
        await machine.checkpoints.scan(machine.workspace)
        async with machine.step(run):
            machine.write(dict.fromkeys(["plain", "before", "between", "after", "since"], "turn"))
        machine.write({"between": "hand", "own": "hand"})
        await machine.checkpoints.scan(machine.workspace)
        async with machine.step(run):
            machine.write({"between": "hand, turn"})
        machine.write({"after": "hand"})  # The answer is out, but the run has not ended yet.
    machine.write({"since": "hand"})

    assert "own" not in [file.path for file in (await machine.diff()).files]
    result = await machine.undo()

    assert machine.texts() == {"plain": "old", "between": "hand, turn"} | dict.fromkeys(
        ["before", "after", "since", "own"], "hand"
    )
    assert result.left.first == (
        "after (changed since)",
        "between (someone else may have changed it too)",
        "own (changed by someone else during the turn)",
        "since (changed since)",
    )


async def test_two_conversations_in_one_folder_each_undo_their_own(machine):
    async with machine.run("ann") as ann, machine.run("bob") as bob:
        async with machine.step(bob):
            machine.write({"bob.txt": "bob"})
        async with machine.step(bob):  # a long command
            async with machine.step(ann, edits="/work/ann.txt"):
                machine.write({"ann.txt": "ann"})
            async with machine.step(ann):
                machine.write({"either.txt": "?"})

    assert (await machine.undo("ann")).restored.first == ("ann.txt",)
    assert machine.texts() == {"bob.txt": "bob", "either.txt": "?"}
    assert (await machine.undo("bob")).restored.first == ("bob.txt",)
    assert machine.texts() == {"either.txt": "?"}


async def test_an_undo_is_no_change_of_another_conversations_running_turn(machine):
    async with machine.turn("ann"):
        machine.write({"a": "ann"})
    async with machine.turn("bob"):
        await machine.undo("ann")

    assert await machine.undo("bob") is None


async def test_ignored_files_are_neither_copied_nor_deleted_when_the_rules_change(machine):
    commit(repository(machine.workspace), {"tracked.log": "old"})
    machine.write({".gitignore": ".env\n*.log\ndata/\n", ".env": "KEY=1", "data/x": "rows"})
    machine.write({"logs/a.log": "noise", "notes": "old"})
    async with machine.turn():
        machine.write({".gitignore": "notes\n", ".env": "KEY=2", "notes": "new"})
        machine.write({"tracked.log": "new", "logs/new.txt": "new"})

    assert "KEY" not in (await machine.diff()).patch
    result = await machine.undo()

    assert result.restored.first == (".gitignore", "logs/new.txt", "notes", "tracked.log")
    assert result.left.first == (".env (ignored, so no copy is kept)",)
    assert machine.texts()["data/x"] == "rows"
    assert stored(machine).isdisjoint({"KEY=1", "KEY=2", "rows", "noise"})


async def test_a_large_file_and_a_pipe_are_left_out(machine, monkeypatch):
    monkeypatch.setattr(limits, "CHECKPOINT_FILE_BYTES", 10)
    machine.write({"shrinks": "x" * 11})
    os.mkfifo(machine.workspace / "pipe")
    async with machine.turn():
        machine.write({"shrinks": "x"})

    assert (await machine.undo()).left.first == ("shrinks (too large, so no copy is kept)",)
    assert machine.texts() == {"shrinks": "x"}


@pytest.mark.parametrize("command", ["add -A", "commit --allow-empty -m x", "branch new", "status"])
async def test_git_is_untouched_and_a_turn_that_changed_it_is_reported(machine, command):
    site = commit(repository(machine.workspace), {"a": "old"})
    async with machine.turn():
        machine.write({"a": "new"})
        git(site, *command.split())
    before = tree(site / ".git")

    result = await machine.undo()

    assert (machine.texts(), result.changed_git) == ({"a": "old"}, command != "status")
    assert tree(site / ".git") == before


async def test_a_restore_writes_through_no_link(machine, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "file").write_text("turn")
    machine.write({"folder/file": "old", "folder/gone": "old", "hard": "old", "soft": "old"})
    top = machine.workspace
    async with machine.turn():
        machine.write({"folder/file": "turn", "hard": "turn", "soft": "turn"})
        (top / "folder/gone").unlink()
    shutil.rmtree(top / "folder")
    (top / "folder").symlink_to(outside)
    (top / ".lastword-restoring").symlink_to(outside / "file")
    for name, link in (("hard", os.link), ("soft", os.symlink)):
        (top / name).unlink()
        link(outside / "file", top / name)
    before = tree(outside)

    assert (await machine.undo()).restored.first == ("hard",)
    assert tree(outside) == before


async def test_a_file_that_git_now_runs_as_a_hook_is_not_written(machine):
    site = repository(machine.workspace)
    machine.write({"hooks/pre-commit": "planted"})
    async with machine.turn():
        (site / "hooks/pre-commit").unlink()
    git(site, "config", "core.hooksPath", "hooks")

    assert (await machine.undo()).left.first == ("hooks/pre-commit (protected)",)
    assert machine.texts() == {}


async def test_in_the_home_nothing_private_is_copied_or_shown(tmp_path):
    machine = Machine(tmp_path, "user")
    private = [".ssh/id", ".bashrc", ".lastword/config.toml", "snap/token"]
    machine.write(dict.fromkeys(private, "private") | {"notes": "old"})
    hide_secret("made-up-secret")
    async with machine.turn():
        machine.write(dict.fromkeys(private, "private too") | {"notes": "made-up-secret"})

    changes = await machine.diff()

    assert [file.path for file in changes.files] == ["notes"]
    assert "+[secret]" in changes.patch
    assert stored(machine) == {"old", "made-up-secret"}
    assert machine.policy.hides(machine.home.checkpoints)


async def test_a_turn_with_no_checkpoint_is_not_passed_over_in_silence(machine, monkeypatch):
    async with machine.turn():
        machine.write({"first": "1"})
    monkeypatch.setattr(limits, "CHECKPOINT_FILES", 0)
    async with machine.turn():
        machine.write({"second": "2"})

    assert "holds over 0 files" in (await machine.undo()).problem
    assert machine.texts() == {"first": "1", "second": "2"}
    await machine.undo()
    assert machine.texts() == {"second": "2"}


async def test_an_undo_on_a_full_disk_loses_nothing_and_can_be_repeated(machine, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    machine.write({"a": "old"})
    async with machine.turn():
        machine.write({"a": "new"})
    with monkeypatch.context() as patch, pytest.raises(CheckpointError, match="No space left"):
        patch.setattr(os, "fchmod", full)
        await machine.undo()
    assert machine.texts() == {"a": "new"}

    await machine.undo()
    assert machine.texts() == {"a": "old"}


async def test_a_turn_that_ended_on_a_full_disk_is_not_passed_over(machine, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    async with machine.turn():
        machine.write({"first": "1"})
    with monkeypatch.context() as patch:
        patch.setattr(journal, "write_atomically", full)
        async with machine.turn():
            machine.write({"second": "2"})

    assert (await machine.undo()).problem == "No space left on device."
    assert machine.texts() == {"first": "1", "second": "2"}


async def test_a_folder_that_is_deleted_during_a_scan_comes_back(machine, monkeypatch):
    def list_and_delete(descriptor):
        listing = list_folder(descriptor)
        shutil.rmtree(machine.workspace / "folder", ignore_errors=True)
        return listing

    list_folder = scan._list
    machine.write({"folder/a": "old"})
    async with machine.run() as run, machine.step(run):
        monkeypatch.setattr(scan, "_list", list_and_delete)
        await machine.checkpoints.scan(machine.workspace)
        monkeypatch.undo()

    await machine.undo()
    assert machine.texts() == {"folder/a": "old"}


async def test_a_damaged_copy_is_never_written(machine):
    machine.write({"a": "old"})
    async with machine.turn():
        machine.write({"a": "new"})
    (copy,) = machine.home.checkpoints.glob(f"*/objects/{objects.digest_of(b'old')}")
    copy.write_bytes(copy.read_bytes()[:-2])

    assert (await machine.undo()).left.first == ("a (could not be written)",)
    assert machine.texts() == {"a": "new"}


@pytest.mark.parametrize("dead_for_s", [0, 60])
async def test_a_killed_turn_owns_only_what_was_written_while_it_lived(machine, dead_for_s):
    machine.write({"a": "old"})
    with pytest.raises(asyncio.CancelledError):
        async with machine.run():
            raise asyncio.CancelledError
    (marker,) = machine.home.checkpoints.glob("*/running/*")
    os.utime(marker, (0, time.time() - dead_for_s))
    machine.write({"a": "new"})
    machine.restart()

    await machine.undo()

    assert machine.texts() == {"a": "new" if dead_for_s else "old"}


async def test_forgetting_deletes_only_that_conversations_copies(machine):
    machine.write({"ann": "ann 1", "bob": "bob 1"})
    for chat in ("ann", "bob"):
        async with machine.turn(chat):
            machine.write({chat: f"{chat} 2"})

    await machine.checkpoints.forget(["ann"])

    assert stored(machine) == {"bob 1", "bob 2"}
    assert await machine.undo("ann") is None
    assert (await machine.undo("bob")).restored.count == 1


async def test_only_the_latest_turns_are_kept_and_only_for_a_week(machine, monkeypatch):
    async def prune_after(days):
        async def stop(seconds):
            raise asyncio.CancelledError

        with monkeypatch.context() as patch, pytest.raises(asyncio.CancelledError):
            patch.setattr(time, "time", lambda now=time.time(): now + days * 86_400)  # noqa: B008
            patch.setattr(machine.checkpoints._clock, "wait", stop)
            await machine.checkpoints.prune_loop()

    monkeypatch.setattr(limits, "CHECKPOINT_TURNS", 2)
    for number in "1234":
        async with machine.turn():
            machine.write({"a": number})

    await prune_after(6.9)
    assert stored(machine) == {"2", "3", "4"}
    await prune_after(7.1)
    assert not [*machine.home.checkpoints.iterdir()]
    async with machine.turn():
        machine.write({"a": "5"})
    await machine.undo()
    assert machine.texts() == {"a": "4"}


@pytest.mark.parametrize(
    "source", [".env", "data", "data/rows", ".lastword/attachments/rows", "../outside"]
)
async def test_a_file_that_was_moved_from_a_place_with_no_copy_is_not_deleted(machine, source):
    top = commit(repository(machine.workspace), {".gitignore": ".env\ndata/\n", "a": "tracked"})
    for name in (".env", "data/rows", ".lastword/attachments/rows", "../outside"):
        machine.write({name: "only copy"})
    # A file that was written a clock tick before the checkpoint may be a person's later edit.
    await eventually(lambda: time.time() > (top / "../outside").stat().st_ctime + 0.05)
    async with machine.run() as run:
        async with machine.step(run):
            (top / source).rename(top / "moved")
            (top / "a").rename(top / "b")
            machine.write({"../draft": "turn"})
            await eventually(lambda: time.time() > (top / "../draft").stat().st_mtime + 0.05)
        moved = "moved/rows" if source == "data" else "moved"
        async with machine.step(run):
            machine.write({moved: "only copy, edited"})
            (top / "../draft").rename(top / "new")

    result = await machine.undo()

    assert f"{moved} (may be a moved file that has no other copy)" in result.left.first
    assert result.restored.first == ("a", "b", "new")
    assert machine.texts()[moved] == "only copy, edited"


async def test_placeholders_are_passed_over_but_real_files_of_their_names_are_not(machine):
    top = machine.workspace
    async with machine.turn():
        machine.write({".vscode/settings.json": "{}", ".profile": ""})
    async with machine.turn():  # as while a background command runs
        (top / ".claude/.cc-writes").mkdir(parents=True)
        for name in (".mcp.json", ".claude/settings.json"):
            (top / name).touch(0o444)

    assert (await machine.undo()).restored.first == (".profile", ".vscode/settings.json")
    assert (top / ".mcp.json").exists()


async def test_the_scan_waits_until_the_agent_is_under_way(machine, monkeypatch):
    monkeypatch.setattr("lastword.runtime.workspace.checkpoints.HEAD_START_S", 600)
    machine.write({"file": "before"})
    recording, under_way = Recording("ann", 1, "Go", continues=False), asyncio.Event()

    async def run():
        async with machine.checkpoints.record(machine.workspace, recording, under_way):
            pass

    running = asyncio.create_task(run())
    await eventually(lambda: under_way._waiters)
    assert not stored(machine) and not machine.checkpoints.idle
    under_way.set()
    await running
    assert stored(machine) == {"before"}
