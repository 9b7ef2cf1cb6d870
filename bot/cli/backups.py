"""Writes and restores backups, for `lastword backup` and `lastword restore`."""

import os
import shutil
import time
import tomllib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, count
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from ..bootstrap.sandbox import Sandbox
from ..config import settings
from ..registry import agent_descriptors
from ..runtime.store import backup, erasures
from ..runtime.store.connection import Damaged
from ..runtime.store.decisions import Replaced
from ..runtime.utils.errors import LastwordError
from ..runtime.utils.home import RESTORED, Home
from ..runtime.workspace import read_rules
from ..runtime.workspace.policy import Policy
from ..runtime.workspace.safe_paths import real_path
from . import archive

_UNUSED_CONFIG = "config.from-backup.toml"


@dataclass(frozen=True)
class Restored:
    """What a restore did, for the command to report."""

    config: bool
    threads: int
    keys: list[str]  # the channels whose keys were restored
    replaced: Path | None  # the folder that now holds what was there before
    history_since: Replaced  # what the replaced database held from after the backup
    unused_config: Path | None  # the backup's config, if the current one was kept instead
    forgotten: int  # the erasures from after the backup, which are repeated


def default_path(home: Home, *, full: bool) -> Path:
    """Return a new file's path in the home, which is hidden from the agent."""
    try:
        home.backups.mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise LastwordError(f"Cannot write in {home.backups}: {_describe_error(error)}.") from None
    suffix = ".zip" if full else ".db"
    numbers = chain([""], (f"-{number}" for number in count(2)))
    paths = (home.backups / f"lastword-{_timestamp()}{number}{suffix}" for number in numbers)
    return next(path for path in paths if not os.path.lexists(path))


def require_hidden(target: Path, database: Path, home: Home, *, full: bool) -> None:
    """Refuse a place for a backup that the agent's commands can read with no further approval."""
    real = real_path(target)
    if real.is_relative_to(home.path):
        return  # This needs no settings, so it works even if they are broken.
    alternative = f"give no path to write into {home.backups}"
    try:
        policy = _widest_policy(database, home)
    except LastwordError as error:
        raise LastwordError(
            f"Cannot tell whether the agent can read {real}, so nothing was written. "
            f"Correct the settings, or {alternative}. {error}"
        ) from None
    if policy.can_read(real) or policy.can_read(real.parent):  # A draft is written there too.
        holds = "everyone's chats" + (" and the bot's secrets" if full else "")
        raise LastwordError(
            f"The agent can read files in {real.parent}, and a backup holds {holds}, so nothing "
            f"was written. Name another folder, or {alternative}."
        )


def _widest_policy(database: Path, home: Home) -> Policy:
    """Return a policy that can read everything that any conversation's sandbox can."""
    worked_in = backup.workspaces(database)  # `lastword chat` can work in any folder
    policy = Sandbox(settings.load(home.config), home, os.environ, worked_in).policy
    granted = read_rules.granted_paths(backup.grants(database))
    # With the sandbox off, nothing is hidden from members, but a guest is still kept to a project.
    return replace(policy, mode="read-only", readable=(*policy.readable, *granted))


def write(database: Path, target: Path, *, full_from: Home | None = None) -> None:
    """Write a backup atomically, as a file that only its owner can read.

    With `full_from`, write a zip file that also holds that home's files and the agents' threads.
    """
    if os.path.lexists(target):
        raise LastwordError(f"{target} already exists. Name a new file for the backup.")
    try:
        with TemporaryDirectory(prefix=".lastword-", dir=target.parent) as folder:
            draft = copy = Path(folder, "copy.db")
            copy.touch(0o600)
            backup.snapshot(database, copy)
            if full_from:
                draft = Path(folder, "full.zip")
                draft.touch(0o600)
                archive.pack(draft, copy, full_from, _agent_threads(os.environ))
            _fsync(draft)
            draft.rename(target)
    except OSError as error:
        raise LastwordError(f"Cannot write {target}: {_describe_error(error)}.") from None


def restore(source: Path, home: Home, env: Mapping[str, str]) -> Restored:
    """Put a backup in place. Nothing is changed until all of it has been unpacked and checked."""
    try:
        with home.locked(), TemporaryDirectory(prefix="restoring-", dir=home.path) as folder:
            new = Home(Path(folder))
            agents = _agent_threads(env)
            history_since = _prepare(source, new, home, agents)
            forgotten = erasures.carry_over(home.database, new.database, home)
            threads = sum(
                _copy_missing(new.path / agent, files.folder, files.exists)
                for agent, files in agents.items()
            )
            _copy_missing(new.outgoing, home.outgoing, os.path.lexists)
            keys = _restore_keys(new, home)
            unused = None
            if history_since is not Replaced.UNRELATED and _access_differs(new.config, home.config):
                unused = new.config.rename(new.path / _UNUSED_CONFIG)
            config, replaced = new.config.exists(), _swap_in(new, home)
            if unused and replaced:
                unused = unused.rename(replaced / unused.name)
            return Restored(config, threads, keys, replaced, history_since, unused, forgotten)
    except OSError as error:
        raise LastwordError(f"Cannot restore {source}: {_describe_error(error)}.") from None


def _agent_threads(env: Mapping[str, str]) -> archive.AgentThreads:
    return {
        name: threads
        for name, descriptor in agent_descriptors().items()
        if (threads := descriptor.thread_files(env))
    }


def _prepare(source: Path, new: Home, home: Home, agents: archive.AgentThreads) -> Replaced:
    """Unpack and check the backup in the temporary home `new`, and ready its database for use."""
    try:
        database = source
        if archive.is_archive(source):
            archive.unpack(source, new.path, agents)
            database = new.database.rename(new.path / "unpacked.db")
            if new.config.exists():
                tomllib.loads(new.config.read_text("utf-8-sig"))
        new.database.touch(0o600)
        history_since = backup.prepare_restore(database, new.database, replacing=home.database)
        backup.move_unsent_files(new.database, home.outgoing)
    except Damaged as error:
        why = f"It is damaged ({error.cause})."
    except (tomllib.TOMLDecodeError, UnicodeDecodeError):
        why = "Its config is not TOML."
    except LastwordError as error:
        why = str(error).replace(str(new.database), "it").removesuffix(" Move it away.")
    else:
        return history_since
    raise LastwordError(f"Cannot restore {source}: {why[0].lower()}{why[1:]} Nothing was changed.")


def _access_differs(one: Path, other: Path) -> bool:
    """Return whether two configs are both readable, and differ in whom they allow, and how."""

    def access(config: Path) -> dict[tuple[str, str], object]:
        return {
            (name, key): value
            for name, section in tomllib.loads(config.read_text("utf-8-sig")).items()
            if isinstance(section, dict)
            for key, value in section.items()
            if key.startswith("allow_")
            or (name == "access" and key in ("owners", "guests", "open"))
        }

    with suppress(FileNotFoundError, ValueError):
        return access(one) != access(other)
    return False


def _copy_missing(source: Path, target: Path, exists: Callable[[Path], bool]) -> int:
    """Copy the files that `target` lacks, and return their number.

    A file that exists is either identical or a thread that has continued since, so it is kept.
    """
    added = 0
    for file in (path for path in source.rglob("*") if path.is_file()):
        if not exists(place := target / file.relative_to(source)):
            target.mkdir(mode=0o700, parents=True, exist_ok=True)
            place.parent.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=place.parent) as folder:  # This makes the copy atomic.
                draft = Path(shutil.copy(file, folder))
                _fsync(draft)
                draft.rename(place)
            added += 1
    return added


def _restore_keys(new: Home, home: Home) -> list[str]:
    """Restore the keys of each channel that has none, and return those channels' names.

    Existing keys are newer than the backup's, and old ones must not be mixed in with them.
    """
    missing = [
        folder for folder in new.channels.glob("*") if not any(home.channel(folder.name).glob("*"))
    ]
    for folder in missing:
        (folder / RESTORED).touch(0o600)
        for path in (*folder.iterdir(), folder):
            _fsync(path)
        folder.chmod(0o700)
        home.channels.mkdir(mode=0o700, exist_ok=True)
        folder.rename(home.channel(folder.name))
    return [folder.name for folder in missing]


def _swap_in(new: Home, home: Home) -> Path | None:
    """Move the new database and config in, and return the folder that now holds the old ones."""
    moves = {new.database: home.database}
    if new.config.exists():
        moves[new.config] = home.config
    for path in moves:
        _fsync(path)
    logs = [Path(f"{home.database}{ending}") for ending in ("-wal", "-shm", "-journal")]
    kept = None
    if old := [path for path in (*moves.values(), *logs) if os.path.lexists(path)]:
        kept = Path(mkdtemp(prefix=f"replaced-{_timestamp()}-", dir=home.path))
        for path in old:
            path.rename(kept / path.name)
    for path, place in moves.items():
        path.rename(place)
    _fsync(home.path)
    return kept


def _timestamp() -> str:
    return time.strftime("%Y%m%d-%H%M%S", time.gmtime())


def _fsync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _describe_error(error: OSError) -> str:
    return f"{error.strerror or error}" + (f" ({error.filename})" if error.filename else "")
