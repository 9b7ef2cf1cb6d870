"""Runs Matrix's checks for `lastword doctor`: the login, the device's keys and the rooms."""

from collections.abc import AsyncIterator, Iterable
from contextlib import aclosing, asynccontextmanager, suppress
from pathlib import Path

from ...diagnostics import ChannelDiagnosis
from ...runtime.types.check_result import Finding
from ...runtime.utils.errors import LastwordError
from . import device as devices
from . import signing
from .addresses import NAME
from .client import LoggedOut, MatrixClient, path
from .config import MatrixOptions


async def diagnose(options: MatrixOptions, diagnosis: ChannelDiagnosis) -> None:
    """Check the login, the device's keys and the allowed rooms. Raises `LastwordError`."""
    rooms = [group.chat for group in diagnosis.read_access().groups() if group.channel == NAME]
    async for finding in _check_account(options, diagnosis.home.channel(NAME), rooms):
        diagnosis.report.add(finding)
    if not options.allow_users:
        raise LastwordError("Nobody is allowed. Set matrix.allow_users.")


async def _check_account(
    options: MatrixOptions, folder: Path, rooms: Iterable[str]
) -> AsyncIterator[Finding]:
    """Yield results for the login, the keys and the rooms. Raises `LastwordError`.

    This does not change the device, because a running bot may be using it.
    """
    device = devices.load(folder, options.user)
    async with aclosing(MatrixClient(options.homeserver)) as client:
        if device and device.token:
            client.token = device.token
            with suppress(LoggedOut):
                joined = (await client.call("GET", path("joined_rooms")))["joined_rooms"]
                yield Finding("matrix", "ok", f"{options.user}, as the device {device.id}.")
                yield await check_keys(client, device, folder)
                for room in rooms:
                    if room not in joined:
                        yield Finding("rooms", "warn", f"The bot is not in {room}. Invite it.")
                return
        async with temporary_login(client, options):
            was_known = not device and await signing.has_identity(client, options.user)
        yield Finding("matrix", "ok", f"{options.user}. Its device is made when the bot starts.")
        if was_known:
            yield Finding(
                "keys",
                "warn",
                f"The account has keys, but {folder} does not hold them. Restore a full backup.\n"
                "Or else start the bot: it makes new ones, and people's clients warn of that once.",
            )


@asynccontextmanager
async def temporary_login(client: MatrixClient, options: MatrixOptions) -> AsyncIterator[None]:
    """Log in as a temporary device with no keys, to check the password, and log out afterwards."""
    await devices.log_in(client, devices.credentials(options), "LASTWORD_CHECK")
    try:
        yield
    finally:
        await client.call("POST", path("logout"), {})


async def check_keys(client: MatrixClient, device: devices.Device, folder: Path) -> Finding:
    """Check that other people's clients see the device as cross-signed."""
    if await signing.is_signed(client, device):
        return Finding("keys", "ok", f"Cross-signed, and kept in {folder}.")
    if device.signed:  # another client has since replaced the account's identity
        advice = f"Stop the bot, delete {folder}, set matrix.password, and start it."
    else:
        advice = "Start the bot again: it retries, and logs the server's reason or approval link."
    return Finding("keys", "warn", f"{signing.UNSIGNED}\n{advice}")
