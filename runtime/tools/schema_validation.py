"""Vets the JSON Schema of a tool's arguments.

Every tool goes with every request, so one schema that the agent or its provider refuses fails
every turn of every conversation.
"""

import json
import math
import re
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any
from urllib.parse import unquote

DEPTH = 64  # objects and arrays, one inside the other
CHARS = 100_000  # as JSON

_CHOICES = ("allOf", "anyOf", "oneOf")
_MAPS = ("properties", "$defs", "definitions")
_NOT_AT_THE_TOP = (*_CHOICES, "$ref", "enum", "const", "not")
_ARGUMENT_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")

Schema = dict[str, Any]


class Unsupported(ValueError):
    """The schema is within the limits, so a model could still be given it as text."""


def usable_schema(schema: object) -> Schema:
    """A copy that can be offered, or a `ValueError` with the reason.

    It may allow more than the original did, so the tool still checks its own arguments.
    """
    copy = _plain(schema, DEPTH)
    if len(json.dumps(copy, ensure_ascii=False)) > CHARS:
        raise ValueError(f"its schema is longer than {CHARS:,} characters")
    if not isinstance(copy, dict) or not _allows_objects(copy):
        raise ValueError("its schema does not describe an object of named arguments")
    _check_keywords(copy)
    _check_references(copy)
    flat = _flattened(copy)
    _check_references(flat)  # one may have pointed into a choice that is gone
    for name in flat.get("properties", {}):
        if not _ARGUMENT_NAME.fullmatch(name):
            raise Unsupported(f"some providers refuse the argument name {name[:80]!r}")
    return flat


def _plain(value: object, depth: int) -> Any:
    """With only the numbers that every JSON parser takes."""
    if isinstance(value, dict | list | tuple) and not depth:
        raise ValueError(f"its schema is nested more than {DEPTH} levels deep")
    match value:
        case dict():
            return {str(key): _plain(each, depth - 1) for key, each in value.items()}
        case list() | tuple():
            return [_plain(each, depth - 1) for each in value]
        case int() if not -(2**63) <= value < 2**64:
            return float(value) if value.bit_length() < 1024 else None
        case float() if not math.isfinite(value):
            return None
        case str() | int() | float() | None:
            return value
    raise ValueError(f"its schema holds a {type(value).__name__}, which is not JSON")


def _allows_objects(schema: Schema) -> bool:
    kind = schema.get("type", "object")
    return "object" in (kind if isinstance(kind, list) else [kind])


def _check_keywords(schema: object) -> None:
    """Agents read a part of JSON Schema: no tuples, for one, which zod writes as `items: []`."""
    for each in _within(schema):
        for key, value in each.items():
            if not _fits(key, value):
                raise Unsupported(f"its schema uses {key!r} in a form that is not supported")


def _fits(key: str, value: object) -> bool:
    match key:
        case _ if key in _MAPS:
            return isinstance(value, dict) and all(map(_is_schema, value.values()))
        case _ if key in _CHOICES:
            return isinstance(value, list) and bool(value) and all(map(_is_schema, value))
        case "items" | "additionalProperties":
            return _is_schema(value)
        case "required":
            return (
                isinstance(value, list)
                and all(isinstance(name, str) for name in value)
                and len(set(value)) == len(value)
            )
        case "enum":
            return isinstance(value, list) and bool(value)
        case "description" | "$ref":
            return isinstance(value, str)
        case "minItems":
            return type(value) is int and value >= 0
        case "encrypted":
            return isinstance(value, bool)
    return True


def _is_schema(value: object) -> bool:
    return isinstance(value, dict | bool)


def _within(schema: object) -> Iterator[Schema]:
    """Itself, and then its parts. A schema's parts are read only after it has been yielded."""
    waiting = [schema]
    while waiting:
        if isinstance(each := waiting.pop(), dict):
            yield each
            waiting += (part for key in _MAPS for part in each.get(key, {}).values())
            waiting += (part for key in _CHOICES for part in each.get(key, []))
            waiting += (each.get("items"), each.get("additionalProperties"))


def _check_references(root: Schema) -> None:
    """A tree that holds trees is fine. A schema that simply is itself means nothing."""
    graph = {id(each): [id(other) for other in _same_value(each, root)] for each in _within(root)}
    if not all(other in graph for others in graph.values() for other in others):
        raise Unsupported("its schema has a $ref to something that is no schema")
    try:
        TopologicalSorter(graph).prepare()
    except CycleError:
        raise Unsupported("its schema has a $ref that leads in a circle") from None


def _same_value(schema: Schema, root: Schema) -> list[Schema]:
    """The other schemas that speak of the very value that this one describes."""
    others = [each for key in _CHOICES for each in schema.get(key, [])]
    if "$ref" in schema:
        others.append(_target(schema["$ref"], root))
    return [each for each in others if isinstance(each, dict)]


def _target(reference: str, root: Schema) -> Any:
    start, *steps = unquote(reference).split("/")
    found: Any = root if start == "#" else None
    try:
        for step in steps:
            key = step.replace("~1", "/").replace("~0", "~")
            found = found[int(key) if isinstance(found, list) else key]
    except (LookupError, TypeError, ValueError):
        found = None
    if not _is_schema(found):
        raise Unsupported(f"its schema has a $ref that leads nowhere: {reference[:80]!r}")
    return found


def _flattened(root: Schema) -> Schema:
    """Providers want one plain object at the top, so it gets the arguments of every choice."""
    flat = {key: value for key, value in root.items() if key not in _NOT_AT_THE_TOP}
    parts, seen = [root], {id(root)}
    for part in parts:  # grows
        for other in _same_value(part, root):
            if id(other) not in seen:
                seen.add(id(other))
                parts.append(other)
    if len(parts) > 1:
        forms: dict[str, dict[str, Any]] = {}
        for part in parts:
            for name, form in part.get("properties", {}).items():
                forms.setdefault(name, {})[json.dumps(form)] = form
        flat["properties"] = {name: _any_of(list(each.values())) for name, each in forms.items()}
        flat["required"] = sorted(_always_required(root) & forms.keys())
        flat.pop("additionalProperties", None)
    return flat | {"type": "object"}


def _any_of(forms: list[Any]) -> Any:
    return forms[0] if len(forms) == 1 else {"anyOf": forms}


def _always_required(root: Schema) -> set[str]:
    """Looks one level down, which may miss a name but never demands one too many."""

    def names(part: Any) -> set[str]:
        if isinstance(part, dict) and "$ref" in part and "required" not in part:
            part = _target(part["$ref"], root)
        return set(part.get("required", [])) if isinstance(part, dict) else set()

    required = names(root).union(*map(names, root.get("allOf", [])))
    for key in ("anyOf", "oneOf"):
        if key in root:
            required |= set.intersection(*map(names, root[key]))
    return required
