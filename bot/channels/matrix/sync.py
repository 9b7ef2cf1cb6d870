"""Receives Matrix events by syncing with the homeserver, and passes their input to the engine.

The sync token advances only after everything before it is committed.
"""

import json
import logging
from math import ceil, inf

from ...runtime.types.channel import Host
from ...runtime.types.messages import Inbound
from ...runtime.utils.memos import POSITION
from . import backlog as backlogs
from . import history
from .addresses import MatrixRooms, RoomState
from .backlog import Backlog, BacklogEntry
from .client import ACCOUNT_ERRORS, HomeserverUnreachable, Json, RequestRejected, path
from .invitations import RoomInvitations
from .parser import MESSAGES, EventParser
from .session import MatrixSession

log = logging.getLogger(__name__)

POLL_S = 30
KEY_WAIT_S = 20  # how long to wait for a key that arrives after its message
_TIMELINE = 50  # the most events of one room in a sync. Earlier ones are fetched separately
_AWAITING_KEY_MEMO = "matrix:locked:"  # the messages that are waiting for their keys
_INPUT_TYPES = (*MESSAGES, "m.reaction")


def _filter() -> str:
    none = {"not_types": ["*"]}
    room = {"timeline": {"limit": _TIMELINE}, "ephemeral": none, "account_data": none}
    return json.dumps({"room": room, "presence": none, "account_data": none})


class Syncer:
    """Runs the syncs of one login session."""

    def __init__(
        self, session: MatrixSession, rooms: MatrixRooms, host: Host, started: float
    ) -> None:
        """`started` is the monotonic time at which the bot started."""
        self._started = started
        self._session = session
        self._client = session.client
        self._rooms = rooms
        self._host = host
        self._memos = host.memos
        self._parser = EventParser(session, rooms, host)
        self._invitations = RoomInvitations(session, rooms, host)
        self._position = f"{POSITION}matrix {session.user}"
        self._caught_up = False  # whether the previous sync was processed to its end

    async def sync_once(self) -> None:
        """Run one sync and process it. If this is interrupted, the next sync repeats its events."""
        since, keys = self._memos.get(self._position), self._session.keys
        backlog = backlogs.load(self._memos, self._session.user)
        batch = await self._sync(since, backlog)
        self._parser.rewind()
        keys.process_sync(batch)
        finished_memos = self._queue_decryptable(backlog)
        self._queue_events(batch, since, backlog)
        # A call for a failing room may take until its timeout, so the other rooms go first.
        for room in sorted(
            backlog, key=lambda room: any(entry.failures for entry in backlog[room])
        ):
            await self._drain(room, backlog[room])

        # Nothing is awaited between these writes, so they are one commit.
        self._invitations.record(batch.get("rooms", {}))
        self._parser.save()
        backlogs.save(self._memos, self._session.user, backlog)
        for key in finished_memos:
            self._memos.set(key, None)
        if batch["next_batch"] != since:
            self._memos.set(self._position, batch["next_batch"])

        await self._invitations.accept()
        await keys.publish()
        try:
            await keys.repair_sessions()
        except (HomeserverUnreachable, RequestRejected) as error:
            # This affects only some people's devices.
            log.warning("Cannot renew the keys shared with a device. %s", error)
        self._caught_up = True

    async def _sync(self, since: str | None, backlog: Backlog) -> Json:
        """Wait for new events, but only until the next retry is due."""
        if not self._caught_up:
            max_wait_s = 0
        elif self._memos.under(_AWAITING_KEY_MEMO):
            max_wait_s = 1
        else:
            max_wait_s = POLL_S
        wait_s = backlogs.wait_s(backlog, self._host.clock.now(), max_wait_s)
        wait_s = min(wait_s, self._invitations.wait_s())
        self._caught_up = False
        query = {"filter": _filter(), "timeout": str(ceil(wait_s * 1000))}
        return await self._client.get(
            path("sync"), query | ({"since": since} if since else {}), wait_s
        )

    # Queueing

    def _queue_decryptable(self, backlog: Backlog) -> list[str]:
        """Queue the messages whose keys have arrived or are overdue, and return their memo keys."""
        memo_keys = []
        for event_id, pending in self._memos.under(_AWAITING_KEY_MEMO).items():
            room, raw = pending["room"], pending["event"]
            overdue = not 0 <= self._host.clock.now() - pending["at"] < KEY_WAIT_S
            if overdue or self._has_key(room, raw):
                backlog.setdefault(room, []).append(BacklogEntry([raw], late=True))
                memo_keys.append(_AWAITING_KEY_MEMO + event_id)
        return memo_keys

    def _has_key(self, room: str, raw: Json) -> bool:
        try:
            return self._session.keys.decrypt(room, raw) is not None
        except Exception:  # the plaintext is not an event, which `_parse_event` will log
            return True

    def _queue_events(self, batch: Json, since: str | None, backlog: Backlog) -> None:
        """Add each room's new events to its backlog, after any history that the sync left out."""
        rooms = batch.get("rooms", {})
        for room in rooms.get("leave", {}):
            self._session.room_changed(room)
            self._rooms.update(room, RoomState({}))
            backlog.pop(room, None)
        for room, updates in rooms.get("join", {}).items():
            timeline, queue = updates.get("timeline", {}), backlog.setdefault(room, [])
            state, events = updates.get("state", {}).get("events", []), timeline.get("events", [])
            if changed := any("state_key" in event for event in state + events):
                self._session.room_changed(room)
            if not since:
                events = self._since_start(events)
            elif (joined := history.after_join(state, events, self._session.user)) is not None:
                events, known = joined, [event["event_id"] for event in joined]
                queue.append(BacklogEntry(end=batch["next_batch"], known=known))
            elif timeline.get("limited"):
                queue.append(BacklogEntry(start=since, end=timeline["prev_batch"]))
            if (relevant := self._relevant(events)) or changed:
                queue.append(BacklogEntry(relevant))

    def _since_start(self, events: list[Json]) -> list[Json]:
        """Return the events sent since the bot started, so that a first sync answers no history.

        Comparing ages means that the server's clock need not agree with this machine's.
        """
        running_ms = (self._host.clock.monotonic() - self._started) * 1000
        return [event for event in events if event.get("unsigned", {}).get("age", inf) < running_ms]

    def _relevant(self, events: list[Json]) -> list[Json]:
        """Return what the bot and allowed people have sent since the bot was invited."""
        relevant: list[Json] = []
        me = self._session.user
        for event in events:
            if history.membership(event, me) == "invite":
                relevant.clear()
            elif event["type"] in _INPUT_TYPES and not history.was_outside(event):
                relevant.append(event)
        return [
            event
            for event in relevant
            if event["sender"] == me or self._rooms.allows_person(event["sender"])
        ]

    # Processing

    async def _drain(self, room: str, queue: list[BacklogEntry]) -> None:
        """Pass a room's entries to the engine in order, leaving those that must wait queued."""
        inbounds: list[Inbound] = []
        waiting: list[BacklogEntry] = []
        blocked = False
        for entry in queue:
            is_due = not entry.wait_s(self._host.clock.now()) and (entry.late or not blocked)
            if not (is_due and await self._try_entry(room, entry, inbounds)):
                waiting.append(entry)
                blocked |= not entry.late
        if inbounds:
            await self._host.accept(inbounds)
        queue[:] = waiting

    async def _try_entry(self, room: str, entry: BacklogEntry, inbounds: list[Inbound]) -> bool:
        """Add the entry's input to `inbounds`, and return whether the entry is finished."""
        try:
            await self._process_entry(room, entry, inbounds)
        except ACCOUNT_ERRORS:
            raise
        except RequestRejected as error:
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

    async def _process_entry(self, room: str, entry: BacklogEntry, inbounds: list[Inbound]) -> None:
        if entry.end:
            if entry.start:
                events = await history.gap(self._session, room, entry.start, entry.end)
            else:
                events = await history.since_invitation(self._session, room, entry.end)
            entry.events = [
                event for event in self._relevant(events) if event["event_id"] not in entry.known
            ]
            entry.end, entry.failures = None, 0
        self._rooms.update(room, state := await self._session.room(room))
        if self._rooms.is_visitors_group(room, state):
            log.info("Leaving %s, because visitors may write only in a direct chat.", room)
            await self._client.call("POST", path("rooms", room, "leave"), {})
            return
        while entry.events:
            if inbound := await self._parse_event(room, entry.events[0], entry):
                inbounds.append(inbound)
            entry.events, entry.failures = entry.events[1:], 0

    async def _parse_event(self, room: str, raw: Json, entry: BacklogEntry) -> Inbound | None:
        """Return an event's input, if any. A message whose key is missing is set aside to wait."""
        try:
            event = self._session.keys.decrypt(room, raw)
            sender, key = raw["sender"], _AWAITING_KEY_MEMO + raw["event_id"]
            is_wanted = raw["content"] and self._rooms.allows_sender(sender, room)
            if event or entry.late or not is_wanted:
                last = entry.failures + 1 >= backlogs.TRIES
                return await self._parser.parse(room, event or raw, late=entry.late, last_try=last)
            if not self._memos.get(key):
                self._memos.set(key, {"room": room, "event": raw, "at": self._host.clock.now()})
        except HomeserverUnreachable:
            raise
        except Exception:  # otherwise this one event would block its room forever
            log.exception("The event %s in %s cannot be read.", raw.get("event_id"), room)
        return None
