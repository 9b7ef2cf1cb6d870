"""Parses JSON from other programs, even if its nesting or its integers exceed Python's limits."""

import json
import re
from typing import Any

DEPTH = 150  # above what a model's arguments reach, and within what pydantic can parse
TOO_DEEP = "[nested too deeply]"

_STRING_OR_BRACKET = re.compile(rb'"[^"]*"?|([\[{])|([\]}])')


def loads(data: bytes) -> Any:
    """Parse JSON, cutting off very deep nesting. Raise `ValueError` if it is not JSON."""
    return json.loads(shallow(data), parse_int=_integer)


def shallow(data: bytes) -> bytes:
    """Return the JSON with `TOO_DEEP` in place of each object or array nested beyond `DEPTH`."""
    if data.count(b"[") + data.count(b"{") <= DEPTH:
        return data
    unescaped = data.replace(b"\\\\", b"__").replace(b'\\"', b"__")  # This keeps offsets intact.
    kept, start, depth = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(unescaped):
        if token[1]:
            depth += 1
            if depth == DEPTH + 1:
                kept += [data[start : token.start()], f'"{TOO_DEEP}"'.encode()]
        elif token[2]:
            depth -= 1
            if depth == DEPTH:
                start = token.end()
    return b"".join(kept if depth > DEPTH else [*kept, data[start:]])


def _integer(digits: str) -> int | str:
    try:
        return int(digits)
    except ValueError:  # Python refuses thousands of digits, which would take quadratic time
        return digits
