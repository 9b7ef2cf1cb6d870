"""Converts an outgoing message into parts: one Bot API call each, as JSON for the outbox."""

import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from telegram.constants import FileSizeLimit, InlineKeyboardButtonLimit, MessageLimit, ReactionEmoji

from ...runtime.types.channel import REPEAT_MARK, Part, Unsendable
from ...runtime.types.messages import (
    Button,
    Delete,
    Edit,
    OutboundMessage,
    React,
    Send,
    Toast,
    Typing,
)
from ...runtime.utils.secrets import scrub
from ..descriptor import GeneratedFile
from ..markdown.spans import Formatted, expand_tabs, is_blank, utf16_length

TOPIC_MARK = "↪ This was meant for a topic that is closed or deleted."

_FOOTERS_LENGTH = utf16_length(f"\n\n{TOPIC_MARK}\n\n{REPEAT_MARK}")
TEXT_ROOM = MessageLimit.MAX_TEXT_LENGTH - _FOOTERS_LENGTH
CAPTION_ROOM = MessageLimit.CAPTION_LENGTH - _FOOTERS_LENGTH

LONG_CHARS = 16_000  # longer text is sent as a file
_MAX_MESSAGES = 12  # so is text whose tables or formatting need more messages than this
_MAX_CODE_FILES = 5
_OPENING_CHARS = 3_000
_TOAST_CHARS = 200
_ROW_CHARS = 24  # buttons whose labels total more than this get a row each
_PHOTOS = (".jpg", ".jpeg", ".png", ".webp")
_WITH_TABS = "The same with its tabs, which Telegram cannot show."
_VARIATION = "\ufe0f"
_REACTIONS: dict[str, str] = {
    emoji.value.replace(_VARIATION, ""): emoji.value for emoji in ReactionEmoji
}
# In these languages, spaces indent as well as tabs do. In any other, the tabs may matter.
_INDENTS_FREELY = re.compile(
    r"c|c\+\+|cpp|cs|csharp|css|dart|gdscript|go|golang|html|java|javascript|js|json|jsx|kotlin|lua"
    r"|php|py|python|rb|rs|ruby|rust|scala|scss|sql|swift|ts|tsx|typescript|xml|zig"
)
_BETWEEN_WORDS = re.compile(r"\S *\t")
_CODE_FILE_NAMES = {
    **dict.fromkeys(("make", "makefile", "mk"), "Makefile"),
    **dict.fromkeys(("diff", "patch"), "changes.diff"),
    **dict.fromkeys(("sh", "bash", "shell"), "script.sh"),
    "tsv": "data.tsv",
}


def split(
    outbound: OutboundMessage | Delete | Typing | Toast,
    upload_bytes: int = FileSizeLimit.FILESIZE_UPLOAD,
) -> Sequence[Part]:
    """Return the parts that deliver `outbound`. Raises `Unsendable` if Telegram would refuse it."""
    match outbound:
        case Send():
            return _message_parts(outbound, upload_bytes)
        case Edit(message_id, None, buttons):
            return [
                {
                    "do": "buttons",
                    "id": _parse_message_id(message_id),
                    "buttons": _keyboard(buttons),
                }
            ]
        case Edit(message_id, text, buttons):
            body = _edit_body(scrub(text or ""))
            return [
                {
                    "do": "edit",
                    "id": _parse_message_id(message_id),
                    "buttons": _keyboard(buttons),
                    **body,
                }
            ]
        case React(message_id, emoji):
            return [{"do": "react", "id": _parse_message_id(message_id), "emoji": _reaction(emoji)}]
        case Delete(message_id):
            return [{"do": "delete", "id": _parse_message_id(message_id)}]
        case Typing():
            return [{"do": "typing"}]
        case Toast(press_id, text):
            return [{"do": "toast", "press": press_id, "text": scrub(text)[:_TOAST_CHARS]}]


def as_shown(source: str, sent: Sequence[Part]) -> tuple[str, list[GeneratedFile]]:
    """Return the Markdown that the chat showed for these parts, and the files generated from it."""
    documents = (part for part in sent if "content" in part)
    generated = [GeneratedFile(part["name"], part["text"], part["content"]) for part in documents]
    is_cut = any(file.caption != _WITH_TABS for file in generated)
    return _opening(source) if is_cut else source, generated


def _render(source: str) -> Formatted:
    from ..markdown.rendering import render  # slow to import, and not needed at start-up

    return render(source)


def _message_parts(send: Send, upload_bytes: int) -> list[dict[str, Any]]:
    source = scrub(send.text)
    files = [_file_part(Path(path), upload_bytes) for path in send.files]
    parts = (
        files if is_blank(source) else _text_parts(source, files, has_buttons=bool(send.buttons))
    )
    if not parts:
        raise Unsendable("There is nothing to send: give some text or a file.")
    if send.reply_to:
        parts[0]["reply_to"] = _parse_message_id(send.reply_to, "reply_to")
    if send.buttons:
        parts[-1]["buttons"] = _keyboard(send.buttons)
    # A longer text gets no button, since half of a command must never be copied.
    if 0 < utf16_length(send.copy_text) <= InlineKeyboardButtonLimit.MAX_COPY_TEXT:
        parts[-1]["copy"] = send.copy_text
    return [part | {"silent": True} for part in parts] if send.silent else parts


def _text_parts(
    source: str, files: list[dict[str, Any]], *, has_buttons: bool
) -> list[dict[str, Any]]:
    """Return the parts for text and its files. Very long text becomes an excerpt and a file.

    A message with buttons gets a higher limit, so that people can read in the chat what they are
    asked to approve.
    """
    if len(source) <= (_MAX_MESSAGES * TEXT_ROOM if has_buttons else LONG_CHARS):
        pieces = list(islice(_render(source).split(TEXT_ROOM), _MAX_MESSAGES + 1))
        code = [] if has_buttons else _code_file_parts(source)
        if len(pieces) == 1 and files and not code and pieces[0].fits(CAPTION_ROOM):
            return [files[0] | _body(pieces[0], source, CAPTION_ROOM), *files[1:]]
        if len(pieces) == 1:
            return [{"do": "text", **_body(pieces[0], source)}, *code, *files]
        if len(pieces) <= _MAX_MESSAGES:
            return [*({"do": "text", **_body(piece)} for piece in pieces), *code, *files]
    document = {
        "do": "document",
        "name": "answer.md",
        "content": source,
        "text": f"That was the opening. This file has all {len(source):,} characters.",
    }
    opening = islice(_render(_opening(source)).split(TEXT_ROOM), 1)
    return [*({"do": "text", **_body(piece)} for piece in opening), document, *files]


def _code_file_parts(source: str) -> list[dict[str, Any]]:
    """Return a file for each code block that would break if its tabs became spaces.

    Telegram turns each tab in a message into a single space.
    """
    if "\t" not in source:
        return []
    from ..markdown.parser import blocks  # slow to import, as in `_render`

    found: dict[tuple[str, str], None] = {}  # each file's name and content, without duplicates
    for token in blocks(source):
        if token.type in ("fence", "code_block") and "\t" in token.content.rstrip():
            language = token.info.strip().lower().partition(" ")[0]
            if not _INDENTS_FREELY.fullmatch(language) or _BETWEEN_WORDS.search(token.content):
                found[_CODE_FILE_NAMES.get(language, "code.txt"), token.content] = None
    return [
        {"do": "document", "name": name, "content": content, "text": _WITH_TABS}
        for name, content in (found if len(found) <= _MAX_CODE_FILES else [("answer.md", source)])
    ]


def _opening(source: str) -> str:
    """Return the start of a long text, to show as an excerpt."""
    start = source.lstrip()[: _OPENING_CHARS * 2]
    return next(Formatted(start).split(_OPENING_CHARS), Formatted("")).text


def _edit_body(source: str) -> dict[str, Any]:
    if is_blank(source):
        raise Unsendable("An edit needs the new text.")
    if len(source) <= LONG_CHARS:
        pieces = list(islice(_render(source).split(TEXT_ROOM), 2))
        if len(pieces) == 1:
            return _body(pieces[0], source)
    raise Unsendable(
        "An edit must fit one message: about 4,000 characters, links included. "
        "Shorten it, or send a new message."
    )


def _body(piece: Formatted, source: str | None = None, limit: int = TEXT_ROOM) -> dict[str, Any]:
    """Return a part's text and entities, with `plain` text for use if Telegram refuses those.

    The plain text is the Markdown source if that fits.
    """
    if not piece.spans:
        return {"text": piece.text}
    source = expand_tabs(source or "")
    plain = source if source and utf16_length(source) <= limit else piece.plain()
    return {"text": piece.text, "entities": piece.entities(), "plain": plain}


def _file_part(path: Path, upload_bytes: int) -> dict[str, Any]:
    """Return the part that uploads a file, as a photo if possible. Raises `Unsendable`."""
    name = re.sub(r'[\x00-\x1f\x7f"\\]', "_", scrub(path.name))  # it goes into a header
    try:
        size = path.stat().st_size
    except OSError as error:
        raise Unsendable(f"{name} cannot be read: {error.strerror}.") from None
    if size == 0:
        raise Unsendable(f"{name} is empty, and Telegram takes no empty files. Say so in words.")
    if size > upload_bytes:
        limit = f"{upload_bytes // 1_000_000:,} MB"
        raise Unsendable(f"{name} is over Telegram's limit of {limit}. Compress or split it.")
    photo = path.suffix.lower() in _PHOTOS and size <= FileSizeLimit.PHOTOSIZE_UPLOAD
    return {"do": "photo" if photo else "document", "name": name, "path": str(path)}


def _keyboard(buttons: Sequence[Button]) -> list[list[list[str]]]:
    """Lay the buttons out in one row if they are few and short, or else in one row each.

    Each button becomes its label, its data and, if it has one, its style.
    """
    keys = [
        [scrub(button.label).strip() or "…", button.data, *filter(None, [button.style])]
        for button in buttons
    ]
    if keys and sum(len(label) for label, *_ in keys) <= _ROW_CHARS and len(keys) <= 4:
        return [keys]
    return [[key] for key in keys]


def _parse_message_id(text: str, argument: str = "message_id") -> int:
    if not re.fullmatch(r"[0-9]{1,10}", text.strip()) or not 0 < int(text) < 2**31:
        raise Unsendable(f"{argument} must be the number of a message in this chat, such as 42.")
    return int(text)


def _reaction(emoji: str) -> str:
    """Return Telegram's spelling of a reaction emoji. Raises `Unsendable` if it has none."""
    if known := _REACTIONS.get(emoji.strip().replace(_VARIATION, "")):
        return known
    raise Unsendable(f"Telegram has no such reaction. Use one of: {' '.join(_REACTIONS.values())}")
