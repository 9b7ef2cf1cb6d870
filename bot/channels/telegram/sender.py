"""Sends one part to Telegram, and falls back to a simpler form if Telegram refuses it."""

import io
import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

from telegram import (
    CopyTextButton,
    InlineKeyboardButton,
    InlineKeyboardMarkup,
    InputFile,
    LinkPreviewOptions,
    MessageEntity,
    ReplyParameters,
)
from telegram.constants import ChatAction
from telegram.error import BadRequest, ChatMigrated, TelegramError

from ...runtime.types.channel import REPEAT_MARK, Part, Refused, Result, Sent
from ...runtime.types.messages import Address
from . import errors
from .addresses import TelegramChats
from .client import TelegramClient
from .errors import InternalError, ResponseLost, mentions
from .formatting import TOPIC_MARK

log = logging.getLogger(__name__)

# A preview would have Telegram fetch any address that the model writes.
_NO_PREVIEW = LinkPreviewOptions(is_disabled=True)
NEW_MESSAGE = ("text", "photo", "document")
_ALREADY_DONE = ("message is not modified", "message to delete not found")


@dataclass(frozen=True, slots=True)
class _Attempt:
    """One way of sending a part. A fallback is a copy with something changed or left out."""

    part: Part
    do: str
    chat: int
    topic: int | None
    reply_to: int | None
    footers: tuple[str, ...]
    formatted: bool

    @property
    def text(self) -> str:
        text = self.part.get("text", "")
        return "\n\n".join(
            filter(None, (text if self.formatted else self.part.get("plain", text), *self.footers))
        )

    @property
    def entities(self) -> list[MessageEntity] | None:
        return (
            [MessageEntity(**entity) for entity in self.part["entities"]]
            if self.formatted
            else None
        )

    @property
    def as_text(self) -> dict[str, Any]:
        return {"text": self.text, "entities": self.entities, "link_preview_options": _NO_PREVIEW}

    @property
    def as_caption(self) -> dict[str, Any]:
        return {"caption": self.text or None, "caption_entities": self.entities}

    @property
    def keyboard(self) -> InlineKeyboardMarkup | None:
        rows = [[_button(*key) for key in row] for row in self.part.get("buttons", ())]
        if text := self.part.get("copy"):
            rows.append([InlineKeyboardButton("Copy", copy_text=CopyTextButton(text))])
        return InlineKeyboardMarkup(rows) if rows else None


def _button(label: str, data: str, style: str | None = None) -> InlineKeyboardButton:
    return InlineKeyboardButton(label, callback_data=data, style=style)


async def send(
    client: TelegramClient, chats: TelegramChats, address: Address, part: Part, repeat: bool
) -> Result:
    """Send a part, and return the outcome instead of raising."""
    try:
        return await _send_with_fallbacks(client, chats, address, part, repeat)
    except Exception as error:
        # Nothing was sent: once a request may have arrived, only a `TelegramError` is raised.
        log.exception("A part for %s could not be sent.", address)
        return errors.classify(InternalError(error))


async def _send_with_fallbacks(
    client: TelegramClient, chats: TelegramChats, address: Address, part: Part, repeat: bool
) -> Result:
    attempt = _Attempt(
        part,
        do=part["do"],
        chat=chats.current_id(address),
        topic=int(address.topic) if address.topic else None,
        reply_to=part.get("reply_to"),
        footers=(REPEAT_MARK,) if repeat and part["do"] in NEW_MESSAGE else (),
        formatted="entities" in part,
    )
    if attempt.do == "typing" and not attempt.topic:
        attempt = replace(attempt, topic=chats.general_topic(attempt.chat))
    while True:  # each fallback removes something for good, so the loop ends
        try:
            return await _perform(client, attempt)
        except ChatMigrated as error:
            chats.record_migration(int(address.chat), error.new_chat_id)
            # Message ids do not carry over: they would name other messages in the supergroup.
            if "id" in part or attempt.chat == error.new_chat_id:
                return errors.classify(error)
            attempt = replace(attempt, chat=error.new_chat_id, reply_to=None)
        except BadRequest as error:
            if mentions(error, *_ALREADY_DONE):
                return Sent()
            if not (fallback := _fallback(attempt, error)):
                return errors.classify(error)
            log.info("Telegram refused a part for %s (%s). Trying another way.", address, error)
            attempt = fallback
        except TelegramError as error:
            return errors.classify(error)
        except OSError as error:
            return Refused(f"{part['name']} cannot be read: {error.strerror}")


def _open(part: Part) -> IO[bytes]:
    """Open the part's file as a stream, since it may be too large to hold in memory."""
    if "path" in part:
        return Path(part["path"]).open("rb")
    return io.BytesIO(part["content"].encode())


def _fallback(attempt: _Attempt, error: BadRequest) -> _Attempt | None:
    """Return the next thing to try after Telegram's refusal, or None if nothing would help."""
    if mentions(error, *errors.CHAT_GONE, "message to edit not found", "message can't be edited"):
        return None
    if mentions(error, *errors.TOPIC_GONE):
        if attempt.topic and attempt.do in NEW_MESSAGE:
            return replace(
                attempt, topic=None, reply_to=None, footers=(TOPIC_MARK, *attempt.footers)
            )
        return None
    if attempt.reply_to and mentions(error, *errors.REPLY_GONE):
        return replace(attempt, reply_to=None)
    if attempt.do == "edit" and mentions(error, "no text in the message"):
        return replace(attempt, do="caption")
    if attempt.do == "photo" and not (attempt.formatted and mentions(error, "entit")):
        return replace(attempt, do="document")
    # Telegram describes bad formatting in many ways, so try plain text after any other refusal.
    return replace(attempt, formatted=False) if attempt.formatted else None


async def _perform(client: TelegramClient, attempt: _Attempt) -> Sent:
    part, chat = attempt.part, attempt.chat
    match attempt.do:
        case "edit":
            await _edit(client, attempt, "editMessageText", **attempt.as_text)
        case "caption":
            await _edit(client, attempt, "editMessageCaption", **attempt.as_caption)
        case "buttons":
            await _edit(client, attempt, "editMessageReplyMarkup")
        case "react":
            await client.set_message_reaction(chat, part["id"], part["emoji"])
        case "delete":
            await client.delete_message(chat, part["id"])
        case "typing":
            await client.send_chat_action(chat, ChatAction.TYPING, message_thread_id=attempt.topic)
        case "toast":
            await client.answer_callback_query(part["press"], attempt.text or None)
        case _:
            return Sent(str(await _send_new_message(client, attempt)))
    return Sent()


async def _edit(client: TelegramClient, attempt: _Attempt, method: str, **content: Any) -> None:
    await client.call(
        method,
        chat_id=attempt.chat,
        message_id=attempt.part["id"],
        reply_markup=attempt.keyboard,
        **content,
    )


async def _send_new_message(client: TelegramClient, attempt: _Attempt) -> int:
    """Send a text, photo or document, and return the new message's id."""
    common: dict[str, Any] = {
        "chat_id": attempt.chat,
        "message_thread_id": attempt.topic,
        "disable_notification": attempt.part.get("silent"),
        "reply_markup": attempt.keyboard,
    }
    if attempt.reply_to:
        common["reply_parameters"] = ReplyParameters(
            attempt.reply_to, allow_sending_without_reply=True
        )
    if attempt.do == "text":
        response = await client.call("sendMessage", **common, **attempt.as_text)
    else:
        method = "sendPhoto" if attempt.do == "photo" else "sendDocument"
        with _open(attempt.part) as stream:
            file = {attempt.do: InputFile(stream, attempt.part["name"], read_file_handle=False)}
            response = await client.call(
                method, client.transfer_s, **common, **file, **attempt.as_caption
            )
    match response:
        case {"message_id": int(number)}:
            return number
    raise ResponseLost("Telegram's answer names no message")
