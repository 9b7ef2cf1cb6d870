"""Implements the fake Telegram's Bot API methods, such as `sendMessage` and `getFile`."""

import mimetypes
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from ...runtime.utils.clock import Clock
from . import validation
from .state import File, Message, Room
from .validation import ApiError, Json, bad_request

SENDS = ("sendMessage", "sendPhoto", "sendDocument", "sendMediaGroup")


@dataclass(eq=False)
class Press:
    """A button press. `toast` is the text with which the bot acknowledged it."""

    id: str
    toast: str | None = None  # None until the bot answers it


class ApiMethods:
    """The fake's chats and files, and the handlers that act on them, by name in `table`."""

    def __init__(self, clock: Clock, me: Callable[[], Json]) -> None:
        self.rooms: dict[int, Room] = {}
        self.files: dict[str, File] = {}
        self.presses: dict[str, Press] = {}
        self.commands: dict[str, str] = {}
        self.local_folder: Path | None = None  # if set, imitate a server run with `--local`
        self._clock = clock
        self._me = me
        self.table: dict[str, Callable[[Json], Any]] = {
            "sendMessage": self._send_message,
            "sendPhoto": partial(self._send_file, "photo"),
            "sendDocument": partial(self._send_file, "document"),
            "sendMediaGroup": self._send_album,
            "sendChatAction": self._send_action,
            "editMessageText": partial(self._edit, "text"),
            "editMessageCaption": partial(self._edit, "caption"),
            "editMessageReplyMarkup": partial(self._edit, None),
            "deleteMessage": self._delete,
            "setMessageReaction": self._react,
            "answerCallbackQuery": self._answer_press,
            "editForumTopic": self._edit_topic,
            "getChat": self._get_chat,
            "getFile": self._get_file,
            "setMyCommands": self._set_commands,
            "getMyCommands": self._get_commands,
        }

    def attach(self, message: Message, file: File) -> None:
        """Store a file and attach it to a message."""
        file_id = f"file{len(self.files) + 1}"
        self.files[file_id] = message.file = file
        body: Json = {"file_id": file_id, "file_unique_id": file_id, "file_size": len(file.data)}
        if file.kind == "photo":
            width, height = validation.picture_size(file.data) or (800, 600)
            message.extra["photo"] = [body | {"width": width, "height": height}]
        elif file.kind == "voice":
            message.extra["voice"] = body | {"duration": 1, "mime_type": "audio/ogg"}
        else:
            mime = mimetypes.guess_type(file.name)[0] or "application/octet-stream"
            message.extra[file.kind] = body | {"file_name": file.name, "mime_type": mime}

    def _room(self, params: Json) -> Room:
        chat = str(params.get("chat_id", ""))
        if not chat:
            raise bad_request("chat_id is empty")
        if not (room := self.rooms.get(int(chat) if chat.lstrip("-").isdecimal() else 0)):
            raise bad_request("chat not found")
        if room.upgraded_to:
            raise bad_request(
                "group chat was upgraded to a supergroup chat", migrate_to_chat_id=room.upgraded_to
            )
        if room.forbidden:
            raise ApiError(403, f"Forbidden: {room.forbidden}")
        return room

    def _topic(self, room: Room, params: Json) -> int | None:
        topic = int(params.get("message_thread_id", 0))
        if not topic or (room.type != "private" and not room.forum):
            return None
        if topic not in room.topics:  # the General topic, with id 1, is never listed
            raise bad_request("message thread not found")
        if topic in room.closed_topics:
            raise bad_request("TOPIC_CLOSED")
        return topic

    def _new_message(self, room: Room, params: Json) -> Message:
        topic = self._topic(room, params)
        keyboard = validation.checked_keyboard(params)
        reply = params.get("reply_parameters") or params | {
            "message_id": params.get("reply_to_message_id")
        }
        target = room.find(reply.get("message_id") or 0)
        if reply.get("message_id") and not target and not reply.get("allow_sending_without_reply"):
            raise bad_request("message to be replied not found")
        message = room.add(self._me(), self._clock.now())
        message.topic, message.keyboard = topic, keyboard
        message.reply_to = target.id if target else None
        message.silent = bool(params.get("disable_notification"))
        return message

    def _send_message(self, params: Json) -> Json:
        room = self._room(params)
        content = validation.checked_text(params)
        message = self._new_message(room, params)
        message.text, message.entities = content
        return message.to_json()

    def _upload(self, kind: str, value: File | str | None, params: Json) -> File:
        if isinstance(value, str):
            value = params.get(value.removeprefix("attach://")) or self.files.get(value)
        if not isinstance(value, File):
            raise bad_request(f"there is no {kind} in the request")
        if not value.data:
            raise bad_request("file must be non-empty")
        if len(value.data) > validation.UPLOAD_BYTES and not self.local_folder:
            raise ApiError(413, "Request Entity Too Large")
        if kind == "photo":
            validation.check_photo(value.data)
        return File(kind, value.name, value.data)

    def _send_file(self, kind: str, params: Json) -> Json:
        room = self._room(params)
        content = validation.checked_text(params, "caption")
        file = self._upload(kind, params.get(kind), params)
        message = self._new_message(room, params)
        message.text, message.entities = content
        self.attach(message, file)
        return message.to_json()

    def _send_album(self, params: Json) -> list[Json]:
        room, items = self._room(params), params["media"]
        if not 2 <= len(items) <= 10:
            raise bad_request("an album must have 2-10 items")
        kinds = {item["type"] for item in items}
        if len(kinds) > 1 and kinds & {"document", "audio"}:
            raise bad_request("documents and audio can't be mixed with other media types")
        files = [self._upload(item["type"], item["media"], params) for item in items]
        contents = [validation.checked_text(item, "caption") for item in items]
        album = [self._new_message(room, params) for _ in items]
        for message, file, content in zip(album, files, contents, strict=True):
            message.text, message.entities = content
            message.extra["media_group_id"] = str(album[0].id)
            self.attach(message, file)
        return [message.to_json() for message in album]

    def _send_action(self, params: Json) -> bool:
        room = self._room(params)
        if room.type == "private" or int(params.get("message_thread_id", 0)) != 1:
            self._topic(room, params)  # unlike a send, an action may name the General topic
        if not params.get("action"):
            raise bad_request("wrong parameter action in request")
        return True

    def _target(self, params: Json, verb: str) -> Message:
        if not (message := self._room(params).find(params.get("message_id", 0))):
            raise bad_request(f"message to {verb} not found")
        return message

    def _edit(self, key: str | None, params: Json) -> Json:
        message = self._target(params, "edit")
        if not message.from_bot:
            raise bad_request("message can't be edited")
        if key and key != ("caption" if message.file else "text"):
            raise bad_request(f"there is no {key} in the message to edit")
        text, entities = (
            validation.checked_text(params, key) if key else (message.text, message.entities)
        )
        keyboard = validation.checked_keyboard(params)  # an edit without one removes it
        before = (message.text.strip(), message.entities, message.keyboard)
        if (text.strip(), entities, keyboard) == before:
            raise bad_request(
                "message is not modified: specified new message content and reply markup are "
                "exactly the same as a current content and reply markup of the message"
            )
        message.earlier.append(message.text)
        message.text, message.entities, message.keyboard = text, entities, keyboard
        message.extra["edit_date"] = int(self._clock.now())
        return message.to_json()

    def _delete(self, params: Json) -> bool:
        message = self._target(params, "delete")
        too_old = self._clock.now() - message.date > 48 * 3600
        if too_old or not (message.from_bot or message.room.type == "private"):
            raise bad_request("message can't be deleted")
        message.deleted = True
        return True

    def _react(self, params: Json) -> bool:
        message = self._target(params, "react")
        emojis = [reaction.get("emoji") for reaction in params.get("reaction") or []]
        if len(emojis) > 1:
            raise bad_request("REACTIONS_TOO_MANY")
        if not validation.REACTIONS.issuperset(emojis):
            raise bad_request("REACTION_INVALID")
        message.reaction = emojis[0] if emojis else None
        return True

    def _edit_topic(self, params: Json) -> bool:
        room, name = self._room(params), params.get("name", "").strip()
        if not room.forum:
            raise bad_request("the chat is not a forum")
        if room.type != "private":
            raise bad_request("not enough rights to edit the topic")
        if (topic := int(params.get("message_thread_id", 0))) not in room.topics:
            raise bad_request("TOPIC_ID_INVALID")
        if validation.units(name) > validation.TOPIC_NAME_UNITS:
            raise bad_request("the topic's name is too long")
        if name in ("", room.topic_names[topic]):
            raise bad_request("TOPIC_NOT_MODIFIED")
        room.topic_names[topic] = name
        return True

    def _answer_press(self, params: Json) -> bool:
        press = self.presses.get(params.get("callback_query_id", ""))
        if not press or press.toast is not None:
            raise bad_request(
                "query is too old and response timeout expired or query ID is invalid"
            )
        if len(params.get("text", "")) > 200:
            raise bad_request("MESSAGE_TOO_LONG")
        press.toast = params.get("text", "")
        return True

    def _get_chat(self, params: Json) -> Json:
        gifts = ("unlimited_gifts", "limited_gifts", "unique_gifts", "premium_subscription")
        return self._room(params).to_json() | {
            "accent_color_id": 0,
            "max_reaction_count": 11,
            "accepted_gift_types": dict.fromkeys((*gifts, "gifts_from_channels"), False),
        }

    def _get_file(self, params: Json) -> Json:
        file_id = params.get("file_id", "")
        if not (file := self.files.get(file_id)):
            raise bad_request("invalid file_id")
        if len(file.data) > validation.DOWNLOAD_BYTES and not self.local_folder:
            raise bad_request("file is too big")
        suffix = PurePosixPath(file.name).suffix  # Telegram drops the rest of the file's name
        path = f"{file.kind}s/{file_id}{suffix if suffix[1:].isalnum() else ''}"
        if self.local_folder:
            saved = self.local_folder / path
            saved.parent.mkdir(parents=True, exist_ok=True)
            if not saved.exists():
                saved.write_bytes(file.data)
            path = str(saved)
        return {
            "file_id": file_id,
            "file_unique_id": file_id,
            "file_size": len(file.data),
            "file_path": path,
        }

    def _set_commands(self, params: Json) -> bool:
        validation.check_commands(params["commands"])
        self.commands = {item["command"]: item["description"] for item in params["commands"]}
        return True

    def _get_commands(self, _: Json) -> list[Json]:
        return [{"command": name, "description": text} for name, text in self.commands.items()]
