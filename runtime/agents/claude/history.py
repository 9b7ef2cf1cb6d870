"""A thread on the disk: which inputs it holds, and what a kill has cut off its end.

Claude Code saves a prompt or a call a moment after it has acted on it. So each is first written to
a journal of ours, under its id, and counts as saved only if the thread's file has that id.
"""

import hashlib
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self
from uuid import uuid4

from ...types.agent import Input
from .launch import THREADS

_ID = re.compile(rb'"(?:source_uuid|uuid|id)":"([^"]+)"')


class ClaudeHistory:
    def __init__(self, config: Path, thread: str | None = None) -> None:
        self.thread = thread or str(uuid4())
        self.empty = True
        self.lost: list[str] = []  # what the model must be told again, with the next prompt
        self._config = config
        self._journal = config / "journals" / self.thread
        self._held: set[str] = set()

    @classmethod
    def read(cls, config: Path, thread: str) -> Self | None:
        """None if nothing of it was saved."""
        history = cls(config, thread)
        saved: set[str] = set()
        with suppress(OSError), (config / "projects" / THREADS / f"{thread}.jsonl").open("rb") as f:
            saved = {id.decode() for line in f for id in _ID.findall(line)}
        with suppress(FileNotFoundError), history._journal.open("rb") as journal:
            for line in journal:
                with suppress(ValueError):  # half written
                    id, fingerprints, if_lost = json.loads(line)
                    if id in saved:
                        history._held.update(fingerprints)
                        history.lost.clear()
                    elif if_lost:
                        history.lost.append(if_lost)
        history.empty = False
        return history if saved else None

    def forked(self) -> "ClaudeHistory":
        fork = ClaudeHistory(self._config)
        fork.empty, fork._held = False, {*self._held}
        with suppress(FileNotFoundError):
            fork._journal.write_bytes(self._journal.read_bytes())
        return fork

    def holds(self, item: Input) -> bool:
        return _fingerprint(item) in self._held

    def write_journal(self, id: str, inputs: Iterable[Input] = (), if_lost: str = "") -> None:
        """A prompt that is about to be sent, or a call that is about to be made."""
        self._journal.parent.mkdir(exist_ok=True)
        with self._journal.open("a") as journal:
            journal.write("\n" + json.dumps([id, [*map(_fingerprint, inputs)], if_lost]))

    def mark_seen(self, inputs: Iterable[Input]) -> None:
        self.empty, self.lost = False, []
        self._held.update(map(_fingerprint, inputs))


def _fingerprint(item: Input) -> str:
    """After a restore from a backup, an id alone may stand for other input."""
    return hashlib.sha256(f"{item.id}\n{item.key}\n{item.text_without_note}".encode()).hexdigest()[
        :16
    ]
