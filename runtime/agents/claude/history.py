"""Tracks which inputs a Claude Code thread has saved, and what a kill cut off its end.

Claude Code saves a prompt or a call a moment after it has acted on it. So Lastword first writes
each to a journal, under its id, and counts it as saved only if the thread's file has that id.
"""

import hashlib
import json
import re
import shutil
import sys
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self
from uuid import uuid4

from ...types.agent import Input
from .launch import THREADS

_LOGGED_THREAD = re.compile(rb'"sessionId":"([^"]+)"')
_THREAD = re.compile(r"[\da-f-]{36}")
_ID = re.compile(rb'"(?:source_uuid|uuid|id)":"([^"]+)"')


class ClaudeHistory:
    """What is known about the content of one thread. With no id given, the thread is new."""

    def __init__(self, config: Path, thread: str | None = None) -> None:
        self.thread = thread or str(uuid4())
        self.empty = True
        self.lost: list[str] = []  # Text that the next prompt must repeat to the model.
        self._config = config
        self._journal = config / "journals" / self.thread
        self._held: set[str] = set()

    @classmethod
    def read(cls, config: Path, thread: str) -> Self | None:
        """Load a thread's state from its file and journal, or return None if nothing was saved."""
        history = cls(config, thread)
        saved: set[str] = set()
        with suppress(OSError), (config / "projects" / THREADS / f"{thread}.jsonl").open("rb") as f:
            saved = {id.decode() for line in f for id in _ID.findall(line)}
        with suppress(FileNotFoundError), history._journal.open("rb") as journal:
            for line in journal:
                with suppress(ValueError):  # The line may be half written.
                    id, fingerprints, if_lost = json.loads(line)
                    if id in saved:
                        history._held.update(fingerprints)
                        history.lost.clear()
                    elif if_lost:
                        history.lost.append(if_lost)
        history.empty = False
        return history if saved else None

    def forked(self) -> "ClaudeHistory":
        """Return the history for a new thread that starts as a copy of this one."""
        fork = ClaudeHistory(self._config)
        fork.empty, fork._held = False, {*self._held}
        with suppress(FileNotFoundError):
            fork._journal.write_bytes(self._journal.read_bytes())
        return fork

    def holds(self, item: Input) -> bool:
        """Return whether this input is already in the thread."""
        return _fingerprint(item) in self._held

    def write_journal(self, id: str, inputs: Iterable[Input] = (), if_lost: str = "") -> None:
        """Record a prompt or a call before it is sent.

        `if_lost` is the text to give the model later if Claude Code turns out not to have saved it.
        """
        self._journal.parent.mkdir(exist_ok=True)
        with self._journal.open("a") as journal:
            journal.write("\n" + json.dumps([id, [*map(_fingerprint, inputs)], if_lost]))

    def mark_seen(self, inputs: Iterable[Input]) -> None:
        """Record that Claude Code has added these inputs to the thread."""
        self.empty, self.lost = False, []
        self._held.update(map(_fingerprint, inputs))


def delete_thread(config: Path, thread: str) -> None:
    """Delete all the files that Claude Code and the journal keep for a thread. Raises `OSError`.

    Each is named after the thread, or lies in a folder that is, such as those of its sub-agents.
    """
    if not _THREAD.fullmatch(thread):  # It is another agent's.
        return
    for path in (*config.glob(f"*/{thread}*"), *config.glob(f"projects/*/{thread}*")):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()


def delete_logs(env: Mapping[str, str], threads: Collection[str]) -> None:
    """Delete these threads' logs of tool calls, which quote errors. Raises `OSError`.

    They are in the user's cache, among those of the user's own Claude Code. Each line of a log
    names its thread.
    """
    home = Path(env.get("HOME") or Path.home())
    cache = env.get("XDG_CACHE_HOME") or home / ".cache"
    cache = home / "Library" / "Caches" if sys.platform == "darwin" else Path(cache)
    for path in cache.glob("claude-cli-nodejs/*/mcp-logs-*/*"):
        with suppress(FileNotFoundError), path.open("rb") as file:
            if (named := _LOGGED_THREAD.search(file.readline())) and named[1].decode() in threads:
                path.unlink()


def _fingerprint(item: Input) -> str:
    """Return a hash of an input, since after a restore the same id may mean other input."""
    identity = f"{item.id}\n{item.key}\n{item.text_without_note}"
    return hashlib.sha256(identity.encode()).hexdigest()[:16]
