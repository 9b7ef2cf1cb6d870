"""/agent, and the offer to try another agent that follows a usage limit."""

from collections.abc import Awaitable
from dataclasses import replace

from runtime.agents.links import Links
from runtime.conversation.commands.command import Answer
from runtime.conversation.commands.control import meanwhile
from runtime.conversation.conversation import Conversation
from runtime.conversation.menu import Choice, Menu
from runtime.protocols.channel import Accept
from runtime.store.inbox import AGAIN
from runtime.store.records import Item
from runtime.store.store import Store
from runtime.support.text import literal


def agent(
    conversation: Conversation,
    item: Item,
    arguments: str,
    *,
    links: Links,
    store: Store,
    accept: Accept,
) -> Answer | Awaitable[Answer]:
    """`/agent NAME TURN` also gives it the input of that failed turn."""
    name, turn, *_ = *arguments.casefold().split(), "", ""
    agents = links.at(conversation.workspace(item))
    if name not in agents:
        unknown = f"There is no agent {literal(name)} here. " if name else ""
        text = f"{unknown}The agent is {conversation.agent.agent.title}."
        if len(agents) == 1:
            return f"{text} This bot has no other."
        return Menu(text, [Choice(each.agent.title, f"agent {n}") for n, each in agents.items()])
    conversation.choose_agent(name)
    title = agents[name].agent.title
    if turn.isdecimal() and len(turn) < 18:
        return _try_again(conversation, int(turn), title, store, accept)
    return f"{title} answers here from the next turn on." + meanwhile(conversation)


async def _try_again(
    conversation: Conversation, turn: int, title: str, store: Store, accept: Accept
) -> str:
    """The copies have keys of their own, so a second press adds nothing."""
    failed = await store.failed_input(conversation.address, turn)
    if not failed:
        return f"{title} answers here from the next turn on. That turn has nothing left to try."
    await accept([replace(each, key=AGAIN + each.key) for each in failed])
    return f"Trying that with {title}, which answers here from now on."
