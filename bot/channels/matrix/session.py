"""The bot as a logged-in device, with what it knows of its rooms."""

import logging
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from ...runtime.utils.home import RESTORED
from . import device as devices
from . import signing
from .addresses import EVENT_ID, Room
from .client import Json, LoggedOut, MatrixClient, Rejected, path
from .config import MatrixOptions
from .device import Device
from .e2ee import ENCRYPTED, Encryption

log = logging.getLogger(__name__)


class MatrixSession:
    def __init__(
        self, api: MatrixClient, device: Device, keys: Encryption, refusal: str | None
    ) -> None:
        """`refusal` explains why the server did not cross-sign the device, if it did not."""
        self.refusal = refusal
        self.api, self.device, self.keys = api, device, keys
        self.user = device.user
        self._rooms: dict[str, Room] = {}
        self._changes: defaultdict[str, int] = defaultdict(int)

    async def room(self, room: str) -> Room:
        """Raises `Rejected` if the bot is not in it."""
        while room not in self._rooms:
            changes = self._changes[room]
            events = await self.api.listing(path("rooms", room, "state"))
            if changes == self._changes[room]:
                self._rooms[room] = _room(events)
        return self._rooms[room]

    def room_changed(self, room: str) -> None:
        self._changes[room] += 1
        self._rooms.pop(room, None)

    async def event(self, room: str, event_id: str) -> Json | None:
        """None if it is gone, or cannot be read."""
        if not EVENT_ID.fullmatch(event_id):  # a sender chose it, and a proxy may fail on it
            return None
        try:
            raw = await self.api.call("GET", path("rooms", room, "event", event_id))
        except Rejected:
            return None
        event = self.keys.decrypt(room, raw)
        return event if event and isinstance(event.get("content"), dict) else None

    async def sealed(self, room: str, content: Json) -> tuple[str, Json]:
        """The type and the content with which a message goes to this room."""
        if not (state := await self.room(room)).encrypted:
            return "m.room.message", content
        return ENCRYPTED, await self.keys.encrypt(room, state.members, "m.room.message", content)


async def connect(
    api: MatrixClient, options: MatrixOptions, folder: Path, now: float
) -> MatrixSession:
    """Logs in if need be. Each step can be cut off, and is taken up at the next call."""
    device = await _logged_in(api, options, folder, now)
    keys, refusal = Encryption(api, device, folder), None
    try:
        await keys.publish()
        if not device.signed:
            device.published = True
            device.save(folder)
            refusal = await _sign(api, options, device, folder)
    except BaseException:
        keys.close()
        raise
    return MatrixSession(api, device, keys, refusal)


async def _logged_in(api: MatrixClient, options: MatrixOptions, folder: Path, now: float) -> Device:
    device = devices.load(folder, options.user) or Device(options.user, now)
    api.token = device.token
    if device.token:
        try:
            # Keys from a backup are behind those of the other side, who could not read the bot.
            if (folder / RESTORED).exists() and options.password:
                await api.call("POST", path("logout"), {})
            await api.call("GET", path("account", "whoami"))
        except LoggedOut as error:
            log.warning("The Matrix device %s is logged out. Logging in again.", device.id)
            device = replace(device, token="") if error.keeps_device else device.successor(now)
    if not device.token:
        proof = devices.credentials(options)
        device.save(folder)  # so that a lost answer leaves no second device behind
        device.token = await devices.log_in(api, proof, device.id)
        device.save(folder)
    (folder / RESTORED).unlink(missing_ok=True)
    return device


async def _sign(
    api: MatrixClient, options: MatrixOptions, device: Device, folder: Path
) -> str | None:
    """Return the explanation if the server refuses."""
    try:
        await signing.cross_sign(api, options, device)
    except Rejected as error:  # most clients still talk to it
        return signing.explain(error)
    device.signed = True
    device.save(folder)
    return None


def _room(events: list[Json]) -> Room:
    state = {each["type"]: each["content"] for each in events if each["state_key"] == ""}
    members = {
        each["state_key"]: str(each["content"].get("displayname") or each["state_key"])
        for each in events
        if each["type"] == "m.room.member"
        and each["content"].get("membership") in ("join", "invite")
    }
    name = state.get("m.room.name", {}).get("name")
    replaced = "m.room.tombstone" in state
    return Room(members, "m.room.encryption" in state, str(name) if name else None, replaced)
