"""The /remember and /memory commands, which add to a person's memory, and list and trim it."""

import hashlib

from .. import notices
from ..memory.memories import EntryRefused
from ..types.menu import Choice, Menu
from ..types.messages import Role
from ..types.notice import Notice
from ..utils.text import escape_markdown, shortened
from .base import Answer, CommandContext, command

_LABEL_CHARS = 28  # of an entry on its button
_ONLY_IN_PRIVATE = Notice("memory_only_in_private")


def _owner(ctx: CommandContext) -> str | None:
    return ctx.services.memories.owner(ctx.address, [ctx.item.inbound])


def _works_here(ctx: CommandContext) -> bool:
    return _owner(ctx) is not None


@command(
    "remember",
    "Save something about you for all our conversations",
    role=Role.GUEST,
    listed_if=_works_here,
    visitors=True,
)
def remember(ctx: CommandContext) -> Notice:
    if not (person := _owner(ctx)):
        return _ONLY_IN_PRIVATE
    try:
        entry = ctx.services.memories.add(person, ctx.arguments)
    except EntryRefused as refused:
        return refused.notice
    return notices.plain("memory_saved", entry=entry) if entry else Notice("memory_known")


@command(
    "memory",
    "List or remove what I remember about you",
    role=Role.GUEST,
    listed_if=_works_here,
    visitors=True,
)
def memory(ctx: CommandContext) -> Answer:
    if not (person := _owner(ctx)):
        return _ONLY_IN_PRIVATE
    entries = dict(enumerate(ctx.services.memories.entries(person), 1))
    match ctx.arguments.casefold().split():
        case ["forget", which]:
            for number, entry in entries.items():
                if which in (str(number), _code(entry)):
                    ctx.services.memories.remove(person, entry)
                    return notices.plain("memory_removed", entry=entry)
            return Notice("memory_no_such_entry")
    if not entries:
        return Notice("memory_empty")
    lines = (f"{number}. “{escape_markdown(entry)}”" for number, entry in entries.items())
    choices = [
        Choice(
            f"Forget {number}: {shortened(entry, _LABEL_CHARS)}", f"memory forget {_code(entry)}"
        )
        for number, entry in entries.items()
    ]
    return Menu(ctx.words(Notice("memory_list", {"entries": "\n".join(lines)})), choices)


def _code(entry: str) -> str:
    """Name an entry by its text, so that an old button cannot remove another one."""
    return hashlib.sha256(entry.encode()).hexdigest()[:8]
