"""Syncs with the server. The token moves only after all that came before it is committed."""

import json
import logging
from math import ceil, inf

from ...runtime.types.channel import Host
from ...runtime.types.messages import Inbound
from ...runtime.utils.memos import POSITION
from . import backlog as backlogs
from . import history
from .addresses import MatrixRooms, Room
from .backlog import Backlog, BacklogEntry
from .client import ACCOUNT_ERRORS, HomeserverUnreachable, Json, Rejected, path
from .invitations import Invitations
from .parser import MESSAGES, EventParser
from .session import MatrixSession

log = logging.getLogger(__name__)

POLL_S = 30
KEY_WAIT_S = 20  # for a key that comes after its message
_TIMELINE = 50  # events of one room in a sync. The rest are a gap, which is then read
_LOCKED = "matrix:locked:"  # memos: each message that waits for its key
_SAID = (*MESSAGES, "m.reaction")


def _filter() -> str:
    none = {"not_types": ["*"]}
    room = {"timeline": {"limit": _TIMELINE}, "ephemeral": none, "account_data": none}
    return json.dumps({"room": room, "presence": none, "account_data": none})


class Syncer:
    def __init__(
        self, session: MatrixSession, rooms: MatrixRooms, host: Host, started: float
    ) -> None:
        """`started` is when the bot did, in steady seconds."""
        self._started = started
        self._session = session
        self._api = session.api
        self._rooms = rooms
        self._host = host
        self._memos = host.memos
        self._reader = EventParser(session, rooms, host)
        self._invitations = Invitations(session, rooms, host)
        self._position = f"{POSITION}matrix {session.user}"
        self._caught_up = False

    async def step(self) -> None:
        """One sync. If it is cut off anywhere, the next gives the same events again."""
        since, keys = self._memos.get(self._position), self._session.keys
        backlog = backlogs.load(self._memos, self._session.user)
        batch = await self._sync(since, backlog)
        self._reader.rewind()
        keys.take(batch)
        unlocked = self._queue_unlocked(backlog)
        self._queue_news(batch, since, backlog)
        # A call for a failing room may take until its timeout, so the other rooms go first.
        for room in sorted(backlog, key=lambda room: any(e.failures for e in backlog[room])):
            await self._drain(room, backlog[room])

        # Nothing is awaited between these writes, so they are one commit.
        self._invitations.note(batch.get("rooms", {}))
        self._reader.keep()
        backlogs.save(self._memos, self._session.user, backlog)
        for key in unlocked:
            self._memos.set(key, None)
        if batch["next_batch"] != since:
            self._memos.set(self._position, batch["next_batch"])

        await self._invitations.accept()
        await keys.publish()
        try:
            await keys.mend()
        except (HomeserverUnreachable, Rejected) as error:  # it concerns only some people's devices
            log.warning("Cannot renew the keys shared with a device. %s", error)
        self._caught_up = True

    async def _sync(self, since: str | None, backlog: Backlog) -> Json:
        """Wait for news, but no longer than until something is due to be tried again."""
        most_s = 0 if not self._caught_up else 1 if self._memos.under(_LOCKED) else POLL_S
        wait_s = backlogs.wait_s(backlog, self._host.clock.now(), most_s)
        wait_s = min(wait_s, self._invitations.wait_s())
        self._caught_up = False
        query = {"filter": _filter(), "timeout": str(ceil(wait_s * 1000))}
        return await self._api.get(
            path("sync"), query | ({"since": since} if since else {}), wait_s
        )

    # Queueing

    def _queue_unlocked(self, backlog: Backlog) -> list[str]:
        """Queue the messages whose keys have come or are overdue. Return their memos' keys."""
        unlocked = []
        for event_id, locked in self._memos.under(_LOCKED).items():
            room, raw = locked["room"], locked["event"]
            overdue = not 0 <= self._host.clock.now() - locked["at"] < KEY_WAIT_S
            if overdue or self._has_key(room, raw):
                backlog.setdefault(room, []).append(BacklogEntry([raw], late=True))
                unlocked.append(_LOCKED + event_id)
        return unlocked

    def _has_key(self, room: str, raw: Json) -> bool:
        try:
            return self._session.keys.decrypt(room, raw) is not None
        except Exception:  # the key opens something that is no event, which `_event` will log
            return True

    def _queue_news(self, batch: Json, since: str | None, backlog: Backlog) -> None:
        rooms = batch.get("rooms", {})
        for room in rooms.get("leave", {}):
            self._session.room_changed(room)
            self._rooms.note(room, Room({}))
            backlog.pop(room, None)
        for room, news in rooms.get("join", {}).items():
            timeline, queue = news.get("timeline", {}), backlog.setdefault(room, [])
            state, events = news.get("state", {}).get("events", []), timeline.get("events", [])
            if changed := any("state_key" in event for event in state + events):
                self._session.room_changed(room)
            if not since:
                events = self._since_start(events)
            elif (joined := history.after_join(state, events, self._session.user)) is not None:
                events, known = joined, [event["event_id"] for event in joined]
                queue.append(BacklogEntry(end=batch["next_batch"], known=known))
            elif timeline.get("limited"):
                queue.append(BacklogEntry(start=since, end=timeline["prev_batch"]))
            if (said := self._said(events)) or changed:
                queue.append(BacklogEntry(said))

    def _since_start(self, events: list[Json]) -> list[Json]:
        """A first start answers no history. An event's age needs no clocks to agree."""
        running_ms = (self._host.clock.monotonic() - self._started) * 1000
        return [each for each in events if each.get("unsigned", {}).get("age", inf) < running_ms]

    def _said(self, events: list[Json]) -> list[Json]:
        """Return what the bot and allowed people have said since the bot's invitation."""
        said: list[Json] = []
        me = self._session.user
        for event in events:
            if history.membership(event, me) == "invite":
                said.clear()
            elif event["type"] in _SAID and not history.was_outside(event):
                said.append(event)
        return [e for e in said if e["sender"] == me or self._rooms.allows_person(e["sender"])]

    # Handing in

    async def _drain(self, room: str, queue: list[BacklogEntry]) -> None:
        """Hand in a room's entries in order, and leave in the queue those that must wait."""
        inbounds: list[Inbound] = []
        waiting: list[BacklogEntry] = []
        blocked = False
        for entry in queue:
            is_due = not entry.wait_s(self._host.clock.now()) and (entry.late or not blocked)
            if not (is_due and await self._try(room, entry, inbounds)):
                waiting.append(entry)
                blocked |= not entry.late
        if inbounds:
            await self._host.accept(inbounds)
        queue[:] = waiting

    async def _try(self, room: str, entry: BacklogEntry, inbounds: list[Inbound]) -> bool:
        """Add the entry's input to `inbounds`. Return whether the entry is finished."""
        try:
            await self._read(room, entry, inbounds)
        except ACCOUNT_ERRORS:
            raise
        except Rejected as error:
            log.warning("Cannot read all of %s. %s", room, error)
        except Exception as error:
            entry.fail(self._host.clock.now())
            if entry.end and entry.failures >= backlogs.HISTORY_TRIES:
                log.error("Gave up on the messages that are missing in %s. %s", room, error)
                return True
            is_expected = isinstance(error, HomeserverUnreachable)
            log.warning("Cannot read %s yet. %s", room, error, exc_info=not is_expected)
            return False
        return True

    async def _read(self, room: str, entry: BacklogEntry, inbounds: list[Inbound]) -> None:
        if entry.end:
            if entry.start:
                events = await history.gap(self._session, room, entry.start, entry.end)
            else:
                events = await history.since_invitation(self._session, room, entry.end)
            entry.events = [e for e in self._said(events) if e["event_id"] not in entry.known]
            entry.end, entry.failures = None, 0
        self._rooms.note(room, await self._session.room(room))
        while entry.events:
            if inbound := await self._event(room, entry.events[0], entry):
                inbounds.append(inbound)
            entry.events, entry.failures = entry.events[1:], 0

    async def _event(self, room: str, raw: Json, entry: BacklogEntry) -> Inbound | None:
        try:
            event = self._session.keys.decrypt(room, raw)
            sender, key = raw["sender"], _LOCKED + raw["event_id"]
            if event or entry.late or not (raw["content"] and self._rooms.allows_person(sender)):
                last = entry.failures + 1 >= backlogs.TRIES
                return await self._reader.read(room, event or raw, late=entry.late, last_try=last)
            if not self._memos.get(key):
                self._memos.set(key, {"room": room, "event": raw, "at": self._host.clock.now()})
        except HomeserverUnreachable:
            raise
        except Exception:  # or this one event would hold up its room for ever
            log.exception("The event %s in %s cannot be read.", raw.get("event_id"), room)
        return None
