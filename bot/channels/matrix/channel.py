"""Implements `Channel` for Matrix, by joining its login session, sync loop and sender."""

import logging
from collections.abc import Sequence
from pathlib import Path

from ...runtime.types.channel import (
    Channel,
    ChannelAbilities,
    Host,
    Part,
    Result,
    Retry,
    Unfetchable,
)
from ...runtime.types.messages import Address, Attachment, Outbound, Role
from ...runtime.utils.clock import backoff
from ...runtime.utils.memos import Memos
from ..allowlist import first_owner, listed_roles
from . import formatting, media
from .addresses import ADDRESS_FORM, NAME, MatrixRooms
from .client import HomeserverUnreachable, LoggedOut, MatrixClient, RateLimited, RequestRejected
from .config import MatrixOptions
from .sender import TYPING_S, MatrixSender, TokenBucket
from .session import MatrixSession, connect
from .signing import UNSIGNED
from .sync import Syncer

log = logging.getLogger(__name__)

DEDUP_S = 23 * 3600  # Synapse keeps a transaction id for a day
_FETCH_TRIES = 6
_TOLERATED_FAILURES = 3  # /healthz reports a problem only after more failures in a row than this


class MatrixChannel(Channel):
    name = NAME
    abilities = ChannelAbilities(
        buttons=True,  # shown as numbered choices, to type or to react with
        edits=True,
        reactions=True,
        files=True,
        status=True,
        typing_s=TYPING_S,
        dedup_s=DEDUP_S,
        command_mark="!",  # clients keep "/" for their own commands
    )
    timeout_s = None  # each call has its own timeout

    def __init__(self, options: MatrixOptions, folder: Path) -> None:
        """`folder` holds the device and its keys."""
        self._rooms = MatrixRooms(options, Memos())
        self._folder = folder
        self._session: MatrixSession | None = None
        self._sender: MatrixSender | None = None
        self._problem: str | None = None

    def attach(self, host: Host) -> None:
        super().attach(host)
        self._host = host
        self._rooms = MatrixRooms(self._rooms.options, host.memos, host.door)
        self._bucket = TokenBucket(host.clock)
        self._started = host.clock.monotonic()

    def update_allowlists(self, options: MatrixOptions) -> None:
        self._rooms.options = options

    async def open(self) -> None:
        self._client = MatrixClient(self._rooms.options.homeserver)

    async def close(self) -> None:
        self._disconnect()
        await self._client.aclose()

    async def run(self) -> None:
        """Log in and sync until cancelled. After a failure, back off and log in if needed."""
        syncer, failures = None, 0
        while True:
            try:
                syncer = syncer or await self._connect()
                await syncer.sync_once()
                # The first sync has shown who is in each room.
                if not self._sender and self._session:
                    self._sender = MatrixSender(self._session, self._rooms, self._bucket)
                self._problem, failures = None, 0
            except (HomeserverUnreachable, RequestRejected) as error:
                if isinstance(error, LoggedOut):
                    syncer = None
                if (failures := failures + 1) > _TOLERATED_FAILURES:
                    self._problem = str(error)
                log.warning("%s", error)
                pause_s = backoff(failures, first=0.1, maximum=10)
                await self._host.clock.wait(
                    error.wait_s if isinstance(error, RateLimited) else pause_s
                )

    async def _connect(self) -> Syncer:
        self._disconnect()
        options, now = self._rooms.options, self._host.clock.now()
        self._session = await connect(self._client, options, self._folder, now)
        self.dedup_since = self._session.device.created
        log.info("On Matrix as %s.", options.user)
        if self._session.signing_problem:
            log.warning("%s %s", UNSIGNED, self._session.signing_problem)
        return Syncer(self._session, self._rooms, self._host, self._started)

    def _disconnect(self) -> None:
        if self._session:
            self._session.keys.close()
        self._session = self._sender = None

    def problem(self) -> str | None:
        return self._problem

    @property
    def address_form(self) -> str:
        return ADDRESS_FORM

    @property
    def default_target(self) -> Address | None:
        users = (Address(NAME, user) for user in self._rooms.options.allow_users)
        return first_owner(users, self.host.door.role) if self.host else next(users, None)

    def resolve(self, address: Address) -> Address | None:
        return self._rooms.resolve(address)

    def role(self, person: str) -> Role | None:
        return listed_roles(self._rooms.options.allow_users).get(person)

    def people(self) -> Sequence[str]:
        return self._rooms.options.allow_users

    def groups(self) -> Sequence[Address]:
        return [Address(NAME, room) for room in self._rooms.options.allow_rooms]

    def private_chat(self, person: str) -> Address | None:
        return Address(NAME, person) if person.startswith("@") else None

    def is_private(self, address: Address) -> bool:
        return bool(self._rooms.direct_user(address.chat))

    def flood_key(self, address: Address) -> str:
        return NAME  # the server's rate limit covers the whole account

    def split(self, outbound: Outbound) -> Sequence[Part]:
        return formatting.split(outbound)

    async def send(self, address: Address, part: Part, *, repeat: bool, key: str) -> Result:
        if not self._sender:
            return Retry("Matrix is not connected yet")
        return await self._sender.send(address, part, repeat, key)

    async def fetch(self, attachment: Attachment) -> bytes:
        cause = "Matrix is not connected"
        for failures in range(1, _FETCH_TRIES + 1):
            try:
                if self._session:
                    return await media.download(self._session, attachment)
            except HomeserverUnreachable as error:
                cause = error.cause
            await self._host.clock.wait(backoff(failures, first=0.25))
        raise Unfetchable(f"the download failed: {cause}")
