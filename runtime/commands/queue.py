"""The /queue command, which gives a message a turn of its own instead of steering it in.

The command is turned into a message in place. So it keeps its position among the other input, and
with that its project, folder and thread, and it recovers and stops like any other message.
"""

import re
from dataclasses import replace
from typing import Any

from .. import notices
from ..store.records import InboxItem
from ..types.menu import Choice, Menu
from ..types.messages import Kind, Role
from ..types.notice import Notice
from ..utils.text import excerpt
from .base import Answer, CommandContext, command

_WITHDRAW = re.compile(r"withdraw ([0-9]{1,18})")
_EXCERPT_CHARS = 80


@command("queue", "Do something after the work under way", role=Role.GUEST)
def queue(ctx: CommandContext) -> Answer:
    """Queue the text, or with none list what is queued. `/queue withdraw ID` takes one back."""
    if number := withdrawn_id(ctx):
        return withdraw(ctx, number)
    if has_task(ctx):
        enqueue(ctx, "queue", ctx.arguments)
        return None
    if not (items := ctx.conversation.queued_input):
        return "Nothing is queued. /queue TEXT makes a message wait for a turn of its own."
    places = [*enumerate(items, 1)]
    lines = [f"{place}. {_excerpt(item)}" for place, item in places]
    choices = [Choice(f"Withdraw {place}", f"queue withdraw {item.id}") for place, item in places]
    return Menu("\n".join(["Queued, in this order:\n", *lines]), choices)


def enqueue(ctx: CommandContext, name: str, text: str, **fields: Any) -> None:
    """Turn the command `name` into a message with a turn of its own. Send a receipt if it waits."""
    conversation, item = ctx.conversation, ctx.item
    for earlier in conversation.queued_input if item.inbound.edited else ():
        if earlier.inbound.message_id == item.inbound.message_id:
            conversation.withdraw(earlier, notices.plain("queued_edited"))
    message = replace(item.inbound, kind=Kind.MESSAGE, text=text, addressed=True, continues=False)
    item.inbound = replace(message, queued=True, **fields)
    ctx.services.store.save_item(item)
    conversation.add(item)
    conversation.dispatch()
    waiting = conversation.queued_input
    if item in waiting and (
        conversation.turn or conversation.compacting or conversation.waiting > 1
    ):
        ahead = waiting.index(item)
        notice = notices.plain("queued_behind", place=ahead + 1) if ahead else notices.QUEUED
        menu = Menu(ctx.words(notice), [Choice("Withdraw", f"{name} withdraw {item.id}")])
        receipt = menu.as_send(ctx.channel.abilities)
        entry = ctx.services.outbox.notify(
            ctx.address, replace(receipt, reply_to=item.inbound.message_id, silent=True)
        )
        if receipt.buttons:
            conversation.receipts.add(item, entry)


def has_task(ctx: CommandContext) -> bool:
    """Return whether the command comes with text or files for the agent."""
    return bool(ctx.arguments or ctx.item.inbound.attachments)


def withdrawn_id(ctx: CommandContext) -> int | None:
    """Return the inbox id that the command names, if it is the one behind a Withdraw button."""
    return int(match[1]) if (match := _WITHDRAW.fullmatch(ctx.arguments)) else None


def withdraw(ctx: CommandContext, number: int) -> Answer:
    """Take back queued input that has not started. A guest may take back only their own."""
    conversation = ctx.conversation
    if not (item := next((item for item in conversation.queued_input if item.id == number), None)):
        return "That is no longer queued. If it is running, /stop ends it."
    if ctx.is_guest and item.inbound.person != ctx.person:
        return "A guest can withdraw only their own messages."
    conversation.withdraw(item, Notice("withdrawn", {"text": _excerpt(item)}), ctx.item)
    return None


def _excerpt(item: InboxItem) -> str:
    prefix = "Plan: " if item.inbound.planning else ""
    return prefix + excerpt(item.inbound.text, _EXCERPT_CHARS)
