"""Tells which of an MCP server's notifications are meant for the model, and what they say."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

_CHANNELS = ("notifications/claude/channel", "notifications/channel")
_TEXTS = ("content", "message", "text")


@dataclass(frozen=True, slots=True)
class Push:
    text: str
    meta: Mapping[str, Any]


def read(method: str, params: Mapping[str, Any]) -> Push | None:
    if method in _CHANNELS:
        return _push(params)
    data = params.get("data")
    if method == "notifications/message" and isinstance(data, dict):
        return _push(data) if data.get("to_session") is True else None
    return None


def _push(payload: Mapping[str, Any]) -> Push:
    fields = {key: value for key, value in payload.items() if key not in ("to_session", "_meta")}
    meta = fields.pop("meta") if isinstance(fields.get("meta"), dict) else {}
    key = next((key for key in _TEXTS if key in fields), None)
    content = fields.pop(key) if key else fields
    text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
    # Some servers put ids such as `msgId` beside the text.
    return Push(text, {**fields, **meta})
