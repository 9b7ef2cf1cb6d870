"""The channels that a bot serves, each kept running apart from the others."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, count

from .types.channel import Channel, ChannelAccess, Host
from .types.messages import Address, Role
from .utils.clock import Clock, backoff
from .utils.errors import LastwordError
from .utils.fault_isolation import IsolatedError, run_isolated

log = logging.getLogger(__name__)

STEADY_S = 60  # a channel that lasted this long starts the back-off afresh
CLOSE_S = 5


class ChannelManager:
    def __init__(self, channels: Iterable[Channel], clock: Clock) -> None:
        self._by_name = {each.name: each for each in channels}
        self._clock = clock
        self._opened = {name: asyncio.Event() for name in self._by_name}
        self._down: dict[str, str] = {}
        self._door: ChannelAccess | None = None

    def __iter__(self) -> Iterator[Channel]:
        return iter(self._by_name.values())

    def __getitem__(self, address: Address) -> Channel:
        return self._by_name[address.channel]

    def serves(self, address: Address) -> bool:
        """What belongs to a channel that is not served just now stays in the store, untouched."""
        return address.channel in self._by_name

    def resolve(self, address: Address) -> Address | None:
        found = self[address].resolve(address) if self.serves(address) else None
        return None if found and self.was_removed(found) else found

    def was_removed(self, address: Address) -> bool:
        """By an owner, from the chat."""
        return self._door is not None and self._door.chat(address) is False

    def default_target(self) -> Address | None:
        """Of the channels' own, an owner's chat comes first. It follows /people."""
        found, door = [*filter(None, (each.default_target for each in self))], self._door
        owners = (each for each in found if door and door.role(str(each)) is Role.OWNER)
        return next(chain(owners, found), None)

    @property
    def address_form(self) -> str:
        return " or ".join(each.address_form for each in self)

    def problem(self) -> str | None:
        return " ".join(filter(None, map(self._problem, self))) or None

    def _problem(self, channel: Channel) -> str | None:
        try:
            return self._down.get(channel.name) or channel.problem()
        except Exception as error:
            log.exception("The channel %s raised.", channel.name)
            return f"The channel {channel.name} raised {type(error).__name__}."

    # Their lives

    def attach(self, host: Host) -> None:
        self._door = host.door
        for channel in self:
            channel.attach(host)

    async def open(self, channel: Channel) -> None:
        """Tries until it is open."""
        for failures in count(1):
            with suppress(LastwordError):
                await self._call(channel, channel.open, channel.timeout_s)
                self._opened[channel.name].set()
                return
            await self._rest(channel, failures)

    def is_open(self, address: Address) -> bool:
        return self._opened[address.channel].is_set()

    async def until_open(self, address: Address) -> None:
        await self._opened[address.channel].wait()

    async def keep_running(self, channel: Channel, *, essential: bool) -> None:
        """An essential channel that says that it cannot go on ends the bot, with its reason."""
        await self._opened[channel.name].wait()
        failures = count(1)
        while True:
            began = self._clock.monotonic()
            try:
                await self._call(channel, channel.run, None)
                self._down[channel.name] = f"The channel {channel.name} stopped."
            except _Faulty:
                pass
            except LastwordError:
                if essential:
                    raise
            if self._clock.monotonic() - began > STEADY_S:
                failures = count(1)
            await self._rest(channel, next(failures))

    async def close(self) -> None:
        for channel in self:
            if self._opened[channel.name].is_set():
                with suppress(LastwordError):
                    await self._call(channel, channel.close, CLOSE_S)
            channel.host = None

    async def _call(
        self, channel: Channel, step: Callable[[], Awaitable[None]], timeout_s: float | None
    ) -> None:
        """Raises `LastwordError`, once it has noted why the channel is down."""
        what = f"The channel {channel.name}"
        try:
            await run_isolated(what, step, timeout_s, self._clock, expected=(LastwordError,))
        except IsolatedError as fault:
            self._down[channel.name] = f"{what} {fault}."
            raise _Faulty from None
        except LastwordError as error:
            self._down[channel.name] = str(error)
            raise

    async def _rest(self, channel: Channel, failures: int) -> None:
        log.error("%s Starting it again.", self._down[channel.name])
        await self._clock.wait(backoff(failures, first=0.1, maximum=60))
        del self._down[channel.name]


class _Faulty(LastwordError):
    """It raised or hung, which says nothing about its settings."""
