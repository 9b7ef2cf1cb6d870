"""Syncs with the server. The token moves only after all that came before it is committed."""

import json
import logging
from collections.abc import AsyncIterator
from math import inf

from runtime.protocols.channel import Host
from runtime.protocols.messages import Inbound
from runtime.support.memos import POSITION

from .api import Json, Rejected, Unreachable, path
from .reading import MESSAGES, Reader
from .rooms import Room, Rooms
from .session import Session

log = logging.getLogger(__name__)

POLL_S = 30
KEY_WAIT_S = 20  # for a key that comes after its message
_TIMELINE = 50  # events of one room in a sync. The rest are a gap, which is then read
_INVITATIONS = 100  # that wait for their sender to be allowed
_INVITED = "matrix:invited"  # memos: who invited the bot to each room that it has not joined
_LOCKED = "matrix:locked:"  # and each message that waits for its key
_SAID = (*MESSAGES, "m.reaction")


def _filter() -> str:
    none = {"not_types": ["*"]}
    room = {"timeline": {"limit": _TIMELINE}, "ephemeral": none, "account_data": none}
    return json.dumps({"room": room, "presence": none, "account_data": none})


class Intake:
    def __init__(self, session: Session, rooms: Rooms, host: Host, started: float) -> None:
        """`started` is when the bot did, in steady seconds."""
        self._started = started
        self._session = session
        self._api = session.api
        self._rooms = rooms
        self._host = host
        self._memos = host.memos
        self._reader = Reader(session, rooms, host)
        self._position = f"{POSITION}matrix {session.user}"
        self._caught_up = False

    async def step(self) -> None:
        """One sync. If it is cut off anywhere, the next gives the same events again."""
        since, keys = self._memos.get(self._position), self._session.keys
        wait_s = 0 if not self._caught_up else 1 if self._memos.under(_LOCKED) else POLL_S
        self._caught_up = False
        query = {"filter": _filter(), "timeout": str(wait_s * 1000)}
        batch = await self._api.get(
            path("sync"), query | ({"since": since} if since else {}), wait_s
        )
        running_s = self._host.clock.steady() - self._started
        self._reader.rewind()
        keys.take(batch)
        rooms = batch.get("rooms", {})
        for room in rooms.get("leave", {}):
            self._session.room_changed(room)
            self._rooms.note(room, Room({}))
        await self._unlock()
        for room, news in rooms.get("join", {}).items():
            await self._room(room, news, since, running_s)
        self._note_invitations(rooms)
        if batch["next_batch"] != since:
            self._reader.keep()
            self._memos.set(self._position, batch["next_batch"])
        await self._join()
        await keys.publish()
        await keys.mend()
        self._caught_up = True

    async def _room(self, room: str, news: Json, since: str | None, running_s: float) -> None:
        timeline = news.get("timeline", {})
        events = timeline.get("events", [])
        try:
            if news.get("state", {}).get("events") or any("state_key" in each for each in events):
                self._session.room_changed(room)
                self._rooms.note(room, await self._session.room(room))
            if since and timeline.get("limited"):
                events = [each async for each in self._gap(room, since, timeline)] + events
        except Rejected as error:
            log.warning("Cannot read all of %s. %s", room, error)
        said = self._since_invited(events)
        if not since:  # a first start answers no history. An age needs no clocks to agree
            said = [e for e in said if e.get("unsigned", {}).get("age", inf) < running_s * 1000]
        found = [await self._event(room, each) for each in said]
        if inbounds := [each for each in found if each]:
            await self._host.accept(inbounds)

    async def _gap(self, room: str, since: str, timeline: Json) -> AsyncIterator[Json]:
        start: str | None = since
        while start:
            span = {"from": start, "to": timeline["prev_batch"], "dir": "f", "limit": "100"}
            page = await self._api.get(path("rooms", room, "messages"), span)
            for event in page["chunk"]:
                yield event
            start = page.get("end") if page.get("end") != start else None

    def _since_invited(self, events: list[Json]) -> list[Json]:
        """Joining brings a room's earlier messages, which were not meant for the bot."""
        said: list[Json] = []
        for event in events:
            if event.get("state_key") == self._session.user:
                if event["content"].get("membership") == "invite":
                    said.clear()
            elif event["type"] in _SAID and event.get("unsigned", {}).get("membership") != "leave":
                said.append(event)
        return said

    async def _event(self, room: str, raw: Json, *, patient: bool = True) -> Inbound | None:
        try:
            event = self._session.keys.decrypt(room, raw)
            sender, key = raw["sender"], _LOCKED + raw["event_id"]
            if event or not (patient and raw["content"] and self._rooms.allows_person(sender)):
                return await self._reader.read(room, event or raw, late=not patient)
            if not self._memos.get(key):
                self._memos.set(key, {"room": room, "event": raw, "at": self._host.clock.now()})
        except Unreachable:
            raise
        except Exception:  # or this one event would hold up all others for ever
            log.exception("The event %s in %s cannot be read.", raw.get("event_id"), room)
        return None

    async def _unlock(self) -> None:
        """Hands in the messages whose keys have come, and those that have waited long enough."""
        for event_id, locked in self._memos.under(_LOCKED).items():
            room, raw = locked["room"], locked["event"]
            overdue = not 0 <= self._host.clock.now() - locked["at"] < KEY_WAIT_S
            if overdue or self._session.keys.decrypt(room, raw):
                if inbound := await self._event(room, raw, patient=False):
                    await self._host.accept([inbound])
                self._memos.set(_LOCKED + event_id, None)

    def _note_invitations(self, rooms: Json) -> None:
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

    async def _join(self) -> None:
        invited = self._memos.get(_INVITED) or {}
        for room in [room for room, by in invited.items() if self._rooms.allows_person(by)]:
            try:
                await self._api.call("POST", path("join", room), {})
                log.info("Joined %s, invited by %s.", room, invited[room])
            except Rejected as error:
                log.warning("Cannot join %s. %s", room, error)
            except Unreachable as error:  # its server may be down, which must hold up no other
                log.warning("Cannot join %s yet: %s.", room, error.cause)
                continue
            invited = {other: by for other, by in invited.items() if other != room}
            self._memos.set(_INVITED, invited)
