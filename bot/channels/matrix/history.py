"""Fetches the events of a Matrix room that a sync left out."""

from collections.abc import AsyncIterator

from .client import HomeserverUnreachable, Json, path
from .session import MatrixSession


def membership(event: Json, user: str) -> str | None:
    """Return the membership that the event gives this user, such as "invite" or "join"."""
    if (event.get("type"), event.get("state_key")) != ("m.room.member", user):
        return None
    return str(event.get("content", {}).get("membership"))


def was_outside(event: Json) -> bool:
    """Return whether the bot was neither invited nor joined when the event was sent."""
    return bool(event.get("unsigned", {}).get("membership") == "leave")


def after_join(state: list[Json], timeline: list[Json], user: str) -> list[Json] | None:
    """If a sync shows that the user has just joined, return the timeline since then."""
    for index, event in reversed([*enumerate(state + timeline)]):
        before = event.get("unsigned", {}).get("prev_content")
        was_joined = isinstance(before, dict) and before.get("membership") == "join"
        if membership(event, user) == "join" and not was_joined:  # not just a change of name
            return timeline[max(0, index + 1 - len(state)) :]
    return None


async def gap(session: MatrixSession, room: str, start: str, end: str) -> list[Json]:
    """Return the events between two sync tokens, oldest first."""
    return [event async for event in _events(session, room, start, {"dir": "f", "to": end})]


async def since_invitation(session: MatrixSession, room: str, end: str) -> list[Json]:
    """Return the events from the bot's invitation on, oldest first.

    Another server sends nothing but the invitation until the bot has joined. Synapse fetches the
    rest only when it is asked to read backwards, and gives what it has if that fails.
    """
    events: list[Json] = []
    async for event in _events(session, room, end, {"dir": "b"}):
        is_first = (event.get("type"), event.get("state_key")) == ("m.room.create", "")
        if is_first or was_outside(event) or membership(event, session.user) == "invite":
            return events[::-1]
        events.append(event)
    raise HomeserverUnreachable("it has not fetched the room's history from the other server")


async def _events(
    session: MatrixSession, room: str, start: str | None, query: dict[str, str]
) -> AsyncIterator[Json]:
    while start:
        span = query | {"from": start, "limit": "100"}
        page = await session.client.get(path("rooms", room, "messages"), span)
        for event in page["chunk"]:
            yield event
        start = page.get("end") if page.get("end") != start else None
