"""Undo and redo restore any tree byte for byte, even if they are killed part of the way."""

import os
import random
import shutil
from contextlib import suppress

import pytest

from lastword.runtime.workspace.checkpoints import restore
from tests.e2e.repos import git, program, repository
from tests.undo.helpers import Machine, tree

NAMES = ["a", "b", "A", "a.txt", "-rf", " ", "new\nline", "*", "é", "e\u0301", "q\"'\\", "x" * 255]
NAMES += [os.fsdecode(b"\xff\xfe"), ":(top)a", "git~1", ".gitattributes", ".gitmodules"]
CONTENTS = [b"", b"one\n", b"two\n", b"one\r\ntwo\n", b"\r", b"$Id$\n", b"\0\xff" * 50]
CONTENTS += [b"* text eol=crlf ident filter=trap\n", b"* working-tree-encoding=UTF-16\n"]
FILE_MODES = [0o644, 0o755, 0o600, 0o444, 0o4711]
FOLDER_MODES = [0o755, 0o700, 0o555, 0o1777]
TURNS = 3


class Killed(BaseException):
    pass


def change_at_random(top, chance, outside):
    """Replace, delete, rename or change the mode of one path, outside any `.git`."""
    paths = [top / name for name in sorted(tree(top)) if ".git" not in name.split("/")]
    folders = [top, *(path for path in paths if path.is_dir() and not path.is_symlink())]
    fresh = chance.choice(folders) / chance.choice(NAMES)
    path = chance.choice([fresh, chance.choice(paths or [fresh])])
    if path.name == "nested" or not os.access(path.parent, os.W_OK):
        return
    action = chance.choice(["file", "file", "folder", "folder", "link", "delete", "rename", "mode"])
    with suppress(OSError):  # such as a folder that is renamed into itself
        if action == "rename":
            path.rename(fresh) if fresh.name != "nested" else None
        elif action == "mode":
            if not path.is_symlink():
                path.chmod(chance.choice(FOLDER_MODES if path.is_dir() else FILE_MODES))
        else:
            shutil.rmtree(path) if path in folders else path.unlink(missing_ok=True)
        if action == "file":
            path.write_bytes(chance.choice(CONTENTS))
        elif action == "folder":
            path.mkdir()
            (path / chance.choice(NAMES)).write_bytes(chance.choice(CONTENTS))
        elif action == "link":
            os.symlink(chance.choice([*NAMES, "..", "./a//", str(outside)]), path)  # noqa: PTH211


async def restore_through_a_kill(machine, chance, monkeypatch, *, redo):
    """Kill the restore at a random look at a file, and then repeat the request."""
    request, looks = str(chance.random()), iter(range(chance.randrange(30)))
    current_version = restore._current_version

    def look(*arguments):
        if next(looks, None) is None:
            raise Killed
        return current_version(*arguments)

    with monkeypatch.context() as patch, suppress(Killed):
        patch.setattr(restore, "_current_version", look)
        await machine.undo(redo=redo, request=request)
    machine.restart()
    return await machine.undo(redo=redo, request=request)


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 40))]
)
async def test_undo_and_redo_restore_any_tree(tmp_path, monkeypatch, seed):
    chance, machine, outside = random.Random(seed), Machine(tmp_path), tmp_path / "outside"
    top = machine.workspace
    program(trap := outside / "trap", f"touch {outside}/ran; cat")
    for folder in [top, top / "nested"][: seed % 3]:
        repository(folder)
        for key in ("filter.trap.clean", "filter.trap.smudge", "core.fsmonitor"):
            git(folder, "config", key, trap)
        git(folder, "config", "core.autocrlf", "true")
        program(folder / ".git/hooks/post-checkout", str(trap))
    for _ in range(20):
        change_at_random(top, chance, outside)
    states, untouched = [tree(top)], tree(outside)
    while len(states) <= TURNS:
        async with machine.turn():
            for _ in range(chance.randint(1, 15)):
                change_at_random(top, chance, outside)
        if tree(top) != states[-1]:
            states.append(tree(top))

    for redo, expected in ((False, states[-2::-1]), (True, states[1:]), (False, states[-2::-1])):
        for state in expected:
            result = await restore_through_a_kill(machine, chance, monkeypatch, redo=redo)
            assert (result.left.first, result.changed_git) == ((), False)
            assert tree(top) == state
            if redo:
                await machine.diff()
        assert await machine.undo(redo=redo) is None
    assert tree(outside) == untouched
