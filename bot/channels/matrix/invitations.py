"""Joins the Matrix rooms to which allowed people invite the bot."""

import logging
from math import inf

from ...runtime.types.channel import Host
from ...runtime.utils.clock import backoff
from .addresses import MatrixRooms
from .backlog import MAX_PAUSE_S
from .client import HomeserverUnreachable, Json, RateLimited, RequestRejected, path
from .session import MatrixSession

log = logging.getLogger(__name__)

_MAX_PENDING = 100  # the most invitations to keep from people who are not allowed yet
_MAX_PENDING_VISITORS = 1_000
_VISITOR_ROOMS = 10  # the most direct chats that one visitor may have
_VISITOR_JOINS = 5  # between two syncs, so that a flood of invitations delays nobody's messages
_INVITED_MEMO = "matrix:invited"  # who invited the bot to each room that it has not joined


class RoomInvitations:
    """Remembers the bot's invitations to rooms, and accepts each once its sender is allowed."""

    def __init__(self, session: MatrixSession, rooms: MatrixRooms, host: Host) -> None:
        self._session = session
        self._rooms = rooms
        self._memos = host.memos
        self._clock = host.clock
        self._retries: dict[str, tuple[int, float]] = {}  # a room's failed joins, and the next try

    def record(self, rooms: Json) -> None:
        """Store the new invitations in a sync response, and forget those that were withdrawn."""
        known = self._memos.get(_INVITED_MEMO) or {}
        invited = {
            room: inviter for room, inviter in known.items() if room not in rooms.get("leave", {})
        }
        for room, invitation in rooms.get("invite", {}).items():
            if inviter := self._inviter(invitation):
                invited[room] = inviter
                if not self._rooms.allows_person(inviter):
                    log.warning("%s invited the bot, and is not in matrix.allow_users.", inviter)
        strangers = [
            room for room, inviter in invited.items() if not self._rooms.allows_person(inviter)
        ]
        for room in strangers[:-_MAX_PENDING]:
            del invited[room]
        # Only each visitor's latest invitation counts, so one person cannot fill the list.
        latest = {who: room for room, who in invited.items() if self._rooms.is_visitor(who)}
        kept = set(list(latest.values())[-_MAX_PENDING_VISITORS:])
        invited = {room: who for room, who in invited.items() if who not in latest or room in kept}
        if invited != known:
            self._memos.set(_INVITED_MEMO, invited)

    def _inviter(self, invitation: Json) -> str | None:
        """Return who invited the bot.

        The bot's own server puts the invitation last. The events before it come from the other
        server, and cannot be trusted.
        """
        for event in reversed(invitation.get("invite_state", {}).get("events", [])):
            if (event.get("type"), event.get("state_key")) == ("m.room.member", self._session.user):
                return str(event.get("sender"))
        return None

    def wait_s(self) -> float:
        """Return the time until a failed join is tried again."""
        due = min((due for _, due in self._retries.values()), default=inf)
        return max(0, due - self._clock.monotonic())

    async def accept(self) -> None:
        """Join each room whose inviter is allowed, retrying failed joins with back-off."""
        invited = self._memos.get(_INVITED_MEMO) or {}
        wanted = [room for room, inviter in invited.items() if self._rooms.allows_person(inviter)]
        self._retries = {room: retry for room, retry in self._retries.items() if room in wanted}
        visitor_joins = 0
        for room in sorted(wanted, key=lambda room: self._rooms.is_visitor(invited[room])):
            failures, due = self._retries.get(room, (0, -inf))
            if self._clock.monotonic() < due:
                continue
            visitor_joins += self._rooms.is_visitor(invited[room])
            if visitor_joins > _VISITOR_JOINS:
                self._retries[room] = failures, self._clock.monotonic()
                continue
            try:
                await self._answer(room, invited[room])
            except RequestRejected as error:
                log.warning("Cannot join %s. %s", room, error)
            except HomeserverUnreachable as error:
                # The room's server may be down, which must not block other rooms.
                log.warning("Cannot join %s yet: %s.", room, error.cause)
                pause_s = backoff(failures + 1, first=0.25, maximum=MAX_PAUSE_S)
                if isinstance(error, RateLimited):
                    pause_s = max(pause_s, error.wait_s)
                self._retries[room] = failures + 1, self._clock.monotonic() + pause_s
                continue
            self._retries.pop(room, None)
            invited = {other: inviter for other, inviter in invited.items() if other != room}
            self._memos.set(_INVITED_MEMO, invited)

    async def _answer(self, room: str, inviter: str) -> None:
        """Join the room, or decline if a visitor has too many direct chats already."""
        if self._rooms.is_visitor(inviter) and self._rooms.count_direct(inviter) >= _VISITOR_ROOMS:
            await self._session.client.call("POST", path("rooms", room, "leave"), {})
            log.info("Declined %s, because %s has too many direct chats.", room, inviter)
        else:
            await self._session.client.call("POST", path("join", room), {})
            log.info("Joined %s, invited by %s.", room, inviter)
