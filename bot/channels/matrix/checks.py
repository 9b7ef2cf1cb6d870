"""What `init` and `doctor` ask of the server."""

import time
from collections.abc import AsyncIterator, Iterable
from contextlib import aclosing, asynccontextmanager, suppress
from pathlib import Path

from runtime.protocols.finding import Finding

from ...settings import MatrixOptions
from . import device as devices
from . import signing
from .api import Api, LoggedOut, path
from .session import connect


async def set_up(options: MatrixOptions, folder: Path) -> None:
    """Logs in, and makes and signs the device's keys."""
    async with aclosing(Api(options.homeserver)) as api:
        if devices.load(folder, options.user):  # its token would say nothing about the password
            async with _visiting(api, options):
                pass
        (await connect(api, options, folder, time.time())).keys.close()


async def examine(
    options: MatrixOptions, folder: Path, rooms: Iterable[str]
) -> AsyncIterator[Finding]:
    """It leaves the device alone, since a running bot may be using it. Raises `LastwordError`."""
    device = devices.load(folder, options.user)
    async with aclosing(Api(options.homeserver)) as api:
        if device and device.token:
            api.token = device.token
            with suppress(LoggedOut):
                joined = (await api.call("GET", path("joined_rooms")))["joined_rooms"]
                yield Finding("matrix", "ok", f"{options.user}, as the device {device.id}.")
                yield _keys(await signing.is_signed(api, device), folder)
                for room in (each for each in rooms if each not in joined):
                    yield Finding("rooms", "warn", f"The bot is not in {room}. Invite it.")
                return
        async with _visiting(api, options):
            was_known = not device and await signing.has_identity(api, options.user)
        yield Finding("matrix", "ok", f"{options.user}. Its device is made when the bot starts.")
        if was_known:
            yield Finding(
                "keys",
                "warn",
                f"The account has keys, but {folder} does not hold them. Restore a full backup.\n"
                "Or else start the bot: it makes new ones, and people's clients warn of that once.",
            )


@asynccontextmanager
async def _visiting(api: Api, options: MatrixOptions) -> AsyncIterator[None]:
    """Logged in as a device that has no keys, and is gone afterwards."""
    await devices.log_in(api, devices.credentials(options), "LASTWORD_CHECK")
    try:
        yield
    finally:
        await api.call("POST", path("logout"), {})


def _keys(signed: bool, folder: Path) -> Finding:
    if signed:
        return Finding("keys", "ok", f"Cross-signed, and kept in {folder}.")
    return Finding(
        "keys",
        "warn",
        "The device is not cross-signed, so strict clients will not talk to it.\n"
        f"Stop the bot, delete {folder}, set matrix.password, and start it.",
    )
