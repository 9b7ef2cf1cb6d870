"""Names the topics of a private chat that were created without a name."""

import logging

from telegram import Message
from telegram.error import BadRequest, TelegramError

from ...runtime.utils.memos import POSITION, Memos
from . import errors
from .addresses import NAME
from .client import TelegramClient

log = logging.getLogger(__name__)

_UNNAMED_MEMO = f"{POSITION}{NAME}:unnamed topics:"  # by chat: a list of topic ids
_MAX_UNNAMED = 10  # in one chat, since a visitor can create any number


class UnnamedTopics:
    """Remembers which topics wait for a name. One that its person has named is never among them."""

    def __init__(self, memos: Memos) -> None:
        self._memos = memos

    def observe(self, message: Message) -> None:
        """Take note of a private chat's service message that creates or renames a topic."""
        chat, topic = message.chat.id, message.message_thread_id or message.message_id
        if message.forum_topic_created and message.forum_topic_created.is_name_implicit:
            self._store(chat, [*self._of(chat), topic][-_MAX_UNNAMED:])
        elif message.forum_topic_edited and message.forum_topic_edited.name:
            self._remove(chat, topic)

    async def name(self, client: TelegramClient, chat: int, topic: int, title: str) -> None:
        """Name the topic if it waits for a name. After a network error, it keeps waiting."""
        if topic not in self._of(chat):
            return
        try:
            await client.call("editForumTopic", chat_id=chat, message_thread_id=topic, name=title)
        except TelegramError as error:
            log.info("A topic of chat %d was not named: %s.", chat, errors.describe(error))
            if not isinstance(error, BadRequest):
                return
        self._remove(chat, topic)

    def delete_chat(self, chat: int) -> None:
        self._store(chat, [])

    def _of(self, chat: int) -> list[int]:
        return self._memos.get(f"{_UNNAMED_MEMO}{chat}") or []

    def _remove(self, chat: int, topic: int) -> None:
        self._store(chat, [other for other in self._of(chat) if other != topic])

    def _store(self, chat: int, topics: list[int]) -> None:
        if topics != self._of(chat):
            self._memos.set(f"{_UNNAMED_MEMO}{chat}", topics or None)
