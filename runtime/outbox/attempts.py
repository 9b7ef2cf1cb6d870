"""Makes one attempt to send a part through a channel, and records the attempt's result."""

import logging

from ..store.records import OutboxEntry
from ..store.store import Store
from ..store.timeline import TurnEventKind
from ..types.channel import Channel, Part, Refused, Result, Retry, Sent, Unknown
from ..types.messages import Address, Intent
from ..utils.clock import Clock
from ..utils.fault_isolation import IsolatedError, run_isolated

log = logging.getLogger(__name__)

CRASH = Unknown("Lastword stopped while this was being sent")


async def send(
    channel: Channel, address: Address, part: Part, clock: Clock, *, repeat: bool, key: str
) -> Result:
    """Send one part, and return a result whatever the channel does.

    A channel that raises or hangs may have shown the part first, so that gives `Unknown`.
    """

    async def call() -> Result:
        result = await channel.send(address, part, repeat=repeat, key=key)
        if not isinstance(result, Result):
            raise TypeError(f"A send gives Sent, Retry, Refused or Unknown, and not {result!r}.")
        return result

    try:
        return await run_isolated(f"A send to {address}", call, channel.timeout_s, clock)
    except IsolatedError as error:
        return Unknown(f"the channel {error}")


def record(store: Store, entry: OutboxEntry, result: Result, **attempt: object) -> None:
    """Add an attempt to its turn's timeline, and log it if it was not confirmed."""
    delivery, outcome = entry.delivery, _describe(result)
    if not isinstance(result, Sent):
        where = {"turn": entry.turn, "conversation": delivery.target}
        log.warning("Send %d: %s (%s)", delivery.id, outcome["result"], result.reason, extra=where)
    if entry.turn:
        part = len(entry.message_ids)
        store.add_turn_event(
            entry.turn,
            TurnEventKind.ATTEMPT,
            delivery_id=delivery.id,
            part=part,
            **attempt,
            **outcome,
        )
        if isinstance(result, Sent) and delivery.intent in (Intent.PROGRESS, Intent.FINAL):
            store.set_first_timestamp(entry.turn, "first_word_at")


def _describe(result: Result) -> dict[str, object]:
    match result:
        case Sent(message_id):
            return {"result": "confirmed", "message_id": message_id}
        case Retry(reason, wait):
            if wait is None:
                return {"result": "never_left", "reason": reason}
            return {"result": "flood_wait", "reason": reason, "wait_s": wait}
        case Refused(reason, unreachable):
            return {"result": "unreachable" if unreachable else "refused", "reason": reason}
        case Unknown(reason, server_error):
            kind = "crash" if result is CRASH else "server_error" if server_error else "lost"
            return {"result": kind, "reason": reason}
