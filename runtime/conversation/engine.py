"""Where input enters: it is committed to the inbox, then handed to its conversation's lane."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Sequence

from runtime.conversation.commands import Commands
from runtime.conversation.lane import Lane
from runtime.conversation.services import Services
from runtime.protocols.messages import Address, Inbound, Kind
from runtime.store.inbox import FULL
from runtime.store.records import Conversation, Item
from runtime.store.restart import Found
from runtime.support.errors import InboxFull

log = logging.getLogger(__name__)

DRAIN_S = 3  # a shutdown waits this long for calls under way, so that none is left in doubt
_CLEAN = "engine:stopped cleanly"


class Engine:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._commands = Commands(services)
        self._lanes: dict[Address, Lane] = {}
        self._newest = 0  # inbox id
        self._accepting = 0

    @property
    def idle(self) -> bool:
        """No input waits, no turn is open, no delivery is unsettled, and all is committed."""
        services = self._services
        return (
            not self._accepting
            and not self._commands.under_way
            and services.outbox.idle
            and services.store.writer.idle
            and not any(it.runner or it.waiting or it.compacting for it in self._lanes.values())
        )

    @property
    def asking(self) -> bool:
        """A turn waits for a person's answer, and its question has gone out."""
        runners = (lane.runner for lane in self._lanes.values() if lane.runner)
        asks = self._services.asks
        return self._services.outbox.idle and any(asks.waiting(each.id) for each in runners)

    def start(self, found: Found) -> None:
        """Takes up all that was in flight when Lastword last stopped."""
        services, memos = self._services, self._services.store.memos
        crashed = not memos.get(_CLEAN)
        memos.set(_CLEAN, None)
        for conversation in found.conversations:
            self._lanes[conversation.address] = Lane(services, conversation, self.accept)
        services.outbox.restore(found.unsent)
        services.presence.clear_leftovers(services.channel.name)
        by_turn: defaultdict[int | None, list[Item]] = defaultdict(list)
        for item in found.items:
            by_turn[item.turn].append(item)
        for turn in found.turns:
            self._lane(turn.conversation).resume(turn, by_turn[turn.id], crashed=crashed)
        self._route([item for item in by_turn[None] if self._still_allowed(item)])
        self._newest = max((item.id for item in found.items), default=0)

    async def accept(self, inbounds: Sequence[Inbound]) -> None:
        """Returns once they are committed. With none, it takes what another process stored."""
        # Shielded: what was committed must be routed, even if the caller has gone.
        if not await asyncio.shield(self._services.tasks.spawn(self._accept(inbounds))):
            raise InboxFull(FULL)

    async def drain(self) -> None:
        await self._services.outbox.pause(DRAIN_S)
        self._services.store.memos.set(_CLEAN, True)

    def _still_allowed(self, item: Item) -> bool:
        """Input waits in the inbox while the bot is down, and the allowlists may change then."""
        if not (allowed := self._services.channel.resolve(item.inbound.conversation)):
            log.warning("Dropped input for %s, which is not allowed.", item.inbound.conversation)
            self._services.store.drop([item], "its conversation is no longer allowed")
        return allowed is not None

    async def _accept(self, inbounds: Sequence[Inbound]) -> bool:
        self._accepting += 1
        had_room, items = await self._services.store.accept(inbounds, self._newest)
        self._accepting -= 1
        if items := [item for item in items if item.id > self._newest]:
            self._newest = items[-1].id
            self._route(items)
        return had_room

    def _route(self, items: Sequence[Item]) -> None:
        lanes = [self._lane(item.inbound.conversation) for item in items]
        for lane, item in zip(lanes, items, strict=True):
            match item.inbound.kind:
                case Kind.COMMAND:
                    lane.pump()  # what came before a /stop or a /new is taken before it
                    self._commands.run(lane, item)
                case Kind.PRESS:
                    self._commands.press(lane, item)
                case Kind.MESSAGE | Kind.EVENT:
                    lane.add(item)
        for lane in dict.fromkeys(lanes):
            lane.pump()

    def _lane(self, address: Address) -> Lane:
        if address not in self._lanes:
            self._lanes[address] = Lane(self._services, Conversation(address), self.accept)
            self._lanes[address].save()
        return self._lanes[address]
