"""Encrypts and decrypts Matrix events.

nio does the cryptography, and this module the HTTP calls.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from uuid import uuid4

import nio
from nio.crypto import Olm
from nio.store import Accounts, MegolmInboundSessions, SqliteStore
from peewee import DatabaseError

from .client import Json, MatrixClient, path
from .device import KEYS_FILE, Device, KeysLost

log = logging.getLogger(__name__)
# Nio warns about routine events, and logs their whole content.
logging.getLogger("nio").setLevel(logging.CRITICAL)

ENCRYPTED = "m.room.encrypted"


class Encryption:
    """Manages the end-to-end encryption keys of the bot's device."""

    def __init__(self, client: MatrixClient, device: Device, folder: Path) -> None:
        self._client = client
        try:
            self._store = SqliteStore(device.user, device.id, str(folder), "", KEYS_FILE)
            if device.published and not self._store.load_account():
                raise KeysLost(folder / KEYS_FILE)
            self._olm = Olm(device.user, device.id, self._store)
            if not device.published:
                self._inherit_room_keys(device)
        except DatabaseError:
            raise KeysLost(folder / KEYS_FILE) from None
        self._changes: defaultdict[str, int] = defaultdict(int)  # device changes, by user
        self._known: dict[str, int] = {}  # how many of those changes have been fetched
        # The devices that hold each room's current key.
        self._recipients: dict[str, set[tuple[str, str]]] = {}
        self._sharing: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def _inherit_room_keys(self, device: Device) -> None:
        """Take over the room keys of former devices, so that earlier messages stay readable."""
        with self._store.database.bind_ctx(self._store.models):
            account = Accounts.get(Accounts.device_id == device.id)
            MegolmInboundSessions.update(account=account).execute()
        self._olm.load()

    def close(self) -> None:
        self._store.database.close()

    def process_sync(self, batch: Json) -> None:
        """Apply the key updates in a sync response. They are on disk before the next sync."""
        for raw in batch.get("to_device", {}).get("events", ()):
            if raw.get("type") != ENCRYPTED:
                continue
            try:
                # Such a message can be decrypted only once, so store its key in the same
                # transaction.
                with self._store.database.atomic():
                    self._olm.handle_to_device_event(nio.ToDeviceEvent.parse_event(raw))
            except DatabaseError:
                raise
            except Exception as error:  # anyone can send one, and the libraries raise many kinds
                log.warning("A key from %s is unusable: %s", raw.get("sender"), type(error))
        lists = batch.get("device_lists", {})
        for user in (*lists.get("changed", ()), *lists.get("left", ())):
            self._changes[user] += 1
        if (counts := batch.get("device_one_time_keys_count")) is not None:
            self._olm.uploaded_key_count = counts.get("signed_curve25519", 0)

    async def publish(self) -> None:
        """Upload the device's keys, and enough one-time keys for other devices to reach it."""
        olm = self._olm
        if olm.should_upload_keys:
            keys = olm.share_keys()
            olm.mark_keys_as_published()  # first, so that no crash or retry offers one twice
            olm.save_account()
            counts = await self._client.call("POST", path("keys", "upload"), keys)
            count = counts["one_time_key_counts"].get("signed_curve25519", 0)
            olm.handle_response(nio.KeysUploadResponse(0, count))

    async def repair_sessions(self) -> None:
        """Start new sessions with devices whose messages fail to decrypt, as after a restore."""
        olm, wedged = self._olm, defaultdict(list)
        for device in olm.wedged_devices:
            wedged[device.user_id].append(device.id)
        await self._claim_one_time_keys(wedged)
        olm.wedged_devices.clear()
        queued, olm.outgoing_to_device_messages = olm.outgoing_to_device_messages, []
        for message in queued:
            if message.type == ENCRYPTED:  # skip key requests, since nio would refuse their answers
                await self._send_to_devices(message.type, message.as_dict())

    def decrypt(self, room: str, event: Json) -> Json | None:
        """Return the event in plain form, or None if its key has not arrived."""
        if event["type"] != ENCRYPTED:
            return event
        encrypted = nio.MegolmEvent.from_dict(event)
        decrypted = isinstance(encrypted, nio.MegolmEvent) and self._olm.decrypt_event(
            encrypted, room
        )
        if not decrypted:
            return None
        return event | {key: decrypted.source.get(key) for key in ("type", "content")}

    async def encrypt(self, room: str, members: Collection[str], kind: str, content: Json) -> Json:
        """Encrypt an event for a room, first sharing a new room key if its devices have changed."""
        async with self._sharing[room]:
            await self._refresh_devices(members)
            devices = self._olm.device_store.active_user_devices
            recipients = {(user, device.id) for user in members for device in devices(user)}
            if recipients != self._recipients.get(room) or self._olm.should_share_group_session(
                room
            ):
                await self._share_room_key(room, [*members])
                self._recipients[room] = recipients
            encrypted: Json = self._olm.group_encrypt(room, {"type": kind, "content": content})
        if relation := content.get("m.relates_to"):  # the server needs it for threads and edits
            encrypted["m.relates_to"] = relation
        return encrypted

    async def _refresh_devices(self, users: Collection[str]) -> None:
        """Fetch the device lists of the users whose lists are unknown or have changed."""
        changes = self._changes
        if stale := {
            user: changes[user] for user in users if self._known.get(user) != changes[user]
        }:
            wanted: Json = {"device_keys": {user: [] for user in stale}}
            answer = await self._client.call("POST", path("keys", "query"), wanted)
            found = answer.get("device_keys", {})
            self._olm.handle_response(nio.KeysQueryResponse(found, {}))
            self._known |= {user: count for user, count in stale.items() if user in found}

    async def _share_room_key(self, room: str, members: list[str]) -> None:
        """Create a room key, and use it only once the server has accepted it for all devices."""
        olm = self._olm
        await self._claim_one_time_keys(olm.get_missing_sessions(members))
        with self._store.database.atomic():
            olm.create_outbound_group_session(room)
            shares = [*olm.share_group_session_parallel(room, members, True)]
        for _, messages in shares:
            await self._send_to_devices(ENCRYPTED, messages)
        olm.outbound_group_sessions[room].shared = True

    async def _claim_one_time_keys(self, devices: Mapping[str, list[str]]) -> None:
        if devices:
            wanted = {
                user: dict.fromkeys(ids, "signed_curve25519") for user, ids in devices.items()
            }
            answer = await self._client.call(
                "POST", path("keys", "claim"), {"one_time_keys": wanted}
            )
            self._olm.handle_response(nio.KeysClaimResponse(answer["one_time_keys"], {}))

    async def _send_to_devices(self, kind: str, messages: Json) -> None:
        await self._client.call("PUT", path("sendToDevice", kind, uuid4().hex), messages)
