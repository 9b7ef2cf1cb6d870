"""What a command is to the engine."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from ..conversation.conversation import Conversation
from ..store.records import InboxItem
from ..types.menu import Menu
from ..types.messages import Send

Answer = str | Send | Menu | None  # None if the command has seen to its own last word


@dataclass(frozen=True, slots=True)
class Holding:
    """An answer that decides where later input goes. That input waits for it."""

    answer: Awaitable[Answer]


Handler = Callable[[Conversation, InboxItem, str], Answer | Awaitable[Answer] | Holding]
"""Takes what follows the command's name. What it does before it waits is done in input order."""
