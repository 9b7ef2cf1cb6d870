"""Turns the changes of one turn into a patch, for /diff last."""

import os
import shutil
import stat
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from ...utils import limits, secrets
from ..git.changes import compare_copies
from ..git.types import CheckoutChanges
from ..policy import Policy
from .objects import Objects
from .restore import protection_check
from .types import Change, CheckpointError, Reason, TurnChanges, Version

_TIMEOUT_S = 15


def read(
    turn: TurnChanges, workspace: Path, objects: Objects, policy: Policy, scratch: Path
) -> CheckoutChanges:
    """Compare both versions of each file, as /diff does. Protected files are left out."""
    is_protected = protection_check(policy, workspace)
    left = {path: why for path, why in turn.left.items() if why is not Reason.NOT_THE_TURNS}
    files = (path for path, change in turn.changes.items() if not change.is_of_a_folder)
    paths = sorted(path for path in {*files, *left} if not is_protected(path))
    scratch.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        sides = (Path(name, "a"), Path(name, "b"))
        for side in sides:
            side.mkdir()
        notes: dict[str, tuple[str, ...]] = {}
        bytes_left = limits.DIFF_BYTES
        for path in paths[: limits.DIFF_FILES]:
            if path in left:
                notes[path] = (left[path].value,)
                continue
            change = turn.changes[path]
            contents = [_content(version, objects) for version in change]
            size = max(len(content or b"") for content in contents)
            if size > min(bytes_left, limits.DIFF_FILE_BYTES):
                notes[path] = ("too large to compare",)
                continue
            bytes_left -= size
            notes[path] = ()
            _write_copies([side / path for side in sides], change, contents)
        shown, patch = compare_copies(partial(_git, policy, name), notes)
    return CheckoutChanges(shown, patch, len(paths) - len(notes), 0)


def _content(version: Version | None, objects: Objects) -> bytes | None:
    if not version or version.is_folder:
        return None
    is_link = stat.S_ISLNK(version.mode)
    return os.fsencode(version.content) if is_link else objects.read(version.content)


def _write_copies(copies: list[Path], change: Change, contents: list[bytes | None]) -> None:
    for copy, version, content in zip(copies, change, contents, strict=True):
        if version and content is not None:
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(secrets.scrub_bytes(content))
            copy.chmod(0o755 if version.mode & stat.S_IXUSR else 0o644)


def _git(policy: Policy, folder: str, *arguments: str) -> str:
    """Run git with no repository and no config, since the workspace may have neither."""
    path = policy.outside_environment(policy.git_environment)["PATH"]
    if not (program := shutil.which("git", path=path)):
        raise CheckpointError("git is not installed on the bot's machine.")
    env = {"GIT_DIR": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "LC_ALL": "C"}
    try:
        result = subprocess.run(
            [program, "-c", "core.quotepath=false", *arguments],
            cwd=folder,
            env=env,
            capture_output=True,
            timeout=_TIMEOUT_S,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise CheckpointError(f"git did not finish in {_TIMEOUT_S} s.") from None
    return os.fsdecode(result.stdout)
