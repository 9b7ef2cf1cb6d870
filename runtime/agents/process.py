"""A child process that exchanges JSON objects with Lastword, one on each line.

Codex and Claude Code both work this way. Each subclasses `JsonProcess` to add its own message
format and its own way of shutting down.
"""

import asyncio
import json
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Self

from ..utils import safe_json

log = logging.getLogger(__name__)

Json = dict[str, Any]

_MAX_LINE_BYTES = 1 << 30  # a message comes on one line, however large it is


class ProcessExited(Exception):
    """The agent's process has exited."""


class RpcError(Exception):
    """The agent's process answered a request with an error."""


class JsonProcess:
    """Owns the pipes of one child process, and the requests that it has yet to answer."""

    def __init__(self, child: asyncio.subprocess.Process) -> None:
        self.pid = child.pid
        self.gone = False  # the process has exited, or is being shut down
        self._child = child
        self._pending: dict[int | str, asyncio.Future[Any]] = {}  # by request id

    @classmethod
    async def spawn(
        cls,
        command: Sequence[str],
        env: Mapping[str, str],
        *,
        cwd: Path = Path("/"),
        stderr: int | IO[bytes] = asyncio.subprocess.PIPE,
        pass_fds: Sequence[int] = (),
    ) -> Self:
        """Start the process. Raises `OSError`."""
        child = await asyncio.create_subprocess_exec(
            *command,
            env=env,
            cwd=cwd,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=stderr,
            pass_fds=pass_fds,
            limit=_MAX_LINE_BYTES,
            # Ctrl-C then reaches only Lastword, which shuts the child down in good order.
            start_new_session=True,
        )
        return cls(child)

    @property
    def idle(self) -> bool:
        """Whether the process has answered every request."""
        return not self._pending

    def write(self, message: Mapping[str, object]) -> None:
        """Send a message. It is dropped if the process no longer reads its input."""
        assert self._child.stdin
        if not self._child.stdin.is_closing():
            self._child.stdin.write(json.dumps(message).encode() + b"\n")

    async def _read_messages(self, on_message: Callable[[Json], None]) -> None:
        """Pass each message of the process to `on_message`, until the process exits.

        The model chooses part of what is on a line, so `safe_json` cuts off values that are
        nested too deeply for Python's parser.
        """
        assert self._child.stdout
        try:
            # A process that is killed may leave an incomplete last line.
            while (line := await self._child.stdout.readline()).endswith(b"\n"):
                try:
                    message = safe_json.loads(line)
                except ValueError:
                    message = None
                if isinstance(message, dict):
                    on_message(message)
                else:
                    log.warning("Skipped a line from the agent that is not a JSON object.")
        finally:
            self._mark_gone()

    def _request(self, id: int | str, request: Mapping[str, object]) -> asyncio.Future[Any]:
        """Send a request at once, and return a future for its answer.

        The subclass resolves the future. If the process exits first, it raises `ProcessExited`.
        """
        answer: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        if self.gone:
            answer.set_exception(ProcessExited())
            return answer
        self._pending[id] = answer
        answer.add_done_callback(lambda _: self._pending.pop(id))
        self.write(request)
        return answer

    def _awaited(self, id: int | str) -> asyncio.Future[Any] | None:
        """Return the future of a request, if somebody still waits for its answer."""
        answer = self._pending.get(id)
        return answer if answer and not answer.done() else None

    def _mark_gone(self) -> None:
        self.gone = True
        for answer in self._pending.values():
            if not answer.done():
                answer.set_exception(ProcessExited())

    def _signal_group(self, signal_number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal_number)
