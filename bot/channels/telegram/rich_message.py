"""Extracts text and files from a Telegram rich message, which is a tree of typed blocks.

python-telegram-bot does not parse these, so the functions here work on raw JSON.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from ...runtime.types.messages import Attachment, Media

MODEL_IMAGES = ("image/png", "image/jpeg", "image/webp")

# Keys that hold layout or identifiers, rather than text.
_NOT_TEXT = re.compile(
    r"type|v?align|language|style|callback_data|(anchor|reference)_name|.*_(id|type|format)"
)
# Keys under which a list is one run of text, and not a series of blocks.
_INLINE = ("text", "summary", "credit", "caption")
# Keys that hold a link's target, which is usually the same as its text.
_TARGETS = (
    "url",
    "username",
    "email_address",
    "phone_number",
    "bank_card_number",
    "hashtag",
    "cashtag",
    "bot_command",
)
_MAX_COLUMNS = 100  # the most columns that one cell may span
_NAMES = {
    "photo": "photo.jpg",
    "voice_note": "voice.ogg",
    "video": "video.mp4",
    "animation": "video.mp4",
}


def extract_text(node: Any, *, inline: bool = False) -> str:
    """Return the text of a block and its children, even if their types are unknown."""
    if isinstance(node, str):
        return node
    if isinstance(node, list):
        pieces = (extract_text(item, inline=inline) for item in node)
        return ("" if inline else "\n").join(filter(None, pieces))
    if not isinstance(node, Mapping):
        return ""
    match node:
        case {"latitude": latitude}:
            return f"[location: {latitude}, {node.get('longitude')}]"
        case {"type": "anchor" | "reference"}:  # its name is only for links to it
            return extract_text(node.get("text"), inline=True)
        case {"type": "text_mention", "user": {"id": user}}:
            return f"{extract_text(node.get('text'), inline=True)} (tg://user?id={user})"
        case {"type": "table", "cells": list(rows)}:
            return "\n".join(
                filter(None, (extract_text(node.get("caption"), inline=True), _table(rows)))
            )
        case {"label": str(label), "blocks": blocks}:
            box = "[x]" if node.get("is_checked") else "[ ]" if node.get("has_checkbox") else ""
            return " ".join(filter(None, (label, box, extract_text(blocks).replace("\n", "\n  "))))
    pieces = (
        extract_text(value, inline=inline or key in _INLINE)
        for key, value in node.items()
        if key not in _TARGETS and not _NOT_TEXT.fullmatch(key)
    )
    text = (" " if inline else "\n").join(filter(None, pieces))
    targets = (str(node[key]) for key in _TARGETS if node.get(key))
    hidden = [f"({target})" for target in targets if _normalize(target) != _normalize(text)]
    return " ".join(filter(None, (text, *hidden)))


def _normalize(text: str) -> str:
    """Drop what may differ between a target and its text, as in "@Ann" and "ann"."""
    return re.sub(r"\A[@#$/]|[\s()-]", "", text).casefold()


def _table(rows: list[list[Mapping[str, Any]]]) -> str:
    """Lay the rows out as Markdown. Empty and merged cells keep their columns, as blanks."""
    lines: list[list[str]] = []
    free_from: dict[int, int] = {}  # for each column, the first row that no cell above covers
    for number, row in enumerate(rows):
        line: list[str] = []
        lines.append(line)
        for cell in row:
            while free_from.get(len(line), 0) > number:
                line.append("")
            text = (
                extract_text(cell.get("text"), inline=True)
                .replace("|", "\\|")
                .replace("\n", "<br>")
            )
            for piece in (text, *[""] * (min(cell.get("colspan", 1), _MAX_COLUMNS) - 1)):
                free_from[len(line)] = number + cell.get("rowspan", 1)
                line.append(piece)
    width = max(map(len, lines), default=0)
    if rows and any(cell.get("is_header") for cell in rows[0]):
        lines.insert(1, ["---"] * width)
    return "\n".join(f"| {' | '.join(line + [''] * (width - len(line)))} |" for line in lines)


def attachments(node: Any, key: str = "") -> Iterator[Attachment]:
    """Yield every file under `node`, in order. `key` is the node's key in its parent."""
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
