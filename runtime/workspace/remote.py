"""How the bot names a folder that is on a worker. It never opens such a path.

`workers:/site` is the project's own folder, on whichever worker a conversation belongs with.
`workers:/site@laptop/home/ann/x` is the folder `/home/ann/x` on one worker, such as a worktree.
"""

from pathlib import Path

_ROOT = "workers:"


def main(project: str) -> Path:
    return Path(_ROOT, project)


def on(worker: str, project: str, folder: Path) -> Path:
    return Path(_ROOT, f"{project}@{worker}", *folder.parts[1:])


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
