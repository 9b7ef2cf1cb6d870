"""A JSON-RPC client for one `codex app-server` process."""

import asyncio
import itertools
import logging
import os
import signal
from asyncio import Future
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, overload

from ...utils.secrets import scrub
from ..process import Json, JsonProcess, RpcError
from . import auth, methods

log = logging.getLogger(__name__)

R = TypeVar("R")
Params = Mapping[str, object]

CALL_TIMEOUT_S = 60.0  # a Codex that leaves a call unanswered for this long is replaced
_EXIT_TIMEOUT_S = 2.0
_STDERR_TAIL_CHARS = 2000


@dataclass
class _SentCall:
    request: Params
    retries: int = 0


class CodexRpc(JsonProcess):
    def __init__(self, child: asyncio.subprocess.Process) -> None:
        super().__init__(child)
        self.stderr_tail = ""
        self._ids = itertools.count(1)
        self._sent: dict[int, _SentCall] = {}  # the pending calls, in case they must be retried
        self._stderr = asyncio.create_task(self._read_stderr())

    @property
    def killed(self) -> bool:
        return self._child.returncode == -signal.SIGKILL

    @overload
    def call(self, method: methods.Method[R], params: Params, within_s: float = 0) -> Future[R]: ...
    @overload
    def call(self, method: str, params: Params, within_s: float = 0) -> Awaitable[object]: ...
    def call(self, method: str, params: Params, within_s: float = 0) -> Future[Any]:
        """Send a request at once, and return a future for its result.

        Awaiting the future raises `RpcError` or `ProcessExited`. Codex is killed if it does not
        answer in time.
        """
        id = next(self._ids)
        request = {"id": id, "method": method, "params": params}
        self._sent[id] = _SentCall(request)
        answer = self._request(id, request)
        overdue = asyncio.get_running_loop().call_later(
            within_s or CALL_TIMEOUT_S, self.kill, f"it did not answer {method}"
        )

        def forget(_: object) -> None:
            overdue.cancel()
            del self._sent[id]

        answer.add_done_callback(forget)
        return answer

    def call_nowait(self, method: str, params: Params) -> None:
        """Send a request, and ignore its answer."""
        self.write({"id": next(self._ids), "method": method, "params": params})

    def answer(self, request: methods.Message, result: Params) -> None:
        self.write({"id": request.id, "result": result})

    def refuse(self, request: methods.Message, reason: str) -> None:
        self.write({"id": request.id, "error": {"code": -32600, "message": reason}})

    async def read(self, on_message: Callable[[methods.Message], None]) -> None:
        """Pass each request and notification from Codex to `on_message`, until Codex exits."""

        def route(message: Json) -> None:
            try:
                if "method" in message:
                    kind = methods.MESSAGES.get(method := message["method"], methods.Message)
                    on_message(kind(method, message.get("params") or {}, message.get("id")))
                else:
                    self._on_response(message)
            except Exception:  # all conversations depend on this loop
                log.exception("A line from Codex was skipped.")

        await self._read_messages(route)

    def _on_response(self, response: Json) -> None:
        if not (answer := self._awaited(response["id"])):
            return
        match response:
            case {"result": result}:
                answer.set_result(result)
            case {"error": {"message": str(error)}}:
                self._retry_or_fail(self._sent[response["id"]], answer, error)
            case _:
                answer.set_exception(RpcError("Codex's answer made no sense"))

    def _retry_or_fail(self, call: _SentCall, answer: Future[Any], error: str) -> None:
        if not auth.is_login_change_error(error) or call.retries == auth.LOGIN_CHANGE_RETRIES:
            answer.set_exception(RpcError(scrub(error)))
            return
        call.retries += 1
        wait = auth.login_change_wait_s(call.retries)
        retry = asyncio.get_running_loop().call_later(wait, self.write, call.request)
        answer.add_done_callback(lambda _: retry.cancel())

    def kill(self, reason: str) -> None:
        if not self.gone:
            log.error("Ending Codex: %s.", reason)
            self._kill_session()

    async def close(self) -> None:
        """Close Codex's input, so that it stops its commands and servers. Kill what remains."""
        assert self._child.stdin
        self._child.stdin.close()
        try:
            await asyncio.wait([self._stderr], timeout=_EXIT_TIMEOUT_S)
        finally:
            self._kill_session()
            self._stderr.cancel()
            # On Python 3.11, `wait` also waits for the pipes, which a grandchild may hold open.
            with suppress(TimeoutError):
                await asyncio.wait_for(self._child.wait(), _EXIT_TIMEOUT_S)

    def _kill_session(self) -> None:
        self._signal_group(signal.SIGKILL)
        # A sandbox that is cut off as it starts hangs forever, in a process group of its own.
        for pid in (int(entry.name) for entry in Path("/proc").glob("[0-9]*")):
            with suppress(ProcessLookupError, PermissionError):
                if os.getsid(pid) == self.pid:
                    os.kill(pid, signal.SIGKILL)

    async def _read_stderr(self) -> None:
        assert self._child.stderr
        while line := await self._child.stderr.readline():
            text = scrub(line.decode(errors="replace"))
            self.stderr_tail = (self.stderr_tail + text)[-_STDERR_TAIL_CHARS:]
            log.debug("Codex: %s", text.rstrip())
