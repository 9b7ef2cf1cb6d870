"""Reads who said what from an update that cannot be read in full, so that it gets an answer.

It shares no code with the full reading, since a fault there may be the reason.
"""

import re
from collections.abc import Mapping
from typing import Any

from ...runtime.types.messages import Inbound, Kind
from .addresses import NAME, TelegramChats

UNREADABLE = "[Part of this message is of a kind that cannot be read.]"


def salvage(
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
