"""Where people chat, as the application sees it: a channel out, and an intake in."""

from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Protocol

from runtime.protocols.channel import Accept, Channel
from runtime.support.clock import Clock
from runtime.support.memos import Memos

if TYPE_CHECKING:
    from aiohttp.web import RouteDef


class Intake(Protocol):
    async def run(self) -> None:
        """Until cancelled."""

    def routes(self) -> list["RouteDef"]: ...

    def problem(self) -> str | None:
        """Why messages may not be coming in."""


class Front(Protocol):
    name: str

    def open(
        self, memos: Memos, accept: Accept, clock: Clock
    ) -> AbstractAsyncContextManager[tuple[Channel, Intake]]: ...
