"""/stop, /new, /compact and /reload."""

from collections.abc import Awaitable, Callable

from ..access.budgets import TokenBudget
from ..conversation.conversation import Conversation
from ..notices import NOT_YOURS
from ..store.records import InboxItem
from ..utils.text import escape_markdown, excerpt
from .command import Answer

_COMMAND_CHARS = 80


def stop(conversation: Conversation, item: InboxItem, _: str) -> Awaitable[Answer] | Answer:
    if conversation.stop(item):
        return None
    if conversation.working or not conversation.may_stop_all(item):
        return NOT_YOURS
    return _stop_background(conversation)


async def _stop_background(conversation: Conversation) -> str:
    if await conversation.stop_background():
        return "Stopped what was running in the background."
    return "Nothing is running."


def new(conversation: Conversation, item: InboxItem, _: str) -> str:
    conversation.new_thread(item, conversation.state.chosen_project)
    return "Your next message starts a fresh conversation." + meanwhile(conversation)


def compact(
    conversation: Conversation, item: InboxItem, _: str, *, budget: TokenBudget, timeout_s: float
) -> str:
    agent, state = conversation.agent.agent, conversation.state
    if not agent.abilities.compact:
        return f"{agent.title} cannot compact a conversation. /new starts a fresh one."
    if not state.thread or state.switches or state.agent not in (None, agent.name):
        return "There is nothing to compact yet."
    if refusal := budget.refusal(item.inbound.person):
        return refusal
    if conversation.compacting:
        return "I am at it already."
    conversation.compact(item, timeout_s)
    return "I will compact when this turn ends." if conversation.turn else "Compacting."


def reload(
    conversation: Conversation, item: InboxItem, _: str, *, read_again: Callable[[], str]
) -> str:
    return escape_markdown(read_again())


def meanwhile(conversation: Conversation) -> str:
    """Say what goes on running, for the answer to a command that moves the conversation."""
    text = " The work under way will finish first; /stop ends it." if conversation.working else ""
    match conversation.background_commands:
        case []:
            return text
        case [command]:
            line = excerpt(command, _COMMAND_CHARS)
            return f"{text} A background command ({line}) is still running; /jobs can end it."
        case commands:
            count = len(commands)
            return f"{text} {count} background commands are still running; /jobs can end them."
