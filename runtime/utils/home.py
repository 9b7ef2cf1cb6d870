"""`$LASTWORD_HOME`: what is kept there, and the lock that gives it one owner."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from .errors import LastwordError

RESTORED = "restored"  # a file that says that a channel's folder came from a backup


@dataclass(frozen=True)
class Home:
    path: Path

    @classmethod
    def from_environment(cls) -> Self:
        return cls(Path(os.environ.get("LASTWORD_HOME") or "~/.lastword").expanduser().resolve())

    @property
    def config(self) -> Path:
        return self.path / "config.toml"

    @property
    def database(self) -> Path:
        return self.path / "lastword.db"

    @property
    def outgoing(self) -> Path:
        """Copies of the files that the agent sends."""
        return self.path / "outgoing"

    @property
    def incoming(self) -> Path:
        """Attachments, for workers to fetch."""
        return self.path / "incoming"

    @property
    def backups(self) -> Path:
        """Where `lastword backup` writes if it is given no path."""
        return self.path / "backups"

    @property
    def released(self) -> Path:
        """A flag file for each turn that must make no further model request."""
        return self.path / "released"

    @property
    def git(self) -> Path:
        """Scratch folders for the git that Lastword runs."""
        return self.path / "git"

    @property
    def channels(self) -> Path:
        return self.path / "channels"

    def channel(self, name: str) -> Path:
        """A channel's own files, such as its keys. A full backup takes the `.json` and `.db`."""
        return self.channels / name

    @property
    def wakeup_fifo(self) -> Path:
        """A named pipe. A byte written to it makes the running bot look at its inbox."""
        return self.path / "bell"

    @property
    def socket(self) -> Path:
        """Where a running bot listens for `lastword chat`."""
        return self.path / "chat.sock"

    @property
    def running(self) -> Path:
        """A digest of each setting that the running bot has."""
        return self.path / "running.json"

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
        """The kernel drops the lock with the process, so a crash leaves nothing to clean up."""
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
        """By the bell, since a try at the lock could turn away a bot that is just starting."""
        return self.wake_bot(b"")

    def wake_bot(self, sound: bytes = b".") -> bool:
        """Whether a running bot heard it."""
        try:
            pipe = os.open(self.wakeup_fifo, os.O_WRONLY | os.O_NONBLOCK)
        except OSError:
            return False
        with suppress(BlockingIOError):  # full of rings already
            os.write(pipe, sound)
        os.close(pipe)
        return True
