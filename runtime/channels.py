"""Opens, runs and closes a bot's channels, and restarts any that fails."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from itertools import count

from .types.channel import Channel, ChannelAccess, Host
from .types.messages import Address, Role
from .utils.clock import Clock, backoff
from .utils.errors import LastwordError
from .utils.fault_isolation import IsolatedError, run_isolated

log = logging.getLogger(__name__)

STABLE_AFTER_S = 60  # a channel that ran for this long starts its back-off again from the minimum
CLOSE_TIMEOUT_S = 5


class ChannelManager:
    """The channels that a bot serves. Index it with an address to get its channel."""

    def __init__(self, channels: Iterable[Channel], clock: Clock) -> None:
        self._by_name = {channel.name: channel for channel in channels}
        self._clock = clock
        self._opened = {name: asyncio.Event() for name in self._by_name}
        self._down: dict[str, str] = {}  # why each stopped channel is down
        self._access: ChannelAccess | None = None

    def __iter__(self) -> Iterator[Channel]:
        return iter(self._by_name.values())

    def __getitem__(self, address: Address) -> Channel:
        return self._by_name[address.channel]

    def named(self, name: str) -> Channel:
        """Return the channel of that name. Raises `LastwordError` if it is not served."""
        if name not in self._by_name:
            raise LastwordError(
                f"The channel {name} is not set up here. If it is your own, give --app."
            )
        return self._by_name[name]

    def serves(self, address: Address) -> bool:
        """Return whether the address's channel is one of this bot's.

        Stored work for any other channel is left untouched until that channel is served again.
        """
        return address.channel in self._by_name

    def resolve(self, address: Address) -> Address | None:
        """Return the address in its channel's canonical form, or None if it is not allowed."""
        found = self[address].resolve(address) if self.serves(address) else None
        return None if found and self.was_removed(found) else found

    def was_removed(self, address: Address) -> bool:
        """Return whether an owner has removed this chat with /people."""
        return self._access is not None and self._access.chat(address) is False

    def default_target(self) -> Address | None:
        """Return the chat for events that name no target.

        Among the channels' default targets, it prefers the chat of someone who is now an owner.
        """
        targets = [target for channel in self if (target := channel.default_target)]
        for target in targets:
            if self._access and self._access.role(str(target)) is Role.OWNER:
                return target
        return targets[0] if targets else None

    @property
    def address_form(self) -> str:
        return " or ".join(channel.address_form for channel in self)

    def problem(self) -> str | None:
        """Return what is wrong with the channels, for the health check, or None."""
        return " ".join(filter(None, map(self.problem_of, self))) or None

    def problem_of(self, channel: Channel) -> str | None:
        try:
            return self._down.get(channel.name) or channel.problem()
        except Exception as error:
            log.exception("The channel %s raised.", channel.name)
            return f"The channel {channel.name} raised {type(error).__name__}."

    # Lifecycle

    def attach(self, host: Host) -> None:
        self._access = host.door
        for channel in self:
            channel.attach(host)

    async def open(self, channel: Channel) -> None:
        """Open a channel, and retry with back-off until that succeeds."""
        for failures in count(1):
            with suppress(LastwordError):
                await self._call(channel, channel.open, channel.timeout_s)
                self._opened[channel.name].set()
                return
            await self._back_off(channel, failures)

    def is_open(self, address: Address) -> bool:
        return self._opened[address.channel].is_set()

    async def until_open(self, address: Address) -> None:
        await self._opened[address.channel].wait()

    async def keep_running(self, channel: Channel, *, essential: bool) -> None:
        """Run a channel until cancelled, and restart it whenever it stops.

        If an essential channel raises `LastwordError`, which means that it cannot continue, the
        error is raised and ends the bot.
        """
        await self._opened[channel.name].wait()
        failures = count(1)
        while True:
            started = self._clock.monotonic()
            try:
                await self._call(channel, channel.run, None)
                self._down[channel.name] = f"The channel {channel.name} stopped."
            except _ChannelCrashed:
                pass
            except LastwordError:
                if essential:
                    raise
            if self._clock.monotonic() - started > STABLE_AFTER_S:
                failures = count(1)
            await self._back_off(channel, next(failures))

    async def close(self) -> None:
        for channel in self:
            if self._opened[channel.name].is_set():
                with suppress(LastwordError):
                    await self._call(channel, channel.close, CLOSE_TIMEOUT_S)
            channel.host = None

    async def _call(
        self, channel: Channel, step: Callable[[], Awaitable[None]], timeout_s: float | None
    ) -> None:
        """Call a lifecycle method of a channel.

        If it fails, record why the channel is down, and raise `LastwordError`.
        """
        what = f"The channel {channel.name}"
        try:
            await run_isolated(what, step, timeout_s, self._clock, expected=(LastwordError,))
        except IsolatedError as error:
            self._down[channel.name] = f"{what} {error}."
            raise _ChannelCrashed from None
        except LastwordError as error:
            self._down[channel.name] = str(error)
            raise

    async def _back_off(self, channel: Channel, failures: int) -> None:
        log.error("%s Starting it again.", self._down[channel.name])
        await self._clock.wait(backoff(failures, first=0.1, maximum=60))
        del self._down[channel.name]


class _ChannelCrashed(LastwordError):
    """A channel raised an unexpected exception or hung, so its settings may well be right."""
