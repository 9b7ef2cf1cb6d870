"""Learns when a model's response has ended, so that the time of its tools is not the model's.

Codex reports nothing from a request until the response's tools have run, if those only wait for a
running command (`write_stdin`) or run a script. So a `PostModelRequest` hook writes the turn's id
to a pipe. The hook must be asynchronous. Codex would announce a synchronous one, but it then holds
back every tool call until the response has ended, and loses the calls of a stream that is cut.
"""

import asyncio
import json
import logging
import os
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

log = logging.getLogger(__name__)


class ResponseHook:
    """The hook's shell command, and the reader of its pipe."""

    def __init__(self, pipe: Path) -> None:
        self._pipe = pipe
        self.listeners: dict[str, Callable[[], None]] = {}  # by the id of Codex's turn
        # Opening a pipe for reading too means that the hook never waits for a reader.
        self.command = (
            'read -r l; t=${l#*\\"turn_id\\":\\"}; case $l in *\\"status\\":\\"completed\\"*) '
            f'echo "${{t%%\\"*}}" 1<>{shlex.quote(str(pipe))};; esac; exit 0'
        )

    def override(self) -> str:
        command = json.dumps(self.command, ensure_ascii=False)
        hook = f'{{type="command",command={command},async=true,timeout=10}}'
        return f"hooks.PostModelRequest=[{{hooks=[{hook}]}}]"

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Create the pipe, and call a turn's listener at the end of each of its responses."""
        try:
            os.mkfifo(self._pipe, 0o600)
            pipe = os.open(self._pipe, os.O_RDWR | os.O_NONBLOCK)
        except OSError as error:  # On a full disk, only the timeline is less exact.
            log.warning("The ends of the model's responses will not be recorded: %s", error)
            yield
            return
        loop = asyncio.get_running_loop()
        loop.add_reader(pipe, self._read, pipe)
        try:
            yield
        finally:
            loop.remove_reader(pipe)
            os.close(pipe)

    def _read(self, pipe: int) -> None:
        for turn in os.read(pipe, 65_536).decode(errors="replace").split():
            if listener := self.listeners.get(turn):
                listener()
