"""One Claude Code process, and the JSON lines that cross its pipes."""

import asyncio
import itertools
import json
import os
import signal
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Self

from ...utils.clock import Clock

Json = dict[str, Any]

PATIENCE_S = 10.0  # for what it does at once
_EXIT_S = 3
_LINE_BYTES = 256 << 20

# Claude Code would work on if the bot were killed. So a watcher in its process group reads a pipe
# that only the bot holds open, and kills the group when that closes. A SIGTERM would leave it time
# to ask the model again, and to save an answer that nobody gets.
_WATCHED = '(trap "" TERM; read _ <"$0"; kill -KILL 0) >/dev/null 2>&1 & exec "$@"'


class ProcessExited(Exception):
    """The process has ended."""


class RpcError(Exception):
    """It answered a request with an error."""


class ClaudeProcess:
    def __init__(self, child: asyncio.subprocess.Process) -> None:
        self.pid = child.pid
        self.gone = False
        self._child = child
        self._ids = map(str, itertools.count(1))
        self._calls: dict[str, asyncio.Future[Json]] = {}

    @classmethod
    @asynccontextmanager
    async def start(
        cls, command: Sequence[str], env: Mapping[str, str], folder: Path, log: Path, clock: Clock
    ) -> AsyncIterator[Self]:
        """Nothing of its process group outlives the block. Raises `OSError`."""
        watched, held = os.pipe()
        try:
            with log.open("wb") as errors:
                child = await asyncio.create_subprocess_exec(
                    *("/bin/sh", "-c", _WATCHED, f"/dev/fd/{watched}", *command),
                    stdin=asyncio.subprocess.PIPE,
                    stdout=asyncio.subprocess.PIPE,
                    stderr=errors,
                    pass_fds=[watched],
                    env=env,
                    cwd=folder,
                    limit=_LINE_BYTES,
                    start_new_session=True,
                )
            process = cls(child)
            try:
                yield process
            finally:
                await process._end(clock)
        finally:
            os.close(watched)
            os.close(held)

    async def frames(self) -> AsyncIterator[Json]:
        """All but the answers to our own requests, until it exits."""
        assert self._child.stdout
        while line := await self._child.stdout.readline():
            try:
                frame = json.loads(line)
            except ValueError:  # its last line, if it was killed
                continue
            if frame["type"] != "control_response":
                yield frame
            elif (call := self._calls.get(frame["response"]["request_id"])) and not call.done():
                call.set_result(frame["response"])

    def send(self, **frame: Any) -> None:
        assert self._child.stdin
        if not self._child.stdin.is_closing():
            self._child.stdin.write(json.dumps(frame).encode() + b"\n")

    def call_nowait(self, subtype: str, **request: Any) -> str:
        """A request whose answer does not matter."""
        id = next(self._ids)
        self.send(type="control_request", request_id=id, request={"subtype": subtype, **request})
        return id

    async def call(self, subtype: str, **request: Any) -> Json:
        """Raises `ProcessExited` or `RpcError`."""
        if self.gone:
            raise ProcessExited
        id = self.call_nowait(subtype, **request)
        self._calls[id] = asyncio.get_running_loop().create_future()
        try:
            answer = await self._calls[id]
        finally:
            del self._calls[id]
        if not answer:
            raise ProcessExited
        if answer["subtype"] != "success":
            raise RpcError(answer.get("error"))
        return answer.get("response") or {}

    def answer(self, request: str, response: Json) -> None:
        body = {"subtype": "success", "request_id": request, "response": response}
        self.send(type="control_response", response=body)

    def kill(self) -> None:
        if not self.gone:
            self._signal(signal.SIGKILL)

    async def _end(self, clock: Clock) -> None:
        """On SIGTERM it saves its thread and ends its commands."""
        self.gone = True
        for call in self._calls.values():
            if not call.done():
                call.set_result({})
        self._signal(signal.SIGTERM)
        try:
            with suppress(TimeoutError):
                async with clock.timeout(_EXIT_S):
                    assert self._child.stdout
                    await self._child.stdout.read()
        finally:
            self._signal(signal.SIGKILL)
            await self._child.communicate()

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)
