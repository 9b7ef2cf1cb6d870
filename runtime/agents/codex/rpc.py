"""One `codex app-server` process, and JSON-RPC over its pipes."""

import asyncio
import itertools
import json
import logging
import os
import signal
from asyncio import Future
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar, overload

from ...utils import safe_json
from ...utils.secrets import scrub
from . import auth, methods
from .schema import Json

log = logging.getLogger(__name__)

R = TypeVar("R")
Params = Mapping[str, object]

CALL_S = 60.0  # a Codex that leaves a call unanswered for this long is replaced
_EXIT_S = 2.0
_LINE_BYTES = 1 << 30  # an item comes whole, on one line


class RpcError(Exception):
    """Codex refused a call."""


class ProcessExited(Exception):
    """Codex has exited."""


@dataclass
class _PendingCall:
    request: Params
    answer: Future[object]
    retries: int = 0


class CodexRpc:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self.pid = process.pid
        self.gone = False
        self.stderr_tail = ""  # the end of its standard error
        self._process = process
        self._ids = itertools.count(1)
        self._calls: dict[int, _PendingCall] = {}
        self._stderr = asyncio.create_task(self._read_stderr())

    @property
    def idle(self) -> bool:
        """Every call has its answer."""
        return not self._calls

    @property
    def killed(self) -> bool:
        return self._process.returncode == -signal.SIGKILL

    @classmethod
    async def spawn(cls, command: Sequence[str], env: Mapping[str, str]) -> Self:
        pipe = asyncio.subprocess.PIPE
        # In a session of its own, Ctrl-C reaches only Lastword, which then stops it in order.
        process = await asyncio.create_subprocess_exec(
            *command,
            env=env,
            cwd="/",
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            limit=_LINE_BYTES,
            start_new_session=True,
        )
        return cls(process)

    @overload
    def call(self, method: methods.Method[R], params: Params, within_s: float = 0) -> Future[R]: ...
    @overload
    def call(self, method: str, params: Params, within_s: float = 0) -> Awaitable[object]: ...
    def call(self, method: str, params: Params, within_s: float = 0) -> Future[Any]:
        """It leaves at once. Awaiting it raises `RpcError` or `ProcessExited`."""
        loop = asyncio.get_running_loop()
        answer: Future[object] = loop.create_future()
        if self.gone:
            answer.set_exception(ProcessExited())
            return answer
        number = next(self._ids)
        request = {"id": number, "method": method, "params": params}
        self._calls[number] = _PendingCall(request, answer)
        self.write(request)
        overdue = loop.call_later(within_s or CALL_S, self.kill, f"it did not answer {method}")

        def forget(_: object) -> None:
            overdue.cancel()
            del self._calls[number]

        answer.add_done_callback(forget)
        return answer

    def call_nowait(self, method: str, params: Params) -> None:
        """A call that leaves at once, and whose answer does not matter."""
        self.write({"id": next(self._ids), "method": method, "params": params})

    def answer(self, request: methods.Message, result: Params) -> None:
        self.write({"id": request.id, "result": result})

    def refuse(self, request: methods.Message, why: str) -> None:
        self.write({"id": request.id, "error": {"code": -32600, "message": why}})

    def write(self, message: Params) -> None:
        assert self._process.stdin
        if not self._process.stdin.is_closing():
            self._process.stdin.write(json.dumps(message).encode() + b"\n")

    async def read(self, on_message: Callable[[methods.Message], None]) -> None:
        """Until Codex exits."""
        assert self._process.stdout
        try:
            while (line := await self._process.stdout.readline()).endswith(b"\n"):
                try:
                    self._take(safe_json.loads(line), on_message)
                except Exception:  # all conversations depend on this loop
                    log.exception("A line from Codex was skipped.")
        finally:
            self.gone = True
            for call in self._calls.values():
                if not call.answer.done():
                    call.answer.set_exception(ProcessExited())

    def _take(self, message: Json, on_message: Callable[[methods.Message], None]) -> None:
        if "method" in message:
            kind = methods.MESSAGES.get(method := message["method"], methods.Message)
            on_message(kind(method, message.get("params") or {}, message.get("id")))
        elif (call := self._calls.get(message["id"])) and not call.answer.done():
            match message:
                case {"result": result}:
                    call.answer.set_result(result)
                case {"error": {"message": str(why)}}:
                    self._refused(call, why)
                case _:
                    call.answer.set_exception(RpcError("Codex's answer made no sense"))

    def _refused(self, call: _PendingCall, why: str) -> None:
        if not auth.is_login_change_error(why) or call.retries == auth.LOGIN_CHANGE_RETRIES:
            call.answer.set_exception(RpcError(scrub(why)))
            return
        call.retries += 1
        wait = auth.login_change_wait_s(call.retries)
        retry = asyncio.get_running_loop().call_later(wait, self.write, call.request)
        call.answer.add_done_callback(lambda _: retry.cancel())

    def kill(self, why: str) -> None:
        if not self.gone:
            log.error("Ending Codex: %s.", why)
            self._kill_session()

    async def close(self) -> None:
        """Codex ends its commands and servers when its input ends."""
        assert self._process.stdin
        self._process.stdin.close()
        try:
            await asyncio.wait([self._stderr], timeout=_EXIT_S)
        finally:
            self._kill_session()
            self._stderr.cancel()
            with suppress(TimeoutError):  # 3.11 waits for the pipes too, which a child may hold
                await asyncio.wait_for(self._process.wait(), _EXIT_S)

    def _kill_session(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        # A sandbox that is cut off as it starts hangs for ever, in a group of its own.
        for pid in (int(each.name) for each in Path("/proc").glob("[0-9]*")):
            with suppress(ProcessLookupError, PermissionError):
                if os.getsid(pid) == self.pid:
                    os.kill(pid, signal.SIGKILL)

    async def _read_stderr(self) -> None:
        assert self._process.stderr
        while line := await self._process.stderr.readline():
            text = scrub(line.decode(errors="replace"))
            self.stderr_tail = (self.stderr_tail + text)[-2000:]
            log.debug("Codex: %s", text.rstrip())
