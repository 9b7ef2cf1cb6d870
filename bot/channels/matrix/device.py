"""Stores the bot's Matrix device, with its access token and signing keys, and logs it in."""

import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from tempfile import NamedTemporaryFile

from ...runtime.utils import secrets
from ...runtime.utils.errors import LastwordError
from .client import Json, MatrixClient, RequestRejected, path
from .config import MatrixOptions

DEVICE_FILE, KEYS_FILE = "device.json", "keys.db"


class KeysLost(LastwordError):
    """The files that hold the device's keys are missing or damaged."""

    def __init__(self, file: Path) -> None:
        super().__init__(
            f"The Matrix key store {file} is missing or damaged. Delete {file.parent}, and then "
            "restore a full backup, or set matrix.password to start as a new device."
        )


def _seed() -> str:
    return os.urandom(32).hex()


@dataclass
class Device:
    """The bot's login on Matrix. It is saved in the bot's home, which the agent cannot see."""

    user: str
    created: float
    id: str = field(default_factory=lambda: f"LASTWORD{os.urandom(5).hex().upper()}")
    token: str = field(default="", repr=False)
    master_seed: str = field(default_factory=_seed, repr=False)
    signing_seed: str = field(default_factory=_seed, repr=False)
    published: bool = False  # its keys are on the server, so it can no longer switch to new ones
    signed: bool = False

    def successor(self, now: float) -> "Device":
        """Return a new device with the same signing keys, so that clients still trust the bot."""
        return Device(self.user, now, master_seed=self.master_seed, signing_seed=self.signing_seed)

    def save(self, folder: Path) -> None:
        """Write the device to its file atomically."""
        self.mask_secrets()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with NamedTemporaryFile("w", dir=folder, delete=False) as draft:
            json.dump(asdict(self), draft)
            draft.flush()
            os.fsync(draft.fileno())
        Path(draft.name).replace(folder / DEVICE_FILE)

    def mask_secrets(self) -> None:
        """Register the token and the key seeds as secrets, to keep them out of logs and chats."""
        for secret in (self.token, self.master_seed, self.signing_seed):
            secrets.hide(secret)


def load(folder: Path, user: str) -> Device | None:
    """Return the saved device of `user`, if any. Raises `LastwordError` if it cannot be used."""
    try:
        device = Device(**json.loads((folder / DEVICE_FILE).read_bytes()))
    except FileNotFoundError:
        return None
    except (OSError, ValueError, TypeError):
        raise KeysLost(folder / DEVICE_FILE) from None
    device.mask_secrets()
    if device.user != user:
        if device.token or device.published:
            raise LastwordError(
                f"{folder} holds the keys of {device.user}, and matrix.user is {user}. "
                "Correct it, or move that folder away to use another account."
            )
        return None
    if device.published and not _is_database(folder / KEYS_FILE):
        raise KeysLost(folder / KEYS_FILE)
    return device


def _is_database(file: Path) -> bool:
    with suppress(OSError), file.open("rb") as content:
        return content.read(6) == b"SQLite"
    return False


def credentials(options: MatrixOptions) -> Json:
    """Return the body of a password login. Raises `LastwordError` if no password is set."""
    if not options.password:
        raise LastwordError(f"{options.user} is not logged in to Matrix. Set matrix.password.")
    return {
        "type": "m.login.password",
        "identifier": {"type": "m.id.user", "user": options.user},
        "password": options.password.get_secret_value(),
    }


async def log_in(client: MatrixClient, login: Json, device_id: str) -> str:
    """Log in as a device, make the client use the new access token, and return that token."""
    user = login["identifier"]["user"]
    device = {"device_id": device_id, "initial_device_display_name": "Lastword"}
    client.token = ""
    try:
        answer = await client.call("POST", path("login"), login | device)
    except RequestRejected as error:
        raise LastwordError(
            f"The Matrix server rejected the login of {user}: {error.reason}. "
            "Correct matrix.user or matrix.password."
        ) from None
    client.token = str(answer["access_token"])
    secrets.hide(client.token)
    if answer["user_id"] != user:
        raise LastwordError(f"matrix.user: the server spells it {answer['user_id']}. Write that.")
    return client.token
