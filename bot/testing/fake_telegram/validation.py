"""Checks the bot's requests as Telegram does, and raises Telegram's own error messages.

It shares no code with the Telegram channel, so that it can catch that channel's mistakes.
"""

import re
import struct
from typing import Any
from urllib.parse import urlsplit

from telegram.constants import ReactionEmoji

Json = dict[str, Any]

TEXT_UNITS = 4096
CAPTION_UNITS = 1024
COPY_TEXT_UNITS = 256
TOPIC_NAME_UNITS = 128
TEXT_BYTES = 32_768
ENTITIES = 100
ENTITY_BYTES = 9_500
DOWNLOAD_BYTES = 20 << 20
UPLOAD_BYTES = 50_000_000
LOCAL_UPLOAD_BYTES = 2000 << 20
PHOTO_BYTES = 10 << 20

# Joined emoji pass with or without U+FE0F. The others, such as the heart, pass only without.
REACTIONS = {form for e in ReactionEmoji for form in (e.value, e.value.replace("\ufe0f", ""))}
_ENTITY_TYPE = re.compile(
    "mention|hashtag|cashtag|bot_command|url|email|phone_number|bold|italic|underline|spoiler"
    "|strikethrough|(expandable_)?blockquote|code|pre|text_link|text_mention|custom_emoji|date_time"
)
_BECOMES_SPACE = re.compile(r"[\x00-\x09\x0b\x0c\x0e-\x1f]")  # includes tabs, even in code
_REMOVED = re.compile(r"[\r\u2028-\u202e\u030a\u0333\u033f]")
_BLANK = re.compile(r"[\s\u200b-\u200f\u202e\u2800\ufeff]*")


class ApiError(Exception):
    """An error response of the Bot API."""

    def __init__(self, code: int, description: str, **parameters: int) -> None:
        super().__init__(description)
        self.code = code
        self.body: Json = {"ok": False, "error_code": code, "description": description}
        if parameters:
            self.body["parameters"] = parameters


def bad_request(reason: str, **parameters: int) -> ApiError:
    return ApiError(400, f"Bad Request: {reason}", **parameters)


def too_many_requests(seconds: int) -> ApiError:
    return ApiError(429, f"Too Many Requests: retry after {seconds}", retry_after=seconds)


def units(text: str) -> int:
    """Return the length of `text` in UTF-16 code units, which Telegram's offsets count."""
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


def checked_text(params: Json, key: str = "text") -> tuple[str, list[Json]]:
    """Validate a message's text or caption, and return it and its entities as Telegram would."""
    text: str = params.get(key, "")
    caption = key == "caption"
    if params.get("parse_mode"):
        raise bad_request("can't parse entities: FakeTelegram takes entities, not parse_mode")
    if re.search("[\ud800-\udfff]", text):
        raise bad_request("strings must be encoded in UTF-8")
    if len(text.encode()) > TEXT_BYTES:
        raise bad_request("text is too long")
    if not caption and _BLANK.fullmatch(_cleaned(text)):
        raise bad_request("text must be non-empty")
    # Telegram may count code points. UTF-16 units are the stricter reading.
    if units(text) > (CAPTION_UNITS if caption else TEXT_UNITS):
        raise bad_request("message caption is too long" if caption else "message is too long")
    entities: list[Json] = params.get("caption_entities" if caption else "entities") or []
    for entity in entities:
        _check_entity(entity, text.encode("utf-16-le"))
    if _REMOVED.search(text):
        entities = [_shift_entity(entity, text.encode("utf-16-le")) for entity in entities]
    kept = [entity for entity in entities if entity["length"]][:ENTITIES]
    size = sum(12 + len((e.get("url") or e.get("language") or "").encode()) for e in kept)
    if size > ENTITY_BYTES:
        raise bad_request("ENTITIES_TOO_LONG")
    return _cleaned(text), kept


def _cleaned(text: str) -> str:
    return _REMOVED.sub("", _BECOMES_SPACE.sub(" ", text))


def _shift_entity(entity: Json, utf16: bytes) -> Json:
    """Return an entity adjusted to cover the same words after the text has been cleaned."""
    start, end = (
        units(_cleaned(utf16[: 2 * position].decode("utf-16-le")))
        for position in (entity["offset"], entity["offset"] + entity["length"])
    )
    return entity | {"offset": start, "length": end - start}


def _check_entity(entity: Json, utf16: bytes) -> None:
    if not _ENTITY_TYPE.fullmatch(entity.get("type", "")):
        raise bad_request("can't parse MessageEntity: Unsupported type specified")
    offset, length = entity["offset"], entity["length"]
    if offset < 0 or length < 0:
        raise bad_request(f"receive an entity with incorrect offset {offset} or length {length}")
    for verb, position in (("begins", offset), ("ends", offset + length)):
        if position * 2 > len(utf16):
            raise bad_request(
                f"entity {verb} after the end of the text at UTF-16 offset {position}"
            )
        if b"\xdc" <= utf16[position * 2 + 1 : position * 2 + 2] <= b"\xdf":
            at = len(utf16[: position * 2 + 2].decode("utf-16-le").encode())
            raise bad_request(f"entity {verb} in a middle of a UTF-16 symbol at byte offset {at}")
    if entity["type"] == "text_link" and not _is_link(url := entity.get("url", "")):
        raise bad_request(f"entity URL '{url}' is invalid: Wrong HTTP URL")


def _is_link(url: str) -> bool:
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        host, _ = parts.hostname or "", parts.port
    except ValueError:
        return False
    if parts.scheme in ("tg", "ton", "tonsite"):
        return bool(host)
    dotted = "." in host.strip(".") or ":" in host
    return parts.scheme in ("http", "https") and dotted and not re.search(r"[\s<>\\]", host)


def checked_keyboard(params: Json) -> list[list[Json]]:
    """Validate a message's inline keyboard, and return its non-empty rows."""
    rows: list[list[Json]] = (params.get("reply_markup") or {}).get("inline_keyboard") or []
    for button in (button for row in rows for button in row):
        if not button.get("text"):
            raise bad_request("can't parse inline keyboard button: Text must be non-empty")
        if button.get("style", "primary") not in ("danger", "success", "primary"):
            raise bad_request("can't parse inline keyboard button: Invalid button style specified")
        if len(button.keys() & {"url", "copy_text", "callback_data"}) > 1:
            raise bad_request("can't parse inline keyboard button: It has more than one type")
        if "copy_text" in button:
            if not 1 <= units(button["copy_text"]["text"]) <= COPY_TEXT_UNITS:
                raise bad_request("BUTTON_COPY_TEXT_INVALID")
        elif "url" not in button and not 1 <= len(button.get("callback_data", "").encode()) <= 64:
            raise bad_request("BUTTON_DATA_INVALID")
    if sum(map(len, rows)) > 100:
        raise bad_request("reply markup is too long")
    return [row for row in rows if row]


def check_photo(data: bytes) -> None:
    if len(data) > PHOTO_BYTES:
        raise bad_request(f"file of size {len(data)} bytes is too big for a photo")
    if not (size := picture_size(data)):
        raise bad_request("IMAGE_PROCESS_FAILED")
    if sum(size) > 10_000 or max(size) > 20 * min(size):
        raise bad_request("PHOTO_INVALID_DIMENSIONS")


def picture_size(data: bytes) -> tuple[int, ...] | None:
    """Return the width and height of a PNG, GIF or JPEG image, or None for other data."""
    try:
        if data.startswith(b"\x89PNG\r\n\x1a\n"):
            return struct.unpack_from(">II", data, 16)
        if data.startswith(b"GIF8"):
            return struct.unpack_from("<HH", data, 6)
        at = 2
        while data.startswith(b"\xff\xd8"):
            marker, length = struct.unpack_from(">HH", data, at)
            if marker in (0xFFC0, 0xFFC1, 0xFFC2):
                return struct.unpack_from(">HH", data, at + 5)[::-1]
            at += 2 + length
    except struct.error:
        pass
    return None


def check_commands(commands: list[Json]) -> None:
    if len(commands) > 100:
        raise bad_request("BOT_COMMANDS_TOO_MUCH")
    for command in commands:
        if not re.fullmatch("[a-z0-9_]{1,32}", command["command"]):
            raise bad_request("BOT_COMMAND_INVALID")
        if not 1 <= len(command["description"]) <= 256:
            raise bad_request("BOT_COMMAND_DESCRIPTION_INVALID")
