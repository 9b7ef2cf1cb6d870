"""Builds the inbox input for an outside event, which must never pass for a person or Lastword."""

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

RESERVED_SOURCES = ("lastword", "background")
SCHEDULE_PREFIX = "schedule:"  # in the source of a configured schedule's events
MAX_META_FIELDS = 32
MAX_META_CHARS = 500

# ASCII excludes look-alike letters. Without a colon, no source can pass for "schedule:NAME".
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9 ._/-]{0,63}")
_LOOK_ALIKE = str.maketrans("01i", "oll", " ._/-")


def source_name(name: str, channels: Collection[str]) -> str:
    """Validate the name of an event source, and return it without surrounding spaces.

    Raise `LastwordError` if it is malformed, or resembles a reserved name or a channel's name. Only
    messages from people may carry a channel's name.
    """
    name = name.strip()
    if not _NAME.fullmatch(name):
        raise LastwordError(
            f"{name[:80]!a} cannot name a source. Use up to 64 ASCII letters, digits, spaces "
            "and . _ / -, starting with a letter or a digit."
        )
    if any(looks_like(name, taken) for taken in (*RESERVED_SOURCES, *channels)):
        raise LastwordError(f"The source name {name!r} is reserved. Choose another.")
    return name


def looks_like(name: str, other: str) -> bool:
    """Return whether two names differ only in case, separators or look-alike characters."""
    return _normalize(name) == _normalize(other)


def posted(source: str, target: Address, text: str, event_id: str | None) -> Inbound:
    """Build an event from `POST /events` or `lastword notify`. Validate `source` first."""
    meta = {} if event_id is None else {"event_id": event_id}
    return _event("posted", source, event_id, target, text, meta)


def pushed(source: str, target: Address, text: str, meta: Mapping[str, Any]) -> Inbound:
    """Build an event from an MCP server's notification. Validate `source` first."""
    ids = [str(meta[key]) for key in ("message_id", "msgId") if meta.get(key) not in (None, "")]
    # A message id may be unique only within one chat, or for one sender.
    identity = (str(meta.get("chat_id")), str(meta.get("sender_id")), ids[0]) if ids else None
    return _event("pushed", source, identity, target, text, meta)


def scheduled(name: str, target: Address, prompt: str, due: str) -> Inbound:
    """Build the event for one due time of a configured schedule."""
    return _event("scheduled", SCHEDULE_PREFIX + name, due, target, prompt, {"due": due})


def _event(
    route: str, source: str, identity: object, target: Address, text: str, meta: Mapping[str, Any]
) -> Inbound:
    """Build an event whose key lets the inbox drop duplicates.

    Events with the same route, source and identity are duplicates. An event whose identity is None
    is always unique.
    """
    if identity is None:
        digest = uuid.uuid4().hex
    else:
        digest = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32]
    return Inbound(
        f"{route}:{source}:{digest}", target, source, Kind.EVENT, text, meta=_sanitize_meta(meta)
    )


def _normalize(name: str) -> str:
    return name.lower().translate(_LOOK_ALIKE)


def _sanitize_meta(meta: Mapping[str, Any]) -> dict[str, str]:
    """Make an event's metadata safe and small enough to be the attributes of an envelope.

    An envelope escapes attribute values, but not their names.
    """
    present = {key: value for key, value in meta.items() if value is not None}
    safe = {
        _attribute_name(key): _attribute_value(value)
        for key, value in islice(present.items(), MAX_META_FIELDS)
    }
    if len(present) > MAX_META_FIELDS:
        safe["meta_fields_cut"] = str(len(present) - MAX_META_FIELDS)
    return safe


def _attribute_name(key: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_]", "_", scrub(key)[:64])
    # Only Lastword may set `source` and `sender`, which tell the model who is speaking.
    if not name[:1].isalpha() or _normalize(name) in ("source", "sender"):
        return f"meta_{name}"
    return name


def _attribute_value(value: Any) -> str:
    text = scrub(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
    return text if len(text) <= MAX_META_CHARS else text[: MAX_META_CHARS - 1] + "…"
