"""Plans what goes out as single events, in JSON that the outbox can store."""

import json
from collections.abc import Sequence
from pathlib import Path

from ...runtime.types.channel import Unsendable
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
from ..markdown.rendering import render
from ..markdown.spans import is_blank
from . import html
from .addresses import EVENT_ID
from .client import Json

CHOICES = "lastword.choices"  # in a message's content: each choice's data
PASSING = "lastword.passing"  # a status or a toast, which leaves the choices before it open
_LABEL_CHARS = 100
RESERVED_EVENTS = 2  # of the server's rate limit, kept for answers

# An event holds 65,536 bytes, and encryption adds a third. The rest is for choices and the mark.
_BODY_BYTES = 32_000
_ROOMS = (16_000, 6_000, 2_200)  # characters. The last fits whatever they are
_LONG_CHARS = 48_000  # more than this goes as a file
_EMOJI_CHARS = 32


def split(outbound: Outbound) -> list[Json]:
    """A part that can wait says how much of the server's rate it `needs` to be left."""
    match outbound:
        case Send():
            return _send(outbound)
        case Edit(message_id, None, buttons):
            verdict = " · ".join(map(_choice_label, buttons))
            return [{"do": "close", "id": _id(message_id), "verdict": verdict, "needs": 1}]
        case Edit(message_id, text):
            return [{"do": "edit", "id": _id(message_id), "content": _one(text or "")}]
        case React(message_id, emoji):
            if not 0 < len(emoji := scrub(emoji).strip()) <= _EMOJI_CHARS:
                raise Unsendable("A reaction is one emoji.")
            return [{"do": "react", "id": _id(message_id), "emoji": emoji}]
        case Delete(message_id):
            return [{"do": "delete", "id": _id(message_id), "needs": 1}]
        case Typing():
            return [{"do": "typing"}]
        case Toast(press_id, text):
            if is_blank(text):
                return [{"do": "nothing"}]
            content = {"msgtype": "m.notice", "body": scrub(text), PASSING: True}
            return [{"do": "text", "content": content, "reply_to": press_id}]
        case Status(step, elapsed, _, message_id):
            content = _one(f"{step} · {elapsed} · `!stop` ends it")
            content |= {"msgtype": "m.notice", PASSING: True}
            how = {"do": "edit", "id": message_id} if message_id else {"do": "text"}
            return [{**how, "content": content, "needs": RESERVED_EVENTS + 1}]


def _send(send: Send) -> list[Json]:
    source, files = scrub(send.text), [_file(Path(each)) for each in send.files]
    if len(source) > _LONG_CHARS and not send.buttons:  # what is to be allowed stays in the chat
        files.insert(0, {"do": "file", "name": "answer.md", "text": source})
        rest = f"That was the opening. The file has all {len(source):,} characters."
        contents = [html.with_lines(_contents(source[: _ROOMS[-1]].strip() or "…")[0], rest)]
    else:
        contents = _contents(source)
    if send.buttons:
        contents[-1:] = [_with_choices((contents or _contents("…"))[-1], send.buttons)]
    quiet = {"msgtype": "m.notice"} if send.silent else {}
    parts = [*({"do": "text", "content": each | quiet} for each in contents), *files]
    if not parts:
        raise Unsendable("There is nothing to send: give some text or a file.")
    if send.reply_to:
        parts[0]["reply_to"] = _id(send.reply_to, "reply_to")
    return parts


def _contents(source: str) -> list[Json]:
    """As few messages as will fit, since the server allows few."""
    whole = render(source, tabs=True)
    for room in _ROOMS:
        contents = [{"msgtype": "m.text", **html.bodies(piece)} for piece in whole.split(room)]
        if all(len(json.dumps(each)) <= _BODY_BYTES for each in contents):
            break
    return contents


def _one(source: str) -> Json:
    contents = _contents(scrub(source))
    if len(contents) != 1:
        raise Unsendable("An edit needs text that fits one message. Send a new message instead.")
    return contents[0]


def _file(path: Path) -> Json:
    return {"do": "file", "name": scrub(path.name), "path": str(path)}


def _id(text: str, argument: str = "message_id") -> str:
    if not EVENT_ID.fullmatch(text.strip()):
        raise Unsendable(f"{argument} must be the id of a message in this chat. It starts with $.")
    return text.strip()


def _with_choices(content: Json, buttons: Sequence[Button]) -> Json:
    if not buttons:
        return content
    lines = number_choices(map(_choice_label, buttons))
    text = "\n".join([*lines, "", "Send a number, or react with it."])
    return html.with_lines(content, text) | {CHOICES: [each.data for each in buttons]}


def _choice_label(button: Button) -> str:
    """On one line, so that it cannot pass for another choice."""
    return " ".join(scrub(button.label).split())[:_LABEL_CHARS]
