"""The bot as a logged-in device, with what it knows of its rooms."""

import logging
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from ...settings import MatrixOptions
from . import device as devices
from . import signing
from .api import Api, Json, LoggedOut, Rejected, path
from .device import Device
from .keys import ENCRYPTED, Keys

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Room:
    members: dict[str, str]  # joined or invited, each with a name
    encrypted: bool
    name: str | None


class Session:
    def __init__(self, api: Api, device: Device, keys: Keys) -> None:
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


async def connect(api: Api, options: MatrixOptions, folder: Path, now: float) -> Session:
    """Logs in if need be. Each step can be cut off, and is taken up at the next call."""
    device = devices.load(folder, options.user)
    if device and device.token:
        api.token = device.token
        try:
            await api.call("GET", path("account", "whoami"))
        except LoggedOut as error:
            devices.credentials(options)
            log.warning("The Matrix server has logged the bot out. Logging in again.")
            device.token = ""
            if not error.keeps_device:
                device = Device(options.user, now, **_identity(device))
    if not device:
        devices.credentials(options)
        device = Device(options.user, now)
    if not device.token:
        device.save(folder)  # so that a lost answer leaves no second device behind
        device.token = await devices.log_in(api, options, device.id)
        device.save(folder)
    keys = Keys(api, device, folder)
    try:
        await keys.publish()
        if not (device.published and device.signed):
            device.published = True
            device.save(folder)
            await signing.cross_sign(api, options, device)
            device.signed = True
            device.save(folder)
    except BaseException as error:
        if not (isinstance(error, Rejected) and device.published):
            keys.close()
            raise
        log.warning("The Matrix device is not cross-signed. %s", error)
    return Session(api, device, keys)


def _identity(device: Device) -> Json:
    return {"master_seed": device.master_seed, "signing_seed": device.signing_seed}


def _room(events: list[Json]) -> Room:
    state = {each["type"]: each["content"] for each in events if each["state_key"] == ""}
    members = {
        each["state_key"]: str(each["content"].get("displayname") or each["state_key"])
        for each in events
        if each["type"] == "m.room.member"
        and each["content"].get("membership") in ("join", "invite")
    }
    name = state.get("m.room.name", {}).get("name")
    return Room(members, "m.room.encryption" in state, str(name) if name else None)
