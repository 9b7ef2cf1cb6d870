"""Logs Codex in with an API key or a device code. Codex stores the login itself."""

import asyncio
from collections.abc import Callable
from functools import cached_property
from typing import Any

from ...utils import secrets
from ...utils.errors import LastwordError
from ...utils.text import one_line_error
from ..process import ProcessExited, RpcError
from . import methods, schema
from .schema import Json
from .server import AppServer


class LoginServer(AppServer):
    """A Codex process that is started only to log in."""

    async def with_api_key(self, key: str) -> None:
        secrets.hide(key)
        await self._begin({"type": "apiKey", "apiKey": key})

    async def with_device_code(self, show: Callable[[str, str], None]) -> None:
        """Log in to ChatGPT, and wait until that succeeds or Codex gives up.

        `show` is called with the page to open and the code to type there.
        """
        begun = await self._begin({"type": "chatgptDeviceCode"})
        show(begun["verificationUrl"], begun["userCode"])
        ends: list[asyncio.Future[Any]] = [self._outcome, self.reading]
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        if not self._outcome.done():
            raise _failed("Codex exited")
        if not (outcome := self._outcome.result())["success"]:
            raise _failed(outcome["error"] or "it was refused")

    @cached_property
    def _outcome(self) -> asyncio.Future[schema.LoginCompletedNotification]:
        return asyncio.Future()

    async def _begin(self, method: Json) -> schema.LoginAccountResponse:
        try:
            return await self.rpc.call(methods.LOGIN_START, method)
        except (ProcessExited, RpcError) as error:
            raise _failed(str(error) or "Codex exited") from None

    def _on_message(self, message: methods.Message) -> None:
        if isinstance(message, methods.LoginCompleted) and not self._outcome.done():
            self._outcome.set_result(message.params)
        else:
            super()._on_message(message)


def _failed(cause: str) -> LastwordError:
    return LastwordError(
        f"The login failed: {one_line_error(cause).rstrip('.')}.\n"
        "Run `lastword login` to try again, with a device code or an API key."
    )
