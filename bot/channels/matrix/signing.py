"""Cross-signs the device. Strict clients exchange no keys with one that is not signed."""

import json
import logging
import re
from base64 import b64encode

from Crypto.Signature import eddsa

from .client import Json, MatrixClient, Rejected, path
from .config import MatrixOptions
from .device import Device, credentials

log = logging.getLogger(__name__)

UNSIGNED = "The Matrix device is not cross-signed, so strict clients will not talk to it."
_APPROVALS = ("m.oauth", "org.matrix.cross_signing_reset")  # the stage's name, and its earlier one
_LINK = re.compile(r"https?://[!-~]+")


class _Key:
    def __init__(self, seed: str, user: str) -> None:
        self._user = user
        self._key = eddsa.import_private_key(bytes.fromhex(seed))
        self.public = _base64(self._key.public_key().export_key(format="raw"))
        self.name = f"ed25519:{self.public}"

    def described(self, usage: str) -> Json:
        return {"user_id": self._user, "usage": [usage], "keys": {self.name: self.public}}

    def signed(self, value: Json) -> Json:
        bare = {key: each for key, each in value.items() if key not in ("signatures", "unsigned")}
        text = json.dumps(bare, ensure_ascii=False, separators=(",", ":"), sort_keys=True)
        signature = _base64(eddsa.new(self._key, "rfc8032").sign(text.encode()))
        return bare | {"signatures": {self._user: {self.name: signature}}}


async def cross_sign(api: MatrixClient, options: MatrixOptions, device: Device) -> None:
    """It replaces the identity that the account had, if any. Raises `Rejected`."""
    user = device.user
    master, signing = _Key(device.master_seed, user), _Key(device.signing_seed, user)
    identity = {
        "master_key": master.described("master"),
        "self_signing_key": master.signed(signing.described("self_signing")),
    }
    upload = path("keys", "device_signing", "upload")
    try:
        await api.call("POST", upload, identity)
    except Rejected as error:
        if error.status != 401 or not options.password or _approval_link(error):
            raise
        log.warning("%s had other keys, which are not here. Replacing them.", user)
        proof = credentials(options) | {"session": error.answer.get("session")}
        await api.call("POST", upload, identity | {"auth": proof})
    own = (await _published(api, user))["device_keys"][user][device.id]
    signatures = {user: {device.id: signing.signed(own)}}
    answer = await api.call("POST", path("keys", "signatures", "upload"), signatures)
    if answer.get("failures"):
        raise Rejected(400, {"error": "it did not take the device's signature"})


def explain(refusal: Rejected) -> str:
    """Say why `cross_sign` failed, and what to do next."""
    if link := _approval_link(refusal):
        return (
            "The server wants the new keys approved. Open this link, sign in as the bot, "
            f"approve, and then start the bot:\n{link}"
        )
    return f"{refusal} The bot tries again each time it starts."


def _approval_link(refusal: Rejected) -> str | None:
    for stage in _APPROVALS:
        value: object = refusal.answer
        for key in ("params", stage, "url"):
            value = value.get(key) if isinstance(value, dict) else None
        if isinstance(value, str) and _LINK.fullmatch(value):
            return value
    return None


async def is_signed(api: MatrixClient, device: Device) -> bool:
    """As other people's clients see it."""
    user, keys = device.user, await _published(api, device.user)
    signers = keys.get("self_signing_keys", {}).get(user, {}).get("keys", {})
    own = keys.get("device_keys", {}).get(user, {}).get(device.id, {})
    return any(name in own.get("signatures", {}).get(user, {}) for name in signers)


async def has_identity(api: MatrixClient, user: str) -> bool:
    return user in (await _published(api, user)).get("master_keys", {})


async def _published(api: MatrixClient, user: str) -> Json:
    return await api.call("POST", path("keys", "query"), {"device_keys": {user: []}})


def _base64(data: bytes) -> str:
    return b64encode(data).decode().rstrip("=")
