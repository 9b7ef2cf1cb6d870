"""/review: a turn that is the agent's own review."""

from dataclasses import replace

from ..conversation.conversation import Conversation
from ..store.records import InboxItem
from ..store.store import Store
from ..types.messages import Kind
from .command import Answer


def review(conversation: Conversation, item: InboxItem, arguments: str, *, store: Store) -> Answer:
    """It becomes a message, so that it waits, recovers and is stopped as any other."""
    agent = conversation.agent.agent
    if not agent.abilities.review:
        return f"{agent.title} has no review of its own. Ask for one in a message."
    text = f"/review {arguments}".strip()
    item.inbound = replace(
        item.inbound, kind=Kind.MESSAGE, text=text, addressed=True, review=arguments
    )
    store.save_item(item)
    conversation.add(item)
    conversation.dispatch()
    return None
