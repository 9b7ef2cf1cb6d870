"""Parses Telegram updates into input for the engine, and drops those that are not allowed."""

import json
import logging
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from telegram import CallbackQuery, Message, MessageEntity, Update, User

from ...runtime.types.chat_syntax import carries_a_message, parse_command, unknown_command
from ...runtime.types.messages import Address, Inbound, Kind
from ...runtime.utils.memos import Memos
from ..markdown.spans import utf16_length
from . import content
from .addresses import NAME, TelegramChats
from .edits import EditDeduplicator
from .grouping import ForwardGrouper, SeriesGrouper
from .topics import UnnamedTopics

log = logging.getLogger(__name__)

UPDATE_TYPES = ("message", "edited_message", "callback_query")
GATHER_S = 1.3  # the items of an album come up to a second apart
UNREADABLE = "[Part of this message is of a kind that cannot be read.]"

_SPLIT_UNITS = 3_500  # a client cuts a long paste at a line break shortly before 4,096
_FILE_ID = re.compile(r'"file_unique_id": "([^"]*)"')


class UpdateParser:
    """Turns updates into input.

    Parsing an update again gives the same input, so retries are safe.
    """

    def __init__(
        self,
        me: User,
        chats: TelegramChats,
        memos: Memos,
        *,
        commands: Collection[str],
        hear_everything: bool,
        reject_press: Callable[[str], None],  # called with the id of a press that is not allowed
    ) -> None:
        self._me = me
        self._username = (me.username or "").lower()
        self._chats = chats
        self._edits = EditDeduplicator(memos, chats.is_visitor)
        self._topics = UnnamedTopics(memos)
        self._forwards = ForwardGrouper()
        self._series = SeriesGrouper(hear_everything)
        self._commands = commands
        self._hear_everything = hear_everything
        self._reject_press = reject_press

    def parse(self, raw: Mapping[str, Any]) -> list[Inbound]:
        """Return the input in an update.

        This never raises, so a bad update cannot block later ones.
        """
        try:
            return self._parse_update(Update.de_json(dict(raw)))
        except Exception:
            log.exception("Update %s cannot be read in full.", raw.get("update_id"))
        try:
            return self._parse_fallback(raw)
        except Exception:
            log.exception("Update %s is dropped: it does not say who wrote.", raw.get("update_id"))
            return []

    def _parse_fallback(self, raw: Mapping[str, Any]) -> list[Inbound]:
        """Return the basic input in an update that failed to parse, so that it is answered."""
        inbound = _parse_minimally(raw, self._chats, bot_id=self._me.id, username=self._username)
        if not inbound or not (inbound.addressed or self._hear_everything):
            return []
        if message := raw.get("message") or raw.get("edited_message"):
            with suppress(Exception):  # if the bug is here, it has already been logged
                chat, message_id = message["chat"]["id"], message["message_id"]
                is_new = self._edits.is_new(
                    chat, message_id, inbound.text, update=raw["update_id"], edit=inbound.edited
                )
                return [inbound] if is_new else []
        return [inbound]

    def _parse_update(self, update: Update) -> list[Inbound]:
        if (chat := update.effective_chat) and chat.id < 0 and self._chats.allows_chat(chat.id):
            self._chats.record_forum(chat.id, bool(chat.is_forum))
        if update.callback_query:
            return self._parse_press(update, update.callback_query)
        if message := update.message or update.edited_message:
            self._record_migration(message)
            if message.chat.id > 0 and self._chats.allows_chat(message.chat.id):
                self._topics.observe(message)
            return self._parse_message(update, message)
        return []

    def _record_migration(self, message: Message) -> None:
        old = message.migrate_from_chat_id or message.chat.id
        new = message.migrate_to_chat_id or message.chat.id
        if old != new and (self._chats.allows_chat(old) or self._chats.allows_chat(new)):
            self._chats.record_migration(old, new)

    def _parse_press(self, update: Update, press: CallbackQuery) -> list[Inbound]:
        message, user = press.message, press.from_user
        if not (message and self._chats.allows_chat(message.chat.id)):
            self._reject_press(press.id)
            return []
        if not self._chats.allows_sender(user.id, message.chat.id):
            log.info("Ignored a press by user %d, who is not in telegram.allow_users.", user.id)
            self._reject_press(press.id)
            return []
        topic = _topic(message) if isinstance(message, Message) else None
        address = self._chats.address(message.chat.id, topic)
        return [
            Inbound(
                self._key(update, message.chat.id, message.message_id),
                address,
                NAME,
                Kind.PRESS,
                press.data or "",
                sender=content.name(user),
                person=f"{NAME}:{user.id}",
                message_id=str(message.message_id),
                press_id=press.id,
                addressed=True,
                meta=_location_meta(address, user),
            )
        ]

    def _parse_message(self, update: Update, message: Message) -> list[Inbound]:
        text, files = content.text(message), tuple(content.attachments(message))
        if not text and not files:
            if message.chat.id < 0 or not message.api_kwargs:
                return []  # a service message
            text = UNREADABLE  # content that is newer than python-telegram-bot
        command = self._command(message, text)
        # An edit must not grant access: Telegram reports a reaction to an old /allow as one.
        sender = None if message.sender_chat or update.edited_message else message.from_user
        if command is not None and sender:
            command = self._chats.preprocess_command(
                command, message.chat.id, sender.id, content.name(sender)
            )
        addressed = message.chat.id > 0 or command is not None or self._addresses_bot(message)
        if not (user := self._allowed_sender(message, log_refusal=addressed)):
            return []
        address = self._chats.address(message.chat.id, _topic(message))
        is_for_agent = command is None or carries_a_message(command)
        has_more = message.media_group_id or utf16_length(message.text or "") >= _SPLIT_UNITS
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
            username=user.username,
            formatted=content.is_formatted(message),
            attachments=files,
            gather_s=GATHER_S if has_more and update.message and is_for_agent else 0,
            meta=_location_meta(address, user) | _message_meta(update, message),
        )
        if self._forwards.continues(inbound, message, user.id):
            inbound = replace(inbound, addressed=True, continues=True)
        inbound = self._with_reply(inbound, message)
        batch = self._series.group(inbound, message) if message.chat.id < 0 else [inbound]
        if not batch[-1].addressed:
            if self._hear_everything:
                batch = [replace(inbound, meta={**inbound.meta, "addressed": "false"})]
            elif inbound.unknown_command:  # the engine ignores it unless it names a skill
                batch = [replace(inbound, kind=Kind.COMMAND, text=inbound.unknown_command)]
            else:
                return []
        return batch if self._is_new(update, message, text, inbound.kind) else []

    def _key(self, update: Update, chat: int, message: int) -> str:
        """Return the key that identifies this input, so that duplicates are dropped.

        The update id alone is not enough, because ids restart at random after a week without
        updates.
        """
        return f"{NAME}:{self._me.id}:{update.update_id}:{chat}:{message}"

    def _allowed_sender(self, message: Message, *, log_refusal: bool) -> User | None:
        """Return the sender, or None if they are anonymous or they or the chat are not allowed."""
        chat, user = message.chat.id, message.from_user
        if message.sender_chat or not user:
            refused = f"an anonymous sender in chat {chat}"
        elif not self._chats.allows_sender(user.id, chat):
            refused = (
                f"user {user.id}. To allow them, give them a link from /invite, "
                "or add that id to telegram.allow_users"
            )
        elif not self._chats.allows_chat(chat):
            refused = (
                f"group {chat}. To allow it, send /allow there, "
                "or add that id to telegram.allow_groups"
            )
        else:
            return user
        if log_refusal:
            log.warning("Ignored a message from %s.", refused)
        return None

    def _command(self, message: Message, text: str) -> str | None:
        """Return the command in a typed message or, for a few commands, in a caption."""
        if message.forward_origin or message.via_bot:
            return None
        command = parse_command(self._without_mention(text), self._commands)
        return command if message.text or (message.caption and carries_a_message(command)) else None

    def _unknown_command(self, message: Message, text: str) -> str | None:
        if message.forward_origin or message.via_bot:
            return None
        return unknown_command(self._without_mention(text), self._commands)

    def _without_mention(self, text: str) -> str:
        """Remove the bot's name from the start or end of the text, and from `/command@bot`."""
        me = f"@{re.escape(self._username)}"
        text = re.sub(rf"\A{me}\b[\s,:]*|\s{me}\Z", "", text, flags=re.IGNORECASE)
        return re.sub(rf"\A(/[^\s@]+){me}\b", r"\1", text, flags=re.IGNORECASE)

    def _addresses_bot(self, message: Message) -> bool:
        """Return whether the message mentions the bot or replies to it."""
        if (replied := _replied(message)) and self._is_from_bot(replied):
            return True
        for entity, text in (message.parse_entities() | message.parse_caption_entities()).items():
            if entity.user and entity.user.id == self._me.id:
                return True
            tagged = entity.type in (MessageEntity.MENTION, MessageEntity.BOT_COMMAND)
            if tagged and text.lower().endswith(f"@{self._username}"):
                return True
        unparsed = "rich_message" in message.api_kwargs  # a rich message has no entities
        mention = rf"(?<!\w)@{re.escape(self._username)}\b"
        return unparsed and bool(re.search(mention, content.text(message), re.IGNORECASE))

    def _is_from_bot(self, message: Message) -> bool:
        return message.from_user is not None and message.from_user.id == self._me.id

    def _with_reply(self, inbound: Inbound, message: Message) -> Inbound:
        """Add the text, sender and files of the message that this one replies to."""
        quote = message.quote.text if message.quote else None
        meta, files = dict(inbound.meta), inbound.attachments
        if replied := _replied(message):
            quoted_files = tuple(content.attachments(replied))
            quote = quote or content.text(replied) or " ".join(f"[{a.name}]" for a in quoted_files)
            meta["reply_to"] = str(replied.message_id)
            if author := replied.sender_chat or replied.from_user:
                meta["reply_to_sender"] = content.name(author)
            # In a group, people reply to a file to show it to the bot, which ignored it before.
            if message.chat.id < 0 and inbound.addressed and not self._is_from_bot(replied):
                files += quoted_files
        elif external := message.external_reply:
            meta["reply_to_sender"] = content.origin(external.origin)
            files += tuple(content.attachments(external))
        return replace(inbound, quote=quote or None, meta=meta, attachments=files)

    def _is_new(self, update: Update, message: Message, text: str, kind: Kind) -> bool:
        """Return False for an edit that should be ignored, such as one that changed nothing."""
        chat, message_id, edit = message.chat.id, message.message_id, bool(update.edited_message)
        if edit and message.location:
            return False  # a live location has moved
        if edit and kind is Kind.COMMAND and self._edits.predates(chat, message_id):
            return False  # it may be unchanged, and an old /new must not run again
        file = message.effective_attachment
        file = file[-1] if isinstance(file, tuple) and file else file
        rich_file_ids = _FILE_ID.findall(json.dumps(message.api_kwargs.get("rich_message")))
        fingerprint = "\0".join([text, getattr(file, "file_unique_id", ""), *rich_file_ids])
        return self._edits.is_new(chat, message_id, fingerprint, update=update.update_id, edit=edit)


def _topic(message: Message) -> int | None:
    """Return the message's forum topic. A plain reply also has a thread id, but is in no topic."""
    return message.message_thread_id if message.is_topic_message else None


def _replied(message: Message) -> Message | None:
    """Return the message that this one replies to, if any.

    In a topic, Telegram presents a message that replies to nothing as a reply to the topic's
    creation.
    """
    replied = message.reply_to_message
    return None if replied is None or replied.forum_topic_created else replied


def _location_meta(address: Address, user: User) -> dict[str, str]:
    topic = {"topic_id": address.topic} if address.topic else {}
    return {"chat_id": address.chat, **topic, "sender_id": str(user.id)}


def _message_meta(update: Update, message: Message) -> dict[str, str]:
    facts = {
        "chat_title": message.chat.title,
        "forwarded_from": message.forward_origin and content.origin(message.forward_origin),
        "edited": update.edited_message and "true",
    }
    return {name: value for name, value in facts.items() if isinstance(value, str)}


def _parse_minimally(
    raw: Mapping[str, Any], chats: TelegramChats, *, bot_id: int, username: str
) -> Inbound | None:
    """Read only the sender, chat and text from a raw update, or return None if not allowed.

    This shares no code with the full parser, because a bug there may be why it is needed. It raises
    if the update names no sender or chat.
    """
    press = raw.get("callback_query")
    message = press["message"] if press else raw.get("message") or raw["edited_message"]
    chat, user = message["chat"]["id"], (press or message)["from"]
    if "sender_chat" in message or not (
        chats.allows_sender(user["id"], chat) and chats.allows_chat(chat)
    ):
        return None
    topic = message.get("message_thread_id") if message.get("is_topic_message") else None
    text = str(message.get("text") or message.get("caption") or "")
    replied = message.get("reply_to_message") or {}
    to_bot = "forum_topic_created" not in replied and replied.get("from", {}).get("id") == bot_id
    named = re.search(rf"@{re.escape(username)}\b", text, re.IGNORECASE)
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
        text=str(press.get("data", "")) if press else f"{text}\n{UNREADABLE}".strip(),
        sender=str(user.get("first_name", user["id"])),
        person=f"{NAME}:{user['id']}",
        message_id=str(message["message_id"]),
        press_id=str(press["id"]) if press else None,
        addressed=addressed,
        edited=edited,
        meta=meta,
    )
