"""Checks an agent's news against its declared types, before the engine acts on it."""

from functools import cache
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from ..types.agent import AgentEvent, Died, Ended, Request, Start, TerminalEvent


class InvalidEvent(Exception):
    """The message names the field and its type. It leaves out the value, which may be secret."""


def validate(news: AgentEvent, order: Start | Request | None) -> AgentEvent:
    """Return the news with each field in its declared type: a list becomes a tuple, for example.

    `order` began the exchange that the news is about. Raises `InvalidEvent`.
    """
    kind: type = type(news)
    if (
        isinstance(order, Start)
        and isinstance(news, TerminalEvent)
        and not isinstance(news, Ended | Died)
    ):
        raise InvalidEvent(f"a run ends in Ended or Died, and not in {kind.__name__}")
    try:
        valid: AgentEvent = _adapter(kind).validate_python((news,))[0]
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join([kind.__name__, *map(str, first["loc"][1:])])
        given = type(first["input"]).__name__
        raise InvalidEvent(f"{field} is of type {given}. {first['msg']}") from None
    return valid


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    """The adapter is for a 1-tuple, because pydantic takes no config for a bare dataclass."""
    config = ConfigDict(revalidate_instances="always")
    return TypeAdapter(tuple[kind], config=config)  # type: ignore[valid-type]
