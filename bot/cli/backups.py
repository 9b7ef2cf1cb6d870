"""What `lastword backup` and `lastword restore` do."""

import os
import shutil
import time
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from runtime.agents.codex.thread_files import has_thread_file
from runtime.store import backup
from runtime.store.connection import Damaged
from runtime.support.errors import LastwordError
from runtime.support.home import RESTORED, Home

from . import archive


@dataclass(frozen=True)
class Restored:
    config: bool
    threads: int
    keys: list[str]  # the channels that got theirs back
    replaced: Path | None  # the folder that now holds what was there before


def write(database: Path, target: Path, *, full: tuple[Home, Path] | None = None) -> None:
    """Only its owner can read it, and it appears whole or not at all.

    `full` is Lastword's home and Codex's, for a backup that holds more than the database.
    """
    if os.path.lexists(target):
        raise LastwordError(f"{target} already exists. Name a new file for the backup.")
    try:
        with TemporaryDirectory(prefix=".lastword-", dir=target.parent) as folder:
            draft = copy = Path(folder, "copy.db")
            copy.touch(0o600)
            backup.snapshot(database, copy)
            if full:
                draft = Path(folder, "full.zip")
                draft.touch(0o600)
                archive.pack(draft, copy, *full)
            _flush(draft)
            draft.rename(target)
    except OSError as error:
        raise LastwordError(f"Cannot write {target}: {_reason(error)}.") from None


def restore(source: Path, home: Home, codex_home: Path) -> Restored:
    """Nothing is touched until all of the backup has been unpacked and checked."""
    try:
        with home.locked(), TemporaryDirectory(prefix="restoring-", dir=home.path) as folder:
            new = Home(Path(folder))
            _prepare(source, new, home)
            threads = _add_missing(new.path / archive.CODEX, codex_home, has_thread_file)
            _add_missing(new.outgoing, home.outgoing, os.path.lexists)
            config, keys = new.config.exists(), _add_keys(new, home)
            return Restored(config=config, threads=threads, keys=keys, replaced=_swap(new, home))
    except OSError as error:
        raise LastwordError(f"Cannot restore {source}: {_reason(error)}.") from None


def _prepare(source: Path, new: Home, home: Home) -> None:
    try:
        database = source
        if archive.is_archive(source):
            archive.unpack(source, new.path)
            database = new.database.rename(new.path / "unpacked.db")
            if new.config.exists():
                tomllib.loads(new.config.read_text("utf-8"))
        new.database.touch(0o600)
        backup.revive(database, new.database, replacing=home.database)
        backup.move_unsent_files(new.database, home.outgoing)
    except Damaged as error:
        why = f"It is damaged ({error.cause})."
    except (tomllib.TOMLDecodeError, UnicodeDecodeError):
        why = "Its config is not TOML."
    except LastwordError as error:
        why = str(error).replace(str(new.database), "it").removesuffix(" Move it away.")
    else:
        return
    raise LastwordError(f"Cannot restore {source}: {why[0].lower()}{why[1:]} Nothing was changed.")


def _add_missing(source: Path, target: Path, is_there: Callable[[Path], bool]) -> int:
    """A file that is there already is the same, or a thread that has gone further since."""
    added = 0
    for file in (path for path in source.rglob("*") if path.is_file()):
        if not is_there(place := target / file.relative_to(source)):
            target.mkdir(mode=0o700, parents=True, exist_ok=True)
            place.parent.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=place.parent) as folder:  # so that no half file stays
                draft = Path(shutil.copy(file, folder))
                _flush(draft)
                draft.rename(place)
            added += 1
    return added


def _add_keys(new: Home, home: Home) -> list[str]:
    """Keys that are there already have gone further, and old ones must not be mixed in."""
    missing = [e for e in new.channels.glob("*") if not any(home.channel(e.name).glob("*"))]
    for folder in missing:
        (folder / RESTORED).touch(0o600)
        for path in (*folder.iterdir(), folder):
            _flush(path)
        folder.chmod(0o700)
        home.channels.mkdir(mode=0o700, exist_ok=True)
        folder.rename(home.channel(folder.name))
    return [each.name for each in missing]


def _swap(new: Home, home: Home) -> Path | None:
    moves = {new.database: home.database}
    if new.config.exists():
        moves[new.config] = home.config
    for path in moves:
        _flush(path)
    logs = [Path(f"{home.database}{ending}") for ending in ("-wal", "-shm", "-journal")]
    kept = None
    if old := [path for path in (*moves.values(), *logs) if os.path.lexists(path)]:
        when = time.strftime("%Y%m%d-%H%M%S", time.gmtime())
        kept = Path(mkdtemp(prefix=f"replaced-{when}-", dir=home.path))
        for path in old:
            path.rename(kept / path.name)
    for path, place in moves.items():
        path.rename(place)
    _flush(home.path)
    return kept


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _reason(error: OSError) -> str:
    return f"{error.strerror or error}" + (f" ({error.filename})" if error.filename else "")
