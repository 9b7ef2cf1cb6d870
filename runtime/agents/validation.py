"""Checks each event from an agent against its declared types, before the engine acts on it."""

from functools import cache
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from ..types.agent import AgentEvent, Died, Ended, Request, Start, TerminalEvent


class InvalidEvent(Exception):
    """An agent reported a malformed event. The message omits the value, which may be secret."""


def validate(event: AgentEvent, order: Start | Request | None) -> AgentEvent:
    """Return the event with each field in its declared type: a list becomes a tuple, for example.

    `order` is the run or request that the event belongs to. Raises `InvalidEvent`.
    """
    kind: type = type(event)
    if (
        isinstance(order, Start)
        and isinstance(event, TerminalEvent)
        and not isinstance(event, Ended | Died)
    ):
        raise InvalidEvent(f"a run ends in Ended or Died, and not in {kind.__name__}")
    try:
        valid: AgentEvent = _adapter(kind).validate_python((event,))[0]
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join([kind.__name__, *map(str, first["loc"][1:])])
        given = type(first["input"]).__name__
        raise InvalidEvent(f"{field} is of type {given}. {first['msg']}") from None
    return valid


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    """Return an adapter for a 1-tuple, because pydantic takes no config for a bare dataclass."""
    config = ConfigDict(revalidate_instances="always")
    return TypeAdapter(tuple[kind], config=config)  # type: ignore[valid-type]
