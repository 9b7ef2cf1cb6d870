"""Logs the bot in to Matrix, and caches the state of its rooms for the length of that login."""

import logging
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from ...runtime.utils.home import RESTORED
from . import device as devices
from . import signing
from .addresses import EVENT_ID, RoomState
from .client import Json, LoggedOut, MatrixClient, RequestRejected, path
from .config import MatrixOptions
from .device import Device
from .e2ee import ENCRYPTED, Encryption

log = logging.getLogger(__name__)


class MatrixSession:
    """A logged-in device, with its client, its encryption keys and a cache of room state."""

    def __init__(
        self, client: MatrixClient, device: Device, keys: Encryption, signing_problem: str | None
    ) -> None:
        """`signing_problem` says why the server did not cross-sign the device, if it did not."""
        self.signing_problem = signing_problem
        self.client, self.device, self.keys = client, device, keys
        self.user = device.user
        self._rooms: dict[str, RoomState] = {}
        self._changes: defaultdict[str, int] = defaultdict(int)

    async def room(self, room: str) -> RoomState:
        """Return a room's current state. Raises `RequestRejected` if the bot is not in the room."""
        while room not in self._rooms:
            changes = self._changes[room]
            events = await self.client.get_list(path("rooms", room, "state"))
            if changes == self._changes[room]:
                self._rooms[room] = _parse_room_state(events)
        return self._rooms[room]

    def room_changed(self, room: str) -> None:
        """Discard a room's cached state, including any that is being fetched at this moment."""
        self._changes[room] += 1
        self._rooms.pop(room, None)

    async def event(self, room: str, event_id: str) -> Json | None:
        """Fetch and decrypt an event, or return None if it is gone or cannot be read."""
        if not EVENT_ID.fullmatch(event_id):  # a sender chose it, and a proxy may fail on it
            return None
        try:
            raw = await self.client.call("GET", path("rooms", room, "event", event_id))
        except RequestRejected:
            return None
        event = self.keys.decrypt(room, raw)
        return event if event and isinstance(event.get("content"), dict) else None

    async def prepare_message(self, room: str, content: Json) -> tuple[str, Json]:
        """Return the event type and content for a message, encrypted if the room requires that."""
        if not (state := await self.room(room)).encrypted:
            return "m.room.message", content
        return ENCRYPTED, await self.keys.encrypt(room, state.members, "m.room.message", content)


async def connect(
    client: MatrixClient, options: MatrixOptions, folder: Path, now: float
) -> MatrixSession:
    """Log in if necessary, publish and cross-sign the device's keys, and return the session.

    If any step is interrupted, the next call resumes from there.
    """
    device = await _ensure_logged_in(client, options, folder, now)
    keys, signing_problem = Encryption(client, device, folder), None
    try:
        await keys.publish()
        if not device.signed:
            device.published = True
            device.save(folder)
            signing_problem = await _cross_sign(client, options, device, folder)
    except BaseException:
        keys.close()
        raise
    return MatrixSession(client, device, keys, signing_problem)


async def _ensure_logged_in(
    client: MatrixClient, options: MatrixOptions, folder: Path, now: float
) -> Device:
    device = devices.load(folder, options.user) or Device(options.user, now)
    client.token = device.token
    if device.token:
        try:
            # Keys from a backup are stale, so others could not decrypt the bot's messages. Log out,
            # to continue as a new device.
            if (folder / RESTORED).exists() and options.password:
                await client.call("POST", path("logout"), {})
            await client.call("GET", path("account", "whoami"))
        except LoggedOut as error:
            log.warning("The Matrix device %s is logged out. Logging in again.", device.id)
            device = replace(device, token="") if error.keeps_device else device.successor(now)
    if not device.token:
        login = devices.credentials(options)
        device.save(folder)  # so that a lost response does not leave a second device behind
        device.token = await devices.log_in(client, login, device.id)
        device.save(folder)
    (folder / RESTORED).unlink(missing_ok=True)
    return device


async def _cross_sign(
    client: MatrixClient, options: MatrixOptions, device: Device, folder: Path
) -> str | None:
    """Cross-sign the device, and return an explanation if the server refuses."""
    try:
        await signing.cross_sign(client, options, device)
    except RequestRejected as error:  # most clients accept an unsigned device
        return signing.explain(error)
    device.signed = True
    device.save(folder)
    return None


def _parse_room_state(events: list[Json]) -> RoomState:
    state = {event["type"]: event["content"] for event in events if event["state_key"] == ""}
    members = {
        event["state_key"]: str(event["content"].get("displayname") or event["state_key"])
        for event in events
        if event["type"] == "m.room.member"
        and event["content"].get("membership") in ("join", "invite")
    }
    name = state.get("m.room.name", {}).get("name")
    replaced = "m.room.tombstone" in state
    return RoomState(members, "m.room.encryption" in state, str(name) if name else None, replaced)
