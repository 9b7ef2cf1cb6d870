"""Calls a bot's `@bot.instructions` functions, which add to the prompt for one turn's person.

Their text goes to the model as a note in front of the turn's input, and not into the thread's own
instructions. So the thread stays the same, and the previous request stays a prefix of the next one,
which the provider can serve from its cache.
"""

import logging
from collections.abc import Sequence
from functools import partial

from .. import notices
from ..store.records import InboxItem
from ..types.extensions import BotInstructions, Context
from ..types.messages import Kind
from ..utils import limits
from ..utils.clock import Clock
from ..utils.fault_isolation import IsolatedError, run_isolated
from ..utils.secrets import scrub
from .events import RuntimeFailure

log = logging.getLogger(__name__)


class TurnInstructions:
    """The functions that write a turn's instructions. It is false if the bot has none."""

    def __init__(self, functions: Sequence[BotInstructions], clock: Clock) -> None:
        self._functions = functions
        self._clock = clock

    def __bool__(self) -> bool:
        return bool(self._functions)

    def may_share_turn(self, first: InboxItem, item: InboxItem) -> bool:
        """Return whether `item` may join the turn that `first` opened.

        That turn's instructions were written for one person, so another's request needs its own.
        """
        return not self or _requester(item) in (None, _requester(first))

    async def write(self, context: Context) -> str | RuntimeFailure:
        """Return the text of all the functions, or else the event that ends the turn.

        The model must not run without the text, which may contain its restrictions.
        """
        paragraphs = []
        for function in self._functions:
            try:
                paragraphs.append(await self._call(function, context))
            except IsolatedError as fault:
                notice = notices.plain("instructions_failed", name=function.name, fault=fault)
                return RuntimeFailure(notice, f"the function {function.name} {fault}")
        return "\n\n".join(filter(None, paragraphs))

    async def _call(self, function: BotInstructions, context: Context) -> str:
        what, call = f"The function {function.name}", partial(function.call, context)
        text = await run_isolated(what, call, function.timeout_s, self._clock)
        if len(text) > limits.INSTRUCTIONS_CHARS:
            log.error("%s returned %d characters of instructions.", what, len(text))
            raise IsolatedError(f"returned over {limits.INSTRUCTIONS_CHARS:,} characters")
        return scrub(text).strip()


def _requester(item: InboxItem) -> str | None:
    """Return the person who asks for something with this input. An overheard message has none."""
    inbound = item.inbound
    is_request = inbound.kind is Kind.JOB or (inbound.kind is Kind.MESSAGE and inbound.addressed)
    return inbound.person if is_request else None
