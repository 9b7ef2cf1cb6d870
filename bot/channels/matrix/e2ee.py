"""End-to-end encryption. nio's machine does the cryptography, and the calls are made here."""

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
logging.getLogger("nio").setLevel(logging.CRITICAL)  # it warns of routine, and quotes whole events

ENCRYPTED = "m.room.encrypted"


class Encryption:
    def __init__(self, api: MatrixClient, device: Device, folder: Path) -> None:
        self._api = api
        try:
            self._store = SqliteStore(device.user, device.id, str(folder), "", KEYS_FILE)
            if device.published and not self._store.load_account():
                raise KeysLost(folder / KEYS_FILE)
            self._olm = Olm(device.user, device.id, self._store)
            if not device.published:
                self._inherit(device)
        except DatabaseError:
            raise KeysLost(folder / KEYS_FILE) from None
        self._changes: defaultdict[str, int] = defaultdict(int)  # of each person's devices
        self._known: dict[str, int] = {}  # how many of those changes have been read
        self._readers: dict[str, set[tuple[str, str]]] = {}  # of each room's current key
        self._sharing: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def _inherit(self, device: Device) -> None:
        """The room keys of former devices, so that earlier messages and files can be read."""
        with self._store.database.bind_ctx(self._store.models):
            account = Accounts.get(Accounts.device_id == device.id)
            MegolmInboundSessions.update(account=account).execute()
        self._olm.load()

    def close(self) -> None:
        self._store.database.close()

    def take(self, batch: Json) -> None:
        """What a sync says about keys. It is on disk before the next sync acknowledges it."""
        for raw in batch.get("to_device", {}).get("events", ()):
            if raw.get("type") != ENCRYPTED:
                continue
            try:
                # Such a message decrypts only once, so that and the key in it are one commit.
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
        """The device's keys, and enough one-time keys for others to reach it."""
        olm = self._olm
        if olm.should_upload_keys:
            keys = olm.share_keys()
            olm.mark_keys_as_published()  # first, so that no crash or retry offers one twice
            olm.save_account()
            counts = await self._api.call("POST", path("keys", "upload"), keys)
            count = counts["one_time_key_counts"].get("signed_curve25519", 0)
            olm.handle_response(nio.KeysUploadResponse(0, count))

    async def mend(self) -> None:
        """Starts afresh with devices whose messages do not decrypt, as after a restore."""
        olm, wedged = self._olm, defaultdict(list)
        for device in olm.wedged_devices:
            wedged[device.user_id].append(device.id)
        await self._claim(wedged)
        olm.wedged_devices.clear()
        queued, olm.outgoing_to_device_messages = olm.outgoing_to_device_messages, []
        for message in queued:
            if message.type == ENCRYPTED:  # and no request for a key, whose answer nio would refuse
                await self._to_devices(message.type, message.as_dict())

    def decrypt(self, room: str, event: Json) -> Json | None:
        """None if its key has not come."""
        if event["type"] != ENCRYPTED:
            return event
        sealed = nio.MegolmEvent.from_dict(event)
        opened = isinstance(sealed, nio.MegolmEvent) and self._olm.decrypt_event(sealed, room)
        if not opened:
            return None
        return event | {key: opened.source.get(key) for key in ("type", "content")}

    async def encrypt(self, room: str, members: Collection[str], kind: str, content: Json) -> Json:
        async with self._sharing[room]:
            await self._learn_devices(members)
            devices = self._olm.device_store.active_user_devices
            readers = {(user, each.id) for user in members for each in devices(user)}
            if readers != self._readers.get(room) or self._olm.should_share_group_session(room):
                await self._share(room, [*members])
                self._readers[room] = readers
            sealed: Json = self._olm.group_encrypt(room, {"type": kind, "content": content})
        if relation := content.get("m.relates_to"):  # the server needs it for threads and edits
            sealed["m.relates_to"] = relation
        return sealed

    async def _learn_devices(self, users: Collection[str]) -> None:
        changes = self._changes
        if stale := {
            user: changes[user] for user in users if self._known.get(user) != changes[user]
        }:
            wanted: Json = {"device_keys": {user: [] for user in stale}}
            answer = await self._api.call("POST", path("keys", "query"), wanted)
            found = answer.get("device_keys", {})
            self._olm.handle_response(nio.KeysQueryResponse(found, {}))
            self._known |= {user: count for user, count in stale.items() if user in found}

    async def _share(self, room: str, members: list[str]) -> None:
        """A new key, which is used only once the server has taken it for every reader."""
        olm = self._olm
        await self._claim(olm.get_missing_sessions(members))
        with self._store.database.atomic():
            olm.create_outbound_group_session(room)
            shares = [*olm.share_group_session_parallel(room, members, True)]
        for _, messages in shares:
            await self._to_devices(ENCRYPTED, messages)
        olm.outbound_group_sessions[room].shared = True

    async def _claim(self, devices: Mapping[str, list[str]]) -> None:
        if devices:
            wanted = {
                user: dict.fromkeys(ids, "signed_curve25519") for user, ids in devices.items()
            }
            answer = await self._api.call("POST", path("keys", "claim"), {"one_time_keys": wanted})
            self._olm.handle_response(nio.KeysClaimResponse(answer["one_time_keys"], {}))

    async def _to_devices(self, kind: str, messages: Json) -> None:
        await self._api.call("PUT", path("sendToDevice", kind, uuid4().hex), messages)
