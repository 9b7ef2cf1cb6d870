"""Orders and reports as lines of JSON, for an agent at the far end of a pipe."""

import json
from functools import cache
from typing import Any, get_args

from pydantic import ConfigDict, TypeAdapter

from runtime.protocols.agent import News, Order, Report

_KINDS = {kind.__name__: kind for kind in (*get_args(Order), *get_args(News))}


def encode_order(order: Order) -> str:
    return json.dumps(_tagged(order))


def decode_order(line: str | bytes) -> Order:
    order: Order = _untagged(json.loads(line))
    return order


def encode_report(report: Report) -> str:
    return json.dumps({"number": report.number, "about": report.about, **_tagged(report.news)})


def decode_report(line: str | bytes) -> Report:
    message = json.loads(line)
    return Report(message["number"], _untagged(message), message["about"])


def _tagged(value: Order | News) -> dict[str, Any]:
    name = type(value).__name__
    return {"type": name, "data": _adapter(name).dump_python((value,), mode="json")[0]}


def _untagged(message: dict[str, Any]) -> Any:
    return _adapter(message["type"]).validate_python([message["data"]])[0]


@cache
def _adapter(name: str) -> TypeAdapter[Any]:
    """Of a tuple, since pydantic takes no config for a bare dataclass."""
    config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
    return TypeAdapter(tuple[_KINDS[name]], config=config)  # type: ignore[valid-type]
