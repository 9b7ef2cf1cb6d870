"""Reads a rich message: a tree of typed blocks that python-telegram-bot leaves as JSON."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from runtime.protocols.messages import Attachment, Media

MODEL_IMAGES = ("image/png", "image/jpeg", "image/webp")

# Keys that hold layout or handles, not words.
_NOT_WORDS = re.compile(r"type|v?align|language|.*_(id|type)")
_NAMES = {
    "photo": "photo.jpg",
    "voice_note": "voice.ogg",
    "video": "video.mp4",
    "animation": "video.mp4",
}


def words(node: Any, *, inline: bool = False) -> str:
    """The words of every block, whether or not its type is known."""
    if isinstance(node, str):
        return node
    if isinstance(node, list):
        each = (words(item, inline=inline) for item in node)
        return ("" if inline else "\n").join(filter(None, each))
    if not isinstance(node, Mapping):
        return ""
    if "latitude" in node:
        return f"[location: {node['latitude']}, {node.get('longitude')}]"
    found = (
        f"({value})" if key == "url" else words(value, inline=inline or key == "text")
        for key, value in sorted(node.items(), key=lambda item: item[0] == "url")
        if not _NOT_WORDS.fullmatch(key)
    )
    return (" " if inline or "url" in node else "\n").join(filter(None, found))


def attachments(node: Any, key: str = "") -> Iterator[Attachment]:
    """Every file, at any depth and in order. `key` is what the node stands under."""
    if isinstance(node, list) and key == "photo" and node:  # one picture, in several sizes
        yield from attachments(max(node, key=lambda size: size["width"] * size["height"]), key)
    elif isinstance(node, list):
        for item in node:
            yield from attachments(item)
    elif isinstance(node, Mapping) and "file_id" in node:
        media = Media.VOICE if key == "voice_note" else Media.FILE
        if key == "photo" or node.get("mime_type") in MODEL_IMAGES:
            media = Media.IMAGE
        name = node.get("file_name") or _NAMES.get(key, "file")
        yield Attachment(media, node["file_id"], name, node.get("file_size"))
    elif isinstance(node, Mapping):
        for name, value in node.items():
            yield from attachments(value, name)
