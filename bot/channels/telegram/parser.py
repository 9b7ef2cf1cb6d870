"""Decides which updates are input, from whom, and for which conversation."""

import json
import logging
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from telegram import CallbackQuery, Message, MessageEntity, Update, User

from ...runtime.types.chat_syntax import parse_command, unknown_command
from ...runtime.types.messages import Address, Inbound, Kind
from ...runtime.utils.memos import Memos
from ..markdown.spans import utf16_length
from . import content
from .addresses import NAME, TelegramChats
from .edits import EditDeduplicator
from .grouping import ForwardGrouper, SeriesGrouper

log = logging.getLogger(__name__)

KINDS = ("message", "edited_message", "callback_query")
GATHER_S = 1.3  # the items of an album come up to a second apart
UNREADABLE = "[Part of this message is of a kind that cannot be read.]"

_SPLIT_UNITS = 3_500  # a client cuts a long paste at a line break shortly before 4,096
_FILE_ID = re.compile(r'"file_unique_id": "([^"]*)"')


class UpdateParser:
    """Reading an update twice gives the same input, so a batch can be tried again."""

    def __init__(
        self,
        me: User,
        chats: TelegramChats,
        memos: Memos,
        *,
        commands: Collection[str],
        hear_everything: bool,
        turn_away: Callable[[str], None],  # given the id of a stranger's press
    ) -> None:
        self._me = me
        self._username = (me.username or "").lower()
        self._chats = chats
        self._versions = EditDeduplicator(memos)
        self._forwards = ForwardGrouper()
        self._series = SeriesGrouper(hear_everything)
        self._commands = commands
        self._hear_everything = hear_everything
        self._turn_away = turn_away

    def read(self, raw: Mapping[str, Any]) -> list[Inbound]:
        """Never raises: an update that cannot be read must not hold up those behind it."""
        try:
            return self._update(Update.de_json(dict(raw)))
        except Exception:
            log.exception("Update %s cannot be read in full.", raw.get("update_id"))
        try:
            return self._salvage(raw)
        except Exception:
            log.exception("Update %s is dropped: it does not say who wrote.", raw.get("update_id"))
            return []

    def _salvage(self, raw: Mapping[str, Any]) -> list[Inbound]:
        inbound = _parse_minimally(raw, self._chats, bot_id=self._me.id, username=self._username)
        if not inbound or not (inbound.addressed or self._hear_everything):
            return []
        if message := raw.get("message") or raw.get("edited_message"):
            with suppress(Exception):  # if the fault lies here, the log has it already
                chat, number, update = (
                    message["chat"]["id"],
                    message["message_id"],
                    raw["update_id"],
                )
                if not self._versions.is_new(
                    chat, number, inbound.text, update=update, edit=inbound.edited
                ):
                    return []
        return [inbound]

    def _update(self, update: Update) -> list[Inbound]:
        if (chat := update.effective_chat) and chat.id < 0 and self._chats.allows_chat(chat.id):
            self._chats.note_forum(chat.id, bool(chat.is_forum))
        if update.callback_query:
            return self._press(update, update.callback_query)
        if message := update.message or update.edited_message:
            self._follow_move(message)
            return self._message(update, message)
        return []

    def _follow_move(self, message: Message) -> None:
        old = message.migrate_from_chat_id or message.chat.id
        new = message.migrate_to_chat_id or message.chat.id
        if old != new and (self._chats.allows_chat(old) or self._chats.allows_chat(new)):
            self._chats.moved(old, new)

    def _press(self, update: Update, press: CallbackQuery) -> list[Inbound]:
        holder, user = press.message, press.from_user
        if not (holder and self._chats.allows_chat(holder.chat.id)):
            self._turn_away(press.id)
            return []
        if not self._chats.allows_user(user.id):
            log.info("Ignored a press by user %d, who is not in telegram.allow_users.", user.id)
            self._turn_away(press.id)
            return []
        topic = _topic(holder) if isinstance(holder, Message) else None
        address = self._chats.address(holder.chat.id, topic)
        return [
            Inbound(
                self._key(update, holder.chat.id, holder.message_id),
                address,
                NAME,
                Kind.PRESS,
                press.data or "",
                sender=content.name(user),
                person=f"{NAME}:{user.id}",
                message_id=str(holder.message_id),
                press_id=press.id,
                addressed=True,
                meta=_whereabouts(address, user),
            )
        ]

    def _message(self, update: Update, message: Message) -> list[Inbound]:
        text, files = content.text(message), tuple(content.attachments(message))
        if not text and not files:
            if message.chat.id < 0 or not message.api_kwargs:
                return []  # a service message
            text = UNREADABLE  # content that is newer than python-telegram-bot
        command = self._command(message, text)
        # An edit never knocks: Telegram reports one for a mere reaction to an old /allow too.
        sender = None if message.sender_chat or update.edited_message else message.from_user
        if command is not None and sender:
            command = self._chats.preprocess_command(
                command, message.chat.id, sender.id, content.name(sender)
            )
        addressed = message.chat.id > 0 or command is not None or self._names_me(message)
        if not (user := self._allowed_sender(message, log_refusal=addressed)):
            return []
        address = self._chats.address(message.chat.id, _topic(message))
        more = message.media_group_id or utf16_length(message.text or "") >= _SPLIT_UNITS
        inbound = Inbound(
            self._key(update, message.chat.id, message.message_id),
            address,
            NAME,
            Kind.MESSAGE if command is None else Kind.COMMAND,
            text if command is None else command,
            sender=content.name(user),
            person=f"{NAME}:{user.id}",
            message_id=str(message.message_id),
            addressed=addressed,
            edited=bool(update.edited_message),
            unknown_command=self._unknown_command(message, text),
            attachments=files,
            gather_s=GATHER_S if more and update.message and command is None else 0,
            meta=_whereabouts(address, user) | _circumstances(update, message),
        )
        if self._forwards.continues(inbound, message, user.id):
            inbound = replace(inbound, addressed=True, continues=True)
        inbound = self._with_reply(inbound, message)
        batch = self._series.group(inbound, message) if message.chat.id < 0 else [inbound]
        if not batch[-1].addressed:
            if self._hear_everything:
                batch = [replace(inbound, meta={**inbound.meta, "addressed": "false"})]
            elif inbound.unknown_command:  # it counts only if it names a skill
                batch = [replace(inbound, kind=Kind.COMMAND, text=inbound.unknown_command)]
            else:
                return []
        return batch if self._is_new(update, message, text, inbound.kind) else []

    def _key(self, update: Update, chat: int, message: int) -> str:
        """Update ids start again at random after a quiet week, so they are not enough."""
        return f"{NAME}:{self._me.id}:{update.update_id}:{chat}:{message}"

    def _allowed_sender(self, message: Message, *, log_refusal: bool) -> User | None:
        chat, user = message.chat.id, message.from_user
        if message.sender_chat or not user:
            why = f"an anonymous sender in chat {chat}"
        elif not self._chats.allows_user(user.id):
            why = f"user {user.id}. To allow them, add that id to telegram.allow_users"
        elif not self._chats.allows_chat(chat):
            why = f"group {chat}. To allow it, add that id to telegram.allow_groups"
        else:
            return user
        if log_refusal:
            log.warning("Ignored a message from %s.", why)
        return None

    def _command(self, message: Message, text: str) -> str | None:
        """Return the command in a typed message. A caption or a forward holds no command."""
        if not message.text or message.forward_origin or message.via_bot:
            return None
        return parse_command(self._without_mention(text), self._commands)

    def _unknown_command(self, message: Message, text: str) -> str | None:
        if message.forward_origin or message.via_bot:
            return None
        return unknown_command(self._without_mention(text), self._commands)

    def _without_mention(self, text: str) -> str:
        """People name the bot before a command or after it, as they do with any other message."""
        me = f"@{re.escape(self._username)}"
        text = re.sub(rf"\A{me}\b[\s,:]*|\s{me}\Z", "", text, flags=re.IGNORECASE)
        return re.sub(rf"\A(/[^\s@]+){me}\b", r"\1", text, flags=re.IGNORECASE)

    def _names_me(self, message: Message) -> bool:
        if (replied := _replied(message)) and self._is_mine(replied):
            return True
        for entity, words in (message.parse_entities() | message.parse_caption_entities()).items():
            if entity.user and entity.user.id == self._me.id:
                return True
            tagged = entity.type in (MessageEntity.MENTION, MessageEntity.BOT_COMMAND)
            if tagged and words.lower().endswith(f"@{self._username}"):
                return True
        unparsed = "rich_message" in message.api_kwargs  # it has no entities to go by
        mention = rf"(?<!\w)@{re.escape(self._username)}\b"
        return unparsed and bool(re.search(mention, content.text(message), re.IGNORECASE))

    def _is_mine(self, message: Message) -> bool:
        return message.from_user is not None and message.from_user.id == self._me.id

    def _with_reply(self, inbound: Inbound, message: Message) -> Inbound:
        quote = message.quote.text if message.quote else None
        meta, files = dict(inbound.meta), inbound.attachments
        if replied := _replied(message):
            theirs = tuple(content.attachments(replied))
            quote = quote or content.text(replied) or " ".join(f"[{a.name}]" for a in theirs)
            meta["reply_to"] = str(replied.message_id)
            if author := replied.sender_chat or replied.from_user:
                meta["reply_to_sender"] = content.name(author)
            # In a group, a reply is how people show the bot a file that it did not hear.
            if message.chat.id < 0 and inbound.addressed and not self._is_mine(replied):
                files += theirs
        elif elsewhere := message.external_reply:
            meta["reply_to_sender"] = content.origin(elsewhere.origin)
            files += tuple(content.attachments(elsewhere))
        return replace(inbound, quote=quote or None, meta=meta, attachments=files)

    def _is_new(self, update: Update, message: Message, text: str, kind: Kind) -> bool:
        chat, number, edit = message.chat.id, message.message_id, bool(update.edited_message)
        if edit and message.location:
            return False  # a live one moved
        if edit and kind is Kind.COMMAND and self._versions.predates(chat, number):
            return False  # in doubt, an old /new must not run again
        file = message.effective_attachment
        file = file[-1] if isinstance(file, tuple) and file else file
        in_blocks = _FILE_ID.findall(json.dumps(message.api_kwargs.get("rich_message")))
        content = "\0".join([text, getattr(file, "file_unique_id", ""), *in_blocks])
        return self._versions.is_new(chat, number, content, update=update.update_id, edit=edit)


def _topic(message: Message) -> int | None:
    """A plain reply in a supergroup has a thread id too."""
    return message.message_thread_id if message.is_topic_message else None


def _replied(message: Message) -> Message | None:
    """In a topic, a message that replies to nothing points at the topic's creation."""
    replied = message.reply_to_message
    return None if replied is None or replied.forum_topic_created else replied


def _whereabouts(address: Address, user: User) -> dict[str, str]:
    topic = {"topic_id": address.topic} if address.topic else {}
    return {"chat_id": address.chat, **topic, "sender_id": str(user.id)}


def _circumstances(update: Update, message: Message) -> dict[str, str]:
    facts = {
        "chat_title": message.chat.title,
        "forwarded_from": message.forward_origin and content.origin(message.forward_origin),
        "edited": update.edited_message and "true",
    }
    return {name: value for name, value in facts.items() if isinstance(value, str)}


def _parse_minimally(
    raw: Mapping[str, Any], chats: TelegramChats, *, bot_id: int, username: str
) -> Inbound | None:
    """None if the sender is not allowed. Raises if the update does not say who or where."""
    press = raw.get("callback_query")
    message = press["message"] if press else raw.get("message") or raw["edited_message"]
    chat, user = message["chat"]["id"], (press or message)["from"]
    if "sender_chat" in message or not (chats.allows_user(user["id"]) and chats.allows_chat(chat)):
        return None
    topic = message.get("message_thread_id") if message.get("is_topic_message") else None
    words = str(message.get("text") or message.get("caption") or "")
    replied = message.get("reply_to_message") or {}
    to_bot = "forum_topic_created" not in replied and replied.get("from", {}).get("id") == bot_id
    named = re.search(rf"@{re.escape(username)}\b", words, re.IGNORECASE)
    meta = {"chat_id": str(chat), "sender_id": str(user["id"])}
    addressed, edited = bool(press or chat > 0 or to_bot or named), "edited_message" in raw
    if "forward_origin" in message:
        meta["forwarded_from"] = "unknown"
    if edited:
        meta["edited"] = "true"
    if not addressed:
        meta["addressed"] = "false"
    return Inbound(
        key=f"{NAME}:{bot_id}:{raw['update_id']}:{chat}:{message['message_id']}",
        conversation=chats.address(chat, topic),
        source=NAME,
        kind=Kind.PRESS if press else Kind.MESSAGE,
        text=str(press.get("data", "")) if press else f"{words}\n{UNREADABLE}".strip(),
        sender=str(user.get("first_name", user["id"])),
        person=f"{NAME}:{user['id']}",
        message_id=str(message["message_id"]),
        press_id=str(press["id"]) if press else None,
        addressed=addressed,
        edited=edited,
        meta=meta,
    )
