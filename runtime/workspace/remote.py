"""How the bot names a folder that is on a worker. It never opens such a path.

`workers:/site` is the project's own folder, on whichever worker a conversation belongs with.
`workers:/site@laptop/home/ann/x` is the folder `/home/ann/x` on one worker, such as a worktree.
"""

from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any

_ROOT = "workers:"


def main(project: str) -> Path:
    return Path(_ROOT, project)


def on(worker: str, project: str, folder: Path) -> Path:
    return Path(_ROOT, f"{project}@{worker}", *folder.parts[1:])


def all_on(worker: str, project: str, said: Any) -> Any:
    """What a worker has said, with each path in it taken as its own. So none is ever the bot's."""
    if isinstance(said, Path):
        return on(worker, project, said)
    if isinstance(said, list):
        return [all_on(worker, project, each) for each in said]
    if is_dataclass(said) and not isinstance(said, type):
        parts = {each.name: getattr(said, each.name) for each in fields(said)}
        return replace(said, **{name: all_on(worker, project, v) for name, v in parts.items()})
    return said


def project(folder: Path) -> str | None:
    """None for a folder of this machine."""
    return _place(folder).partition("@")[0] or None


def worker(folder: Path) -> str | None:
    """None unless only one worker has that folder."""
    return _place(folder).partition("@")[2] or None


def there(folder: Path) -> Path:
    """What its worker calls it."""
    return Path("/", *folder.parts[2:])


def _place(folder: Path) -> str:
    return "".join(folder.parts[1:2]) if folder.parts[:1] == (_ROOT,) else ""
