"""Cross-signs the bot's Matrix device, since strict clients share no keys with unsigned ones."""

import json
import logging
import re
from base64 import b64encode

from Crypto.Signature import eddsa

from .client import Json, MatrixClient, RequestRejected, path
from .config import MatrixOptions
from .device import Device, credentials

log = logging.getLogger(__name__)

UNSIGNED = "The Matrix device is not cross-signed, so strict clients will not talk to it."
# The current and the former name of the approval stage.
_APPROVALS = ("m.oauth", "org.matrix.cross_signing_reset")
_LINK = re.compile(r"https?://[!-~]+")


class _SigningKey:
    """An Ed25519 key that signs JSON objects in Matrix's canonical form."""

    def __init__(self, seed: str, user: str) -> None:
        self._user = user
        self._key = eddsa.import_private_key(bytes.fromhex(seed))
        self.public = _base64(self._key.public_key().export_key(format="raw"))
        self.name = f"ed25519:{self.public}"

    def describe(self, usage: str) -> Json:
        return {"user_id": self._user, "usage": [usage], "keys": {self.name: self.public}}

    def sign(self, value: Json) -> Json:
        bare = {key: field for key, field in value.items() if key not in ("signatures", "unsigned")}
        text = json.dumps(bare, ensure_ascii=False, separators=(",", ":"), sort_keys=True)
        signature = _base64(eddsa.new(self._key, "rfc8032").sign(text.encode()))
        return bare | {"signatures": {self._user: {self.name: signature}}}


async def cross_sign(client: MatrixClient, options: MatrixOptions, device: Device) -> None:
    """Upload the cross-signing keys, and sign the device with them. Raises `RequestRejected`.

    This replaces any cross-signing identity that the account had before.
    """
    user = device.user
    master, signing = _SigningKey(device.master_seed, user), _SigningKey(device.signing_seed, user)
    identity = {
        "master_key": master.describe("master"),
        "self_signing_key": master.sign(signing.describe("self_signing")),
    }
    upload = path("keys", "device_signing", "upload")
    try:
        await client.call("POST", upload, identity)
    except RequestRejected as error:
        if error.status != 401 or not options.password or _approval_link(error):
            raise
        log.warning("%s had other keys, which are not here. Replacing them.", user)
        login = credentials(options) | {"session": error.answer.get("session")}
        await client.call("POST", upload, identity | {"auth": login})
    device_keys = (await _published_keys(client, user))["device_keys"][user][device.id]
    signatures = {user: {device.id: signing.sign(device_keys)}}
    answer = await client.call("POST", path("keys", "signatures", "upload"), signatures)
    if answer.get("failures"):
        raise RequestRejected(400, {"error": "it did not take the device's signature"})


def explain(refusal: RequestRejected) -> str:
    """Return a message that says why `cross_sign` failed, and what to do next."""
    if link := _approval_link(refusal):
        return (
            "The server wants the new keys approved. Open this link, sign in as the bot, "
            f"approve, and then start the bot:\n{link}"
        )
    return f"{refusal} The bot tries again each time it starts."


def _approval_link(refusal: RequestRejected) -> str | None:
    for stage in _APPROVALS:
        value: object = refusal.answer
        for key in ("params", stage, "url"):
            value = value.get(key) if isinstance(value, dict) else None
        if isinstance(value, str) and _LINK.fullmatch(value):
            return value
    return None


async def is_signed(client: MatrixClient, device: Device) -> bool:
    """Return whether the keys that the server gives to other clients show the device as signed."""
    user, keys = device.user, await _published_keys(client, device.user)
    signers = keys.get("self_signing_keys", {}).get(user, {}).get("keys", {})
    device_keys = keys.get("device_keys", {}).get(user, {}).get(device.id, {})
    return any(name in device_keys.get("signatures", {}).get(user, {}) for name in signers)


async def has_identity(client: MatrixClient, user: str) -> bool:
    """Return whether the account already has cross-signing keys on the server."""
    return user in (await _published_keys(client, user)).get("master_keys", {})


async def _published_keys(client: MatrixClient, user: str) -> Json:
    return await client.call("POST", path("keys", "query"), {"device_keys": {user: []}})


def _base64(data: bytes) -> str:
    return b64encode(data).decode().rstrip("=")
