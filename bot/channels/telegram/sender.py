"""Makes the call for one part, and falls back where a refusal leaves another way."""

import io
import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

from telegram import (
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
from .errors import InternalError, ResponseLost, says
from .formatting import TOPIC_MARK

log = logging.getLogger(__name__)

# A preview would have Telegram fetch any address that the model writes.
_NO_PREVIEW = LinkPreviewOptions(is_disabled=True)
_NEW_MESSAGE = ("text", "photo", "document")
_ALREADY_SO = ("message is not modified", "message to delete not found")


@dataclass(frozen=True, slots=True)
class _Call:
    """One way to deliver a part."""

    part: Part
    do: str
    chat: int
    topic: int | None
    reply_to: int | None
    marks: tuple[str, ...]
    formatted: bool

    @property
    def text(self) -> str:
        text = self.part.get("text", "")
        return "\n\n".join(
            filter(None, (text if self.formatted else self.part.get("plain", text), *self.marks))
        )

    @property
    def entities(self) -> list[MessageEntity] | None:
        return [MessageEntity(**each) for each in self.part["entities"]] if self.formatted else None

    @property
    def as_text(self) -> dict[str, Any]:
        return {"text": self.text, "entities": self.entities, "link_preview_options": _NO_PREVIEW}

    @property
    def as_caption(self) -> dict[str, Any]:
        return {"caption": self.text or None, "caption_entities": self.entities}

    @property
    def keyboard(self) -> InlineKeyboardMarkup | None:
        rows = [
            [InlineKeyboardButton(label, callback_data=data) for label, data in row]
            for row in self.part.get("buttons", ())
        ]
        return InlineKeyboardMarkup(rows) if rows else None


async def send(
    client: TelegramClient, chats: TelegramChats, address: Address, part: Part, repeat: bool
) -> Result:
    try:
        return await _send(client, chats, address, part, repeat)
    except Exception as error:
        # No doubt: once a request may have been taken, only a `TelegramError` can follow.
        log.exception("A part for %s could not be sent.", address)
        return errors.sort(InternalError(error))


async def _send(
    client: TelegramClient, chats: TelegramChats, address: Address, part: Part, repeat: bool
) -> Result:
    call = _Call(
        part,
        do=part["do"],
        chat=chats.current_id(address),
        topic=int(address.topic) if address.topic else None,
        reply_to=part.get("reply_to"),
        marks=(REPEAT_MARK,) if repeat and part["do"] in _NEW_MESSAGE else (),
        formatted="entities" in part,
    )
    if call.do == "typing" and not call.topic:
        call = replace(call, topic=chats.general_topic(call.chat))
    while True:  # each fallback gives something up for good, so this ends
        try:
            return await _perform(client, call)
        except ChatMigrated as error:
            chats.moved(int(address.chat), error.new_chat_id)
            # Message ids do not carry over: they would name other messages in the supergroup.
            if "id" in part or call.chat == error.new_chat_id:
                return errors.sort(error)
            call = replace(call, chat=error.new_chat_id, reply_to=None)
        except BadRequest as error:
            if says(error, *_ALREADY_SO):
                return Sent()
            if not (fallback := _fallback(call, error)):
                return errors.sort(error)
            log.info("Telegram refused a part for %s (%s). Trying another way.", address, error)
            call = fallback
        except TelegramError as error:
            return errors.sort(error)
        except OSError as error:
            return Refused(f"{part['name']} cannot be read: {error.strerror}")


def _open(part: Part) -> IO[bytes]:
    """A file is streamed, since it may be larger than the memory."""
    if "path" in part:
        return Path(part["path"]).open("rb")
    return io.BytesIO(part["content"].encode())


def _fallback(call: _Call, error: BadRequest) -> _Call | None:
    if says(error, *errors.CHAT_GONE, "message to edit not found", "message can't be edited"):
        return None
    if says(error, *errors.TOPIC_GONE):
        if call.topic and call.do in _NEW_MESSAGE:
            return replace(call, topic=None, reply_to=None, marks=(TOPIC_MARK, *call.marks))
        return None
    if call.reply_to and says(error, *errors.REPLY_GONE):
        return replace(call, reply_to=None)
    if call.do == "edit" and says(error, "no text in the message"):
        return replace(call, do="caption")
    if call.do == "photo" and not (call.formatted and says(error, "entit")):
        return replace(call, do="document")
    # Refusals of formatting have many descriptions, so any other one is worth a plain try.
    return replace(call, formatted=False) if call.formatted else None


async def _perform(client: TelegramClient, call: _Call) -> Sent:
    part, chat = call.part, call.chat
    match call.do:
        case "edit":
            await _edit(client, call, "editMessageText", **call.as_text)
        case "caption":
            await _edit(client, call, "editMessageCaption", **call.as_caption)
        case "buttons":
            await _edit(client, call, "editMessageReplyMarkup")
        case "react":
            await client.set_message_reaction(chat, part["id"], part["emoji"])
        case "delete":
            await client.delete_message(chat, part["id"])
        case "typing":
            await client.send_chat_action(chat, ChatAction.TYPING, message_thread_id=call.topic)
        case "toast":
            await client.answer_callback_query(part["press"], call.text or None)
        case _:
            return Sent(str(await _post(client, call)))
    return Sent()


async def _edit(client: TelegramClient, call: _Call, method: str, **content: Any) -> None:
    await client.call(
        method, chat_id=call.chat, message_id=call.part["id"], reply_markup=call.keyboard, **content
    )


async def _post(client: TelegramClient, call: _Call) -> int:
    common: dict[str, Any] = {
        "chat_id": call.chat,
        "message_thread_id": call.topic,
        "disable_notification": call.part.get("silent"),
        "reply_markup": call.keyboard,
    }
    if call.reply_to:
        common["reply_parameters"] = ReplyParameters(
            call.reply_to, allow_sending_without_reply=True
        )
    if call.do == "text":
        answer = await client.call("sendMessage", **common, **call.as_text)
    else:
        method = "sendPhoto" if call.do == "photo" else "sendDocument"
        with _open(call.part) as stream:
            file = {call.do: InputFile(stream, call.part["name"], read_file_handle=False)}
            answer = await client.call(
                method, client.transfer_s, **common, **file, **call.as_caption
            )
    match answer:
        case {"message_id": int(number)}:
            return number
    raise ResponseLost("Telegram's answer names no message")
