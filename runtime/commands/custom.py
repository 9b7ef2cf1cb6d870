"""Runs the custom commands that a bot adds with `@bot.command`."""

import asyncio
import logging
from dataclasses import replace
from functools import partial

from ..notices import NO_PROJECT
from ..tools.executor import idempotency_key
from ..types.extensions import BotCommand, Context
from ..types.messages import Send
from ..utils import limits
from ..utils.clock import Clock
from ..utils.fault_isolation import IsolatedError, run_isolated
from ..utils.secrets import scrub
from ..utils.text import escape_markdown
from .base import Command, CommandContext

log = logging.getLogger(__name__)


def as_command(custom: BotCommand) -> Command:
    """Wrap a bot's custom command so that it is dispatched like a built-in one."""
    return Command(custom.name, custom.description, partial(_run, custom), custom.role, custom.role)


async def _run(command: BotCommand, ctx: CommandContext) -> str:
    """Run a custom command at most once, even across a restart.

    Its effect may not be safe to repeat, and it may be what crashed the bot.
    """
    store, clock, tasks = ctx.services.store, ctx.services.clock, ctx.services.tasks
    name = escape_markdown(f"/{command.name}")
    if ctx.item.handed:
        return f"A restart cut {name} off, and it may have done part of its work. Please check."
    if ctx.project_is_gone:  # in any other folder, the command would act on the wrong files
        return NO_PROJECT
    context = ctx.conversation.rights.context([ctx.item], ctx.workspace)
    store.mark_started(ctx.item)
    await store.commit()
    key = idempotency_key(store.memos, ctx.item, command.name)
    context = replace(context, arguments=ctx.arguments, idempotency_key=key)
    if command.cancellable:
        return await _call(command, context, command.timeout_s, clock)

    # A plain function runs in a thread, which cannot be stopped. Report its result when it ends.
    call, finished = tasks.spawn(_call(command, context, None, clock)), asyncio.Event()
    call.add_done_callback(lambda _: finished.set())
    if await clock.wait(command.timeout_s, finished):
        return str(await call)
    log.error("The command /%s did not finish within %g s.", command.name, command.timeout_s)

    async def report_late_result() -> None:
        text = f"{name}, which was still running, has ended.\n\n{await call}"
        ctx.services.outbox.notify(ctx.address, Send(text))

    tasks.spawn(report_late_result())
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
