"""Packs and unpacks a full backup: the database, config, keys, unsent files and threads."""

import re
import shutil
import stat
import zlib
from collections.abc import Mapping
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from ..runtime.agents.descriptor import ThreadFiles
from ..runtime.store import backup
from ..runtime.utils.errors import LastwordError
from ..runtime.utils.home import Home

AgentThreads = Mapping[str, ThreadFiles]  # by the agent's name

# An archive is laid out like a home, with one more folder for the threads of each agent.
_LAYOUT = Home(Path())


def is_archive(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"PK"


def pack(target: Path, database: Path, home: Home, agents: AgentThreads) -> None:
    """Write the zip file. `database` is a snapshot, and its folder is used for other snapshots."""
    files = {_LAYOUT.database: database, _LAYOUT.config: home.config}
    for path in backup.unsent_files(database):
        if path.is_relative_to(home.outgoing):
            files[path.relative_to(home.path)] = path
    for path in home.channels.glob("*/*"):
        if _is_expected(str(name_in_zip := path.relative_to(home.path)), agents):
            files[name_in_zip] = path
            if path.suffix == ".db":
                files[name_in_zip] = database.with_name(f"{len(files)}.db")
                backup.copy_other(path, files[name_in_zip])
    thread_ids = set(backup.threads(database))
    for agent, threads in agents.items():
        for name in threads.find(threads.folder, thread_ids):
            files[Path(agent, name)] = threads.folder / name
    with ZipFile(target, "w", ZIP_DEFLATED, strict_timestamps=False) as archive:
        for name_in_zip, path in files.items():
            if path.exists():
                archive.write(path, name_in_zip)


def unpack(source: Path, folder: Path, agents: AgentThreads) -> None:
    """Extract the zip file into a folder, refusing any entry that `pack` could not have written."""
    try:
        with ZipFile(source) as archive:
            members = archive.infolist()
            _check_members(members, agents, free_bytes=shutil.disk_usage(folder).free)
            for member in members:
                path = folder / member.filename
                path.parent.mkdir(parents=True, exist_ok=True)
                with archive.open(member) as content, path.open("xb") as file:
                    path.chmod(0o600)
                    shutil.copyfileobj(content, file)
    except (BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise LastwordError(f"It is damaged ({str(error)[:200] or 'cut short'}).") from None


def _check_members(members: list[ZipInfo], agents: AgentThreads, free_bytes: int) -> None:
    for member in members:
        is_regular_file = stat.S_IFMT(member.external_attr >> 16) in (0, stat.S_IFREG)
        known_compression = member.compress_type in (ZIP_STORED, ZIP_DEFLATED)
        if not (is_regular_file and known_compression and _is_expected(member.filename, agents)):
            raise LastwordError(f"It holds {member.filename[:200]!r}, which no backup would.")
    names = {member.filename for member in members}
    if len(names) < len(members):
        raise LastwordError("It holds two files of one name, which no backup would.")
    if _LAYOUT.database.name not in names:
        raise LastwordError("It holds no database.")
    # Twice, since the database is copied once more to be checked.
    if (needed := 2 * sum(member.file_size for member in members)) > free_bytes:
        raise LastwordError(
            f"It needs {needed / 1e6:,.0f} MB, and {free_bytes / 1e6:,.0f} MB are free."
        )


def _is_expected(name: str, agents: AgentThreads) -> bool:
    """Return whether `pack` could have written a file of this name."""
    top, *rest = name.split("/")
    if top in agents:
        return agents[top].is_valid_name("/".join(rest))
    if top == _LAYOUT.outgoing.name:
        return len(rest) == 2 and not {"", ".", ".."} & set(rest)
    if top == _LAYOUT.channels.name:
        return bool(re.fullmatch(r"[\w-]+/[\w-]+\.(json|db)", "/".join(rest), re.ASCII))
    return name in (_LAYOUT.database.name, _LAYOUT.config.name)
