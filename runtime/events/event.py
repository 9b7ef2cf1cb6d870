"""Builds the input for an outside event, so that none can pass for a person or for Lastword."""

import hashlib
import json
import re
import uuid
from collections.abc import Collection, Mapping
from itertools import islice
from typing import Any

from ..types.messages import Address, Inbound, Kind
from ..utils.errors import LastwordError
from ..utils.secrets import scrub

RESERVED = ("lastword", "background")
META_FIELDS = 32
META_CHARS = 500

# ASCII keeps out look-alike letters. No colon, so that only a schedule is "schedule:NAME".
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9 ._/-]{0,63}")
_LOOK_ALIKE = str.maketrans("01i", "oll", " ._/-")


def source_name(name: str, channels: Collection[str]) -> str:
    """The name, if something outside may go by it. Only people go by a channel's name."""
    name = name.strip()
    if not _NAME.fullmatch(name):
        raise LastwordError(
            f"{name[:80]!a} cannot name a source. Use up to 64 ASCII letters, digits, spaces "
            "and . _ / -, starting with a letter or a digit."
        )
    if any(looks_like(name, taken) for taken in (*RESERVED, *channels)):
        raise LastwordError(f"The source name {name!r} is reserved. Choose another.")
    return name


def looks_like(name: str, other: str) -> bool:
    return _skeleton(name) == _skeleton(other)


def posted(source: str, target: Address, text: str, event_id: str | None) -> Inbound:
    """From `POST /events` or `lastword notify`. `source` has passed `source_name`."""
    meta = {} if event_id is None else {"event_id": event_id}
    return _event("posted", source, event_id, target, text, meta)


def pushed(source: str, target: Address, text: str, meta: Mapping[str, Any]) -> Inbound:
    """From an MCP server. `source` has passed `source_name`."""
    ids = [str(meta[key]) for key in ("message_id", "msgId") if meta.get(key) not in (None, "")]
    # A bridge to a chat service numbers each chat's messages apart, and a peer its own.
    identity = (str(meta.get("chat_id")), str(meta.get("sender_id")), ids[0]) if ids else None
    return _event("pushed", source, identity, target, text, meta)


def scheduled(name: str, target: Address, prompt: str, due: str) -> Inbound:
    return _event("scheduled", f"schedule:{name}", due, target, prompt, {"due": due})


def _event(
    way: str, source: str, identity: object, target: Address, text: str, meta: Mapping[str, Any]
) -> Inbound:
    """Events with the same way, source and identity are repeats. None has no repeats."""
    if identity is None:
        mark = uuid.uuid4().hex
    else:
        mark = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32]
    return Inbound(f"{way}:{source}:{mark}", target, source, Kind.EVENT, text, meta=_safe(meta))


def _skeleton(name: str) -> str:
    return name.lower().translate(_LOOK_ALIKE)


def _safe(meta: Mapping[str, Any]) -> dict[str, str]:
    """Fit to be the attributes of an envelope, which escapes values but not names."""
    given = {key: value for key, value in meta.items() if value is not None}
    safe = {_attribute(key): _value(value) for key, value in islice(given.items(), META_FIELDS)}
    if len(given) > META_FIELDS:
        safe["meta_fields_cut"] = str(len(given) - META_FIELDS)
    return safe


def _attribute(key: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_]", "_", scrub(key)[:64])
    # `source` and `sender` are Lastword's own word on who is speaking.
    if not name[:1].isalpha() or _skeleton(name) in ("source", "sender"):
        return f"meta_{name}"
    return name


def _value(value: Any) -> str:
    text = scrub(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
    return text if len(text) <= META_CHARS else text[: META_CHARS - 1] + "…"
