"""Keeps one empty thread open, so that the next new conversation does not wait for Codex.

The spare is used only if the new thread would be opened with the very same request, and the files
that Codex read for it are unchanged. Codex stores nothing of a thread that has had no input, so an
unused spare leaves no trace.
"""

import asyncio
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ...utils.clock import Clock, Timer
from . import methods, thread_params
from .rpc import CodexRpc
from .schema import Json, ThreadStartResponse

KEPT_S = 300.0
# Codex reads these as it opens a thread. It reads skills and AGENTS.md later, in the first turn.
_SETTINGS = ("*.toml", "hooks.json", "rules/*", "agents/**/*")

_Stamp = tuple[Path, int, int]  # A file, its inode and the time of its last change.


@dataclass(frozen=True)
class Spare:
    request: Json
    stamps: set[_Stamp]
    opening: asyncio.Future[ThreadStartResponse]
    # Its commands start through this link, which is made once its conversation is known.
    scripts_link: Path
    expiry: Timer

    @property
    def has_failed(self) -> bool:
        return self.opening.done() and self.opening.exception() is not None


class SpareSlot:
    """Holds the spare thread of one Codex process, if there is one. `config` is Codex's own."""

    def __init__(self, rpc: CodexRpc, codex_home: Path) -> None:
        self._rpc = rpc
        self._codex_home = codex_home
        self._spare: Spare | None = None

    @property
    def empty(self) -> bool:
        return self._spare is None

    def fill(self, request: Json, config: Json, launch: Path, clock: Clock) -> None:
        """Begin to open a spare with this request. `launch` is the folder of all scripts."""
        link, stamps = launch / f"link-{os.urandom(8).hex()}", self._stamps(config)
        opening = self._rpc.call(methods.THREAD_START, thread_params.with_scripts(request, link))
        self._spare = Spare(request, stamps, opening, link, clock.call_later(KEPT_S, self.clear))

    def take(self, request: Json, config: Json) -> Spare | None:
        """Empty the slot, and return its spare if that suits this request."""
        spare = self._spare
        is_wanted = spare and spare.request == request and not spare.has_failed
        if spare and is_wanted and spare.stamps == self._stamps(config):
            self._spare = None
            spare.expiry.cancel()
            return spare
        self.clear()
        return None

    async def wait(self) -> None:
        """Wait until Codex has answered the request that opens the spare."""
        if self._spare:
            await asyncio.wait([self._spare.opening])

    def clear(self) -> None:
        spare, self._spare = self._spare, None
        if spare:
            spare.expiry.cancel()
            spare.opening.add_done_callback(lambda _: self._unload(spare))

    def _unload(self, spare: Spare) -> None:
        if not spare.has_failed:
            thread = spare.opening.result()["thread"]["id"]
            self._rpc.call_nowait("thread/unsubscribe", {"threadId": thread})

    def _stamps(self, config: Json) -> set[_Stamp]:
        folders = (self._codex_home, thread_params.SYSTEM_CONFIG)
        files = [file for folder in folders for name in _SETTINGS for file in folder.glob(name)]
        if instructions := config.get("model_instructions_file"):
            files.append(Path(instructions))
        stamps = set()
        for file in files:
            with suppress(OSError):
                status = file.stat()
                stamps.add((file, status.st_ino, status.st_ctime_ns))
        return stamps
