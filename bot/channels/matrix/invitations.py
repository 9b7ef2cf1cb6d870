"""Joins the rooms to which allowed people invite the bot."""

import logging
from math import inf

from ...runtime.types.channel import Host
from ...runtime.utils.clock import backoff
from .addresses import MatrixRooms
from .backlog import MAX_PAUSE_S
from .client import HomeserverUnreachable, Json, RateLimited, Rejected, path
from .session import MatrixSession

log = logging.getLogger(__name__)

_INVITATIONS = 100  # that wait for their sender to be allowed
_INVITED = "matrix:invited"  # a memo: who invited the bot to each room that it has not joined


class Invitations:
    def __init__(self, session: MatrixSession, rooms: MatrixRooms, host: Host) -> None:
        self._session = session
        self._rooms = rooms
        self._memos = host.memos
        self._clock = host.clock
        self._retries: dict[str, tuple[int, float]] = {}  # a room's failed joins, and the next try

    def note(self, rooms: Json) -> None:
        """Take in what a sync says of rooms."""
        known = self._memos.get(_INVITED) or {}
        invited = {room: by for room, by in known.items() if room not in rooms.get("leave", {})}
        for room, news in rooms.get("invite", {}).items():
            if by := self._inviter(news):
                invited[room] = by
                if not self._rooms.allows_person(by):
                    log.warning("%s invited the bot, and is not in matrix.allow_users.", by)
        strangers = [room for room, by in invited.items() if not self._rooms.allows_person(by)]
        for room in strangers[:-_INVITATIONS]:
            del invited[room]
        if invited != known:
            self._memos.set(_INVITED, invited)

    def _inviter(self, news: Json) -> str | None:
        """The server puts the invitation last. What comes before is only the other side's word."""
        for event in reversed(news.get("invite_state", {}).get("events", [])):
            if (event.get("type"), event.get("state_key")) == ("m.room.member", self._session.user):
                return str(event.get("sender"))
        return None

    def wait_s(self) -> float:
        """Return the time until a failed join is tried again."""
        due = min((due for _, due in self._retries.values()), default=inf)
        return max(0, due - self._clock.monotonic())

    async def accept(self) -> None:
        invited = self._memos.get(_INVITED) or {}
        wanted = [room for room, by in invited.items() if self._rooms.allows_person(by)]
        self._retries = {room: retry for room, retry in self._retries.items() if room in wanted}
        for room in wanted:
            failures, due = self._retries.get(room, (0, -inf))
            if self._clock.monotonic() < due:
                continue
            try:
                await self._session.api.call("POST", path("join", room), {})
                log.info("Joined %s, invited by %s.", room, invited[room])
            except Rejected as error:
                log.warning("Cannot join %s. %s", room, error)
            except (
                HomeserverUnreachable
            ) as error:  # its server may be down, which must hold up no other
                log.warning("Cannot join %s yet: %s.", room, error.cause)
                pause_s = backoff(failures + 1, first=0.25, maximum=MAX_PAUSE_S)
                if isinstance(error, RateLimited):
                    pause_s = max(pause_s, error.wait_s)
                self._retries[room] = failures + 1, self._clock.monotonic() + pause_s
                continue
            self._retries.pop(room, None)
            invited = {other: by for other, by in invited.items() if other != room}
            self._memos.set(_INVITED, invited)
