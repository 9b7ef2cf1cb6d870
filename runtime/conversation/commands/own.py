"""The commands that a bot adds."""

from dataclasses import replace
from functools import partial

from runtime.conversation.conversation import Conversation
from runtime.conversation.tool_runs import idempotency_key
from runtime.protocols.extensions import BotCommand
from runtime.store.records import Item
from runtime.store.store import Store
from runtime.support import limits
from runtime.support.clock import Clock
from runtime.support.guard import Fault, guarded
from runtime.support.secrets import scrub
from runtime.support.text import literal


async def run(
    conversation: Conversation,
    item: Item,
    arguments: str,
    *,
    command: BotCommand,
    store: Store,
    clock: Clock,
) -> str:
    """At most once: what it does may not be safe to repeat, and it may be what crashed the bot."""
    name = literal(f"/{command.name}")
    if item.handed:
        return f"A restart cut {name} off, and it may have done part of its work. Please check."
    context = conversation.context([item], conversation.workspace(item))
    store.begin(item)
    await store.commit()
    key = idempotency_key(store.memos, item, command.name)
    work = partial(command.call, replace(context, arguments=arguments, idempotency_key=key))
    try:
        text = scrub(await guarded(f"The command /{command.name}", work, command.timeout_s, clock))
    except Fault as fault:
        return f"{name} failed: it {fault}. The bot's log has the details."
    if len(text) > limits.SEND_CHARS:
        return f"{name} is done, but its answer is over {limits.SEND_CHARS:,} characters."
    return text if text.strip() else "Done."
