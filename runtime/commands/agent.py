"""/agent, and the offer to try another agent that follows a usage limit."""

from collections.abc import Awaitable, Mapping
from dataclasses import replace
from pathlib import Path

from ..agents.registry import AgentRegistry
from ..agents.supervisor import AgentHandle
from ..conversation.conversation import Conversation
from ..store.inbox import RETRY_KEY
from ..store.records import InboxItem
from ..store.store import Store
from ..types.channel import Accept
from ..types.menu import Choice, Menu
from ..utils.text import escape_markdown
from .command import Answer
from .control import meanwhile


def agent(
    conversation: Conversation,
    item: InboxItem,
    arguments: str,
    *,
    links: AgentRegistry,
    store: Store,
    accept: Accept,
) -> Answer | Awaitable[Answer]:
    """`/agent NAME TURN` also gives it the input of that failed turn."""
    name, turn, *_ = *arguments.casefold().split(), "", ""
    if turn.isdecimal() and len(turn) < 18:
        return _try_again(conversation, item, name, int(turn), links, store, accept)
    return _choose(conversation, name, links.for_workspace(conversation.workspace(item)))


def _choose(conversation: Conversation, name: str, agents: Mapping[str, AgentHandle]) -> str | Menu:
    if name not in agents:
        unknown = f"There is no agent {escape_markdown(name)} here. " if name else ""
        text = f"{unknown}The agent is {conversation.agent.agent.title}."
        if len(agents) == 1:
            return f"{text} This bot has no other."
        return Menu(text, [Choice(each.agent.title, f"agent {n}") for n, each in agents.items()])
    conversation.choose_agent(name)
    text = f"{agents[name].agent.title} answers here from the next turn on."
    return text + meanwhile(conversation)


async def _try_again(
    conversation: Conversation,
    item: InboxItem,
    name: str,
    turn: int,
    links: AgentRegistry,
    store: Store,
    accept: Accept,
) -> str | Menu:
    """Run a failed turn's input again, where it was asked.

    The copies have keys of their own, so a second press adds nothing.
    """
    failed = await store.failed_input(conversation.address, turn)
    origin = failed[0].origin if failed else None
    agents = links.for_workspace(Path(origin.folder) if origin else conversation.workspace(item))
    chosen = _choose(conversation, name, agents)
    if name not in agents:
        return chosen
    if not origin:
        return f"{chosen} That turn has nothing left to try."
    where = f" in `{origin.folder}`, where it was asked," if conversation.has_left(origin) else ""
    await accept(
        [replace(each, key=RETRY_KEY + each.key, repeats=failed[0].request) for each in failed]
    )
    return f"Trying that{where} with {agents[name].agent.title}, which answers here from now on."
