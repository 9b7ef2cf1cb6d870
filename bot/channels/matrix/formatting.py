"""Converts an outgoing message into parts: one Matrix event each, as JSON for the outbox."""

import json
from collections.abc import Sequence
from pathlib import Path

from ...runtime.types.channel import Part, Unsendable
from ...runtime.types.chat_syntax import number_choices
from ...runtime.types.messages import (
    Button,
    Delete,
    Edit,
    Outbound,
    React,
    Send,
    Status,
    Toast,
    Typing,
)
from ...runtime.utils.secrets import scrub
from ..descriptor import GeneratedFile
from ..markdown.rendering import render
from ..markdown.spans import is_blank
from . import html
from .addresses import EVENT_ID
from .client import Json

CHOICES = "lastword.choices"  # the content field that holds each choice's data
TRANSIENT = "lastword.passing"  # marks a status or a toast, which leaves earlier choices open
_LABEL_CHARS = 100
RESERVED_EVENTS = 2  # this much of the server's rate limit is kept for answers

# An event holds 65,536 bytes, and encryption adds a third. The rest is for choices and the mark.
_BODY_BYTES = 32_000
_PIECE_CHARS = (16_000, 6_000, 2_200)  # sizes to try in turn. The last always fits in an event
_LONG_CHARS = 48_000  # longer text is sent as a file
_EMOJI_CHARS = 32


def split(outbound: Outbound) -> list[Json]:
    """Return the parts that deliver `outbound`. Raises `Unsendable` if that is impossible.

    A part that is not urgent has `needs`: the number of events that must remain in the server's
    rate limit for it to be sent.
    """
    match outbound:
        case Send():
            return _message_parts(outbound)
        case Edit(message_id, None, buttons):
            verdict = " · ".join(map(_choice_label, buttons))
            return [
                {"do": "close", "id": _parse_event_id(message_id), "verdict": verdict, "needs": 1}
            ]
        case Edit(message_id, text):
            return [
                {
                    "do": "edit",
                    "id": _parse_event_id(message_id),
                    "content": _single_content(text or ""),
                }
            ]
        case React(message_id, emoji):
            if not 0 < len(emoji := scrub(emoji).strip()) <= _EMOJI_CHARS:
                raise Unsendable("A reaction is one emoji.")
            return [{"do": "react", "id": _parse_event_id(message_id), "emoji": emoji}]
        case Delete(message_id):
            return [{"do": "delete", "id": _parse_event_id(message_id), "needs": 1}]
        case Typing():
            return [{"do": "typing"}]
        case Toast(press_id, text):
            if is_blank(text):
                return [{"do": "nothing"}]
            content = {"msgtype": "m.notice", "body": scrub(text), TRANSIENT: True}
            return [{"do": "text", "content": content, "reply_to": press_id}]
        case Status(step, elapsed, _, message_id):
            content = _single_content(f"{step} · {elapsed} · `!stop` ends it")
            content |= {"msgtype": "m.notice", TRANSIENT: True}
            action = {"do": "edit", "id": message_id} if message_id else {"do": "text"}
            return [{**action, "content": content, "needs": RESERVED_EVENTS + 1}]


def as_shown(source: str, sent: Sequence[Part]) -> tuple[str, list[GeneratedFile]]:
    """Return the Markdown that the room showed for these parts, and the file generated from it."""
    files = [GeneratedFile(part["name"], "", part["text"]) for part in sent if "text" in part]
    return f"{_opening(source)}\n\n{_file_note(source)}" if files else source, files


def _opening(source: str) -> str:
    return source[: _PIECE_CHARS[-1]].strip() or "…"


def _file_note(source: str) -> str:
    return f"That was the opening. The file has all {len(source):,} characters."


def _message_parts(send: Send) -> list[Json]:
    source, files = scrub(send.text), [_file_part(Path(path)) for path in send.files]
    if len(source) > _LONG_CHARS and not send.buttons:  # a request for approval stays in the chat
        files.insert(0, {"do": "file", "name": "answer.md", "text": source})
        contents = [html.append_text(_contents(_opening(source))[0], _file_note(source))]
    else:
        contents = _contents(source)
    if send.buttons:
        contents[-1:] = [_with_choices((contents or _contents("…"))[-1], send.buttons)]
    quiet = {"msgtype": "m.notice"} if send.silent else {}
    parts = [*({"do": "text", "content": content | quiet} for content in contents), *files]
    if not parts:
        raise Unsendable("There is nothing to send: give some text or a file.")
    if send.reply_to:
        parts[0]["reply_to"] = _parse_event_id(send.reply_to, "reply_to")
    return parts


def _contents(source: str) -> list[Json]:
    """Render Markdown into as few message contents as possible, since the rate limit is low."""
    formatted = render(source, tabs=True)
    for limit in _PIECE_CHARS:
        contents = [{"msgtype": "m.text", **html.bodies(piece)} for piece in formatted.split(limit)]
        if all(len(json.dumps(content)) <= _BODY_BYTES for content in contents):
            break
    return contents


def _single_content(source: str) -> Json:
    """Render Markdown into one message content. Raises `Unsendable` if it does not fit."""
    contents = _contents(scrub(source))
    if len(contents) != 1:
        raise Unsendable("An edit needs text that fits one message. Send a new message instead.")
    return contents[0]


def _file_part(path: Path) -> Json:
    return {"do": "file", "name": scrub(path.name), "path": str(path)}


def _parse_event_id(text: str, argument: str = "message_id") -> str:
    if not EVENT_ID.fullmatch(text.strip()):
        raise Unsendable(f"{argument} must be the id of a message in this chat. It starts with $.")
    return text.strip()


def _with_choices(content: Json, buttons: Sequence[Button]) -> Json:
    """Add buttons to a message as numbered choices, because Matrix has no buttons.

    The buttons' data travels in a field of the content that clients do not show.
    """
    if not buttons:
        return content
    lines = number_choices(map(_choice_label, buttons))
    text = "\n".join([*lines, "", "Send a number, or react with it."])
    return html.append_text(content, text) | {CHOICES: [button.data for button in buttons]}


def _choice_label(button: Button) -> str:
    """Return a button's label on one line, so that it cannot pose as another choice."""
    return " ".join(scrub(button.label).split())[:_LABEL_CHARS]
