"""What a command is to the engine."""

from collections.abc import Awaitable, Callable

from runtime.conversation.commands.menu import Menu
from runtime.conversation.conversation import Conversation
from runtime.protocols.messages import Send
from runtime.store.records import Item

Answer = str | Send | Menu | None  # None if the command has seen to its own last word
Handler = Callable[[Conversation, Item, str], Answer | Awaitable[Answer]]
"""Takes what follows the command's name. What it does before it waits is done in input order."""
