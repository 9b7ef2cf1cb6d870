"""The commands that a bot adds."""

import asyncio
import logging
from dataclasses import replace
from functools import partial

from ..conversation.conversation import Conversation
from ..store.records import InboxItem
from ..store.store import Store
from ..tools.executor import idempotency_key
from ..types.extensions import BotCommand, Context
from ..types.messages import Send
from ..utils import limits
from ..utils.clock import Clock
from ..utils.fault_isolation import IsolatedError, run_isolated
from ..utils.secrets import scrub
from ..utils.tasks import Tasks
from ..utils.text import escape_markdown

log = logging.getLogger(__name__)


async def run(
    conversation: Conversation,
    item: InboxItem,
    arguments: str,
    *,
    command: BotCommand,
    store: Store,
    clock: Clock,
    tasks: Tasks,
) -> str:
    """At most once: what it does may not be safe to repeat, and it may be what crashed the bot."""
    name = escape_markdown(f"/{command.name}")
    if item.handed:
        return f"A restart cut {name} off, and it may have done part of its work. Please check."
    context = conversation.context([item], conversation.workspace(item))
    store.mark_started(item)
    await store.commit()
    key = idempotency_key(store.memos, item, command.name)
    context = replace(context, arguments=arguments, idempotency_key=key)
    if command.cancellable:
        return await _call(command, context, command.timeout_s, clock)
    call, over = tasks.spawn(_call(command, context, None, clock)), asyncio.Event()
    call.add_done_callback(lambda _: over.set())
    if await clock.wait(command.timeout_s, over):
        return str(await call)
    log.error("The command /%s did not finish within %g s.", command.name, command.timeout_s)

    async def follow_up() -> None:
        conversation.notify(Send(f"{name}, which was still running, has ended.\n\n{await call}"))

    tasks.spawn(follow_up())
    return (
        f"{name} did not finish within {command.timeout_s:g} s. It is still running, and may yet "
        "take effect. I will say how it ends."
    )


async def _call(
    command: BotCommand, context: Context, timeout_s: float | None, clock: Clock
) -> str:
    name, work = escape_markdown(f"/{command.name}"), partial(command.call, context)
    try:
        text = scrub(await run_isolated(f"The command /{command.name}", work, timeout_s, clock))
    except IsolatedError as fault:
        return f"{name} failed: it {fault}. The bot's log has the details."
    if len(text) > limits.SEND_CHARS:
        return f"{name} is done, but its answer is over {limits.SEND_CHARS:,} characters."
    return text if text.strip() else "Done."
