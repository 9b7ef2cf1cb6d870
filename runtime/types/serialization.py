"""Converts orders and reports to and from JSON, for an agent that runs in another process."""

import json
from collections.abc import Iterable
from functools import cache
from typing import Any, get_args

from pydantic import ConfigDict, TypeAdapter

from .agent import AgentEvent, Order, Report


class Codec:
    """Converts instances of the given dataclasses to and from `{"type": ..., "data": ...}`."""

    def __init__(self, kinds: Iterable[type]) -> None:
        self._kinds = {kind.__name__: kind for kind in kinds}

    def dump(self, value: object) -> dict[str, Any]:
        name = type(value).__name__
        data = _adapter(self._kinds[name]).dump_python((value,), mode="json")[0]
        return {"type": name, "data": data}

    def load(self, message: dict[str, Any]) -> Any:
        return _adapter(self._kinds[message["type"]]).validate_python([message["data"]])[0]


_CODEC = Codec((*get_args(Order), *get_args(AgentEvent)))


def encode_order(order: Order) -> str:
    """Return an order as one line of JSON, without a line break."""
    return json.dumps(_CODEC.dump(order))


def decode_order(line: str | bytes) -> Order:
    order: Order = _CODEC.load(json.loads(line))
    return order


def encode_report(report: Report) -> str:
    """Return a report as one line of JSON, without a line break."""
    header = {"number": report.number, "about": report.order_id}
    return json.dumps(header | _CODEC.dump(report.event))


def decode_report(line: str | bytes) -> Report:
    message = json.loads(line)
    return Report(message["number"], _CODEC.load(message), message["about"])


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    """Return an adapter for a 1-tuple, because pydantic takes no config for a bare dataclass."""
    config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
    return TypeAdapter(tuple[kind], config=config)  # type: ignore[valid-type]
