"""Gives events to the engine on behalf of a sender that cannot be told to try again."""

import logging
from collections.abc import Sequence
from itertools import count

from ..types.channel import Accept
from ..types.messages import Inbound
from ..utils.clock import Clock, backoff
from ..utils.errors import InboxFull

log = logging.getLogger(__name__)


async def submit_with_retry(accept: Accept, events: Sequence[Inbound], clock: Clock) -> None:
    """Returns once they are committed, however long the inbox stays full."""
    for failures in count(1):
        try:
            await accept(events)
            return
        except InboxFull:
            if failures == 1:
                log.warning("The inbox is full. Events of %s wait for room.", events[0].source)
            # A timer and no sleep: room is made by real turns, which a test's clock cannot skip.
            await clock.wait(backoff(failures, first=0.05, maximum=5))
