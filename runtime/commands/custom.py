"""Runs the custom commands that a bot adds with `@bot.command`."""

import asyncio
import logging
from dataclasses import replace
from functools import partial

from .. import notices
from ..tools.executor import idempotency_key
from ..types.extensions import BotCommand, Context
from ..types.messages import Role
from ..types.notice import Notice
from ..utils import limits
from ..utils.clock import Clock
from ..utils.fault_isolation import IsolatedError, run_isolated
from ..utils.secrets import scrub
from .base import Command, CommandContext

log = logging.getLogger(__name__)


def as_command(custom: BotCommand) -> Command:
    """Wrap a bot's custom command so that it is dispatched like a built-in one."""
    role, handler = custom.role, partial(_run, custom)
    return Command(
        custom.name, custom.description, handler, role, role, visitors=role is Role.GUEST
    )


async def _run(command: BotCommand, ctx: CommandContext) -> Notice:
    """Run a custom command at most once, even across a restart.

    Its effect may not be safe to repeat, and it may be what crashed the bot.
    """
    store, clock, tasks = ctx.services.store, ctx.services.clock, ctx.services.tasks
    if ctx.item.handed:
        return replace(notices.plain("command_cut_off", name=command.name), for_owners=True)
    if ctx.project_is_gone:  # in any other folder, the command would act on the wrong files
        return notices.NO_PROJECT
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
        result: Notice = await call
        return result
    log.error("The command /%s did not finish within %g s.", command.name, command.timeout_s)

    async def report_late_result() -> None:
        ended = replace(notices.plain("command_ended", name=command.name), inner=await call)
        ctx.services.outbox.notify(ctx.address, ended)

    tasks.spawn(report_late_result())
    return notices.plain("command_running", name=command.name, seconds=f"{command.timeout_s:g}")


async def _call(
    command: BotCommand, context: Context, timeout_s: float | None, clock: Clock
) -> Notice:
    name, work = command.name, partial(command.call, context)
    try:
        text = scrub(await run_isolated(f"The command /{name}", work, timeout_s, clock))
    except IsolatedError as error:
        return replace(notices.plain("command_failed", name=name, fault=error), for_owners=True)
    if len(text) > limits.SEND_CHARS:
        return notices.plain("command_answer_too_long", name=name, limit=f"{limits.SEND_CHARS:,}")
    return Notice("command_answer", {"answer": text}) if text.strip() else Notice("command_done")
