"""Starts one Claude Code process, and speaks its stream-JSON control protocol."""

import asyncio
import itertools
import os
import signal
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Self

from ...utils.clock import Clock
from ..process import Json, JsonProcess, RpcError

RESPONSE_TIMEOUT_S = 10.0  # for requests that Claude Code normally answers at once
_EXIT_TIMEOUT_S = 3

# Claude Code would keep working if the bot were killed. So a watcher in its process group reads a
# pipe that only the bot holds open, and kills the group when that pipe closes. A SIGTERM would
# leave Claude Code time to ask the model again, and to save an answer that nobody gets.
_WATCHER = '(trap "" TERM; read _ <"$0"; kill -KILL 0) >/dev/null 2>&1 & exec "$@"'


class ClaudeProcess(JsonProcess):
    def __init__(self, child: asyncio.subprocess.Process) -> None:
        super().__init__(child)
        self._ids = map(str, itertools.count(1))

    @classmethod
    @asynccontextmanager
    async def start(
        cls, command: Sequence[str], env: Mapping[str, str], folder: Path, log: Path, clock: Clock
    ) -> AsyncIterator[Self]:
        """Start Claude Code, and end its whole process group on exit. Raises `OSError`."""
        read_end, write_end = os.pipe()
        watched = ("/bin/sh", "-c", _WATCHER, f"/dev/fd/{read_end}", *command)
        try:
            with log.open("wb") as stderr:
                process = await cls.spawn(
                    watched, env, cwd=folder, stderr=stderr, pass_fds=[read_end]
                )
            try:
                yield process
            finally:
                await process._terminate(clock)
        finally:
            os.close(read_end)
            os.close(write_end)

    async def read(self, on_frame: Callable[[Json], None]) -> None:
        """Pass each frame, except the answers to `call`, to `on_frame` until the process exits."""

        def route(frame: Json) -> None:
            if frame["type"] != "control_response":
                on_frame(frame)
            elif answer := self._awaited(frame["response"]["request_id"]):
                answer.set_result(frame["response"])

        await self._read_messages(route)

    def send(self, **frame: Any) -> None:
        self.write(frame)

    async def call(self, subtype: str, **fields: Any) -> Json:
        """Send a control request, and return its result. Raises `ProcessExited` or `RpcError`."""
        request = self._control_request(subtype, fields)
        answer = await self._request(request["request_id"], request)
        if answer["subtype"] != "success":
            raise RpcError(answer.get("error"))
        return answer.get("response") or {}

    def call_nowait(self, subtype: str, **fields: Any) -> None:
        """Send a control request, and ignore its answer."""
        self.write(self._control_request(subtype, fields))

    def answer(self, request_id: str, response: Json) -> None:
        body = {"subtype": "success", "request_id": request_id, "response": response}
        self.send(type="control_response", response=body)

    def kill(self) -> None:
        if not self.gone:
            self._signal_group(signal.SIGKILL)

    def _control_request(self, subtype: str, fields: Json) -> Json:
        request = {"subtype": subtype, **fields}
        return {"type": "control_request", "request_id": next(self._ids), "request": request}

    async def _terminate(self, clock: Clock) -> None:
        """Send SIGTERM, on which Claude Code saves its thread and stops its commands. Then kill."""
        self._mark_gone()
        self._signal_group(signal.SIGTERM)
        try:
            with suppress(TimeoutError):
                async with clock.timeout(_EXIT_TIMEOUT_S):
                    assert self._child.stdout
                    await self._child.stdout.read()
        finally:
            self._signal_group(signal.SIGKILL)
            await self._child.communicate()
