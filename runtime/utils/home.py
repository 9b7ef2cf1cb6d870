"""Names the files in `$LASTWORD_HOME`, and locks the folder so that only one bot uses it."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from .errors import LastwordError

DEFAULT_PATH = "~/.lastword"
RESTORED = "restored"  # a marker file in a channel's folder that came from a backup


def replace_private_file(file: Path, content: bytes) -> None:
    """Replace a file in one step, with one that only its owner can read."""
    draft = file.with_suffix(".new")
    draft.touch(0o600)
    draft.write_bytes(content)
    draft.replace(file)


@dataclass(frozen=True)
class Home:
    """The folder in which one bot keeps its settings, database and other files."""

    path: Path

    @classmethod
    def from_environment(cls) -> Self:
        return cls(Path(os.environ.get("LASTWORD_HOME") or DEFAULT_PATH).expanduser().resolve())

    @property
    def config(self) -> Path:
        return self.path / "config.toml"

    @property
    def database(self) -> Path:
        return self.path / "lastword.db"

    @property
    def outgoing(self) -> Path:
        """The folder with copies of the files that the agent sends."""
        return self.path / "outgoing"

    @property
    def incoming(self) -> Path:
        """The folder with attachments for workers to fetch."""
        return self.path / "incoming"

    @property
    def files(self) -> Path:
        """The folder with the files that tools return, and the assistant profile's workspace."""
        return self.path / "files"

    @property
    def backups(self) -> Path:
        """The folder in which `lastword backup` writes if it is given no path."""
        return self.path / "backups"

    @property
    def released(self) -> Path:
        """The folder with a flag file for each turn that must make no further model request."""
        return self.path / "released"

    def threads(self, agent: str) -> Path:
        """Return the folder in which an agent lists the threads of each conversation."""
        return self.path / "threads" / agent

    @property
    def git(self) -> Path:
        """The folder with scratch space for the git commands that Lastword runs."""
        return self.path / "git"

    @property
    def checkpoints(self) -> Path:
        """The folder with the checkpoints of each workspace, for /undo."""
        return self.path / "checkpoints"

    @property
    def channels(self) -> Path:
        return self.path / "channels"

    def channel(self, name: str) -> Path:
        """Return the folder for a channel's files. A full backup includes its `.json` and `.db`."""
        return self.channels / name

    @property
    def wakeup_fifo(self) -> Path:
        """The named pipe through which another process makes the running bot read its inbox."""
        return self.path / "bell"

    @property
    def socket(self) -> Path:
        """The socket on which a running bot listens for `lastword chat`."""
        return self.path / "chat.sock"

    @property
    def running(self) -> Path:
        """The file with a digest of each setting that the running bot uses."""
        return self.path / "running.json"

    @property
    def service_variables(self) -> Path:
        """The file with the environment variables that the bot gets as a systemd service."""
        return self.path / "service.env"

    def create(self) -> None:
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.path.chmod(0o700)
        except OSError as error:
            raise LastwordError(
                f"Cannot use {self.path}: {error.strerror}. Set LASTWORD_HOME to a folder of yours."
            ) from None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the home's lock, or raise if another bot has it. A crash releases the lock."""
        self.create()
        with (self.path / "lock").open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise LastwordError(
                    f"Another Lastword is running on {self.path}. "
                    "Stop it first, or set LASTWORD_HOME to another folder."
                ) from None
            yield

    def has_bot(self) -> bool:
        """Return whether a bot is running on this home.

        This opens the wakeup pipe, because testing the lock could lock out a bot that is just
        starting.
        """
        return self.wake_bot(b"")

    def wake_bot(self, data: bytes = b".") -> bool:
        """Make a running bot read its inbox, and return whether there is one."""
        try:
            pipe = os.open(self.wakeup_fifo, os.O_WRONLY | os.O_NONBLOCK)
        except OSError:
            return False
        with suppress(BlockingIOError):  # A full pipe will wake the bot anyway.
            os.write(pipe, data)
        os.close(pipe)
        return True
