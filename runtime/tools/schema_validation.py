"""Validates the JSON Schema of a tool's arguments, and converts it to a form that agents accept.

Every tool is sent with every model request, so one schema that the agent or its provider refuses
would fail every turn of every conversation.
"""

import json
import math
import re
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any
from urllib.parse import unquote

MAX_DEPTH = 64  # objects and arrays, one inside the other
MAX_CHARS = 100_000  # as JSON

_COMBINATORS = ("allOf", "anyOf", "oneOf")
_SCHEMA_MAPS = ("properties", "$defs", "definitions")
_NOT_AT_THE_TOP = (*_COMBINATORS, "$ref", "enum", "const", "not")
_ARGUMENT_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")

Schema = dict[str, Any]


class Unsupported(ValueError):
    """The schema uses a form that agents refuse, but it is small enough to be given as text."""


def usable_schema(schema: object) -> Schema:
    """Return a copy of a schema that agents accept, or raise `ValueError` with the reason.

    The copy may allow more than the original did, so the tool must still check its arguments.
    """
    copy = _json_copy(schema, MAX_DEPTH)
    if len(json.dumps(copy, ensure_ascii=False)) > MAX_CHARS:
        raise ValueError(f"its schema is longer than {MAX_CHARS:,} characters")
    if not isinstance(copy, dict) or not _allows_objects(copy):
        raise ValueError("its schema does not describe an object of named arguments")
    _check_keywords(copy)
    _check_references(copy)
    flat = _flatten(copy)
    _check_references(flat)  # a $ref may have pointed into a combinator that is now gone
    for name in flat.get("properties", {}):
        if not _ARGUMENT_NAME.fullmatch(name):
            raise Unsupported(f"some providers refuse the argument name {name[:80]!r}")
    return flat


def _json_copy(value: object, depth: int) -> Any:
    """Deep-copy a JSON value, and replace the numbers that some JSON parsers refuse."""
    if isinstance(value, dict | list | tuple) and not depth:
        raise ValueError(f"its schema is nested more than {MAX_DEPTH} levels deep")
    match value:
        case dict():
            return {str(key): _json_copy(item, depth - 1) for key, item in value.items()}
        case list() | tuple():
            return [_json_copy(item, depth - 1) for item in value]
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
    """Raise `Unsupported` for a keyword in a form that agents cannot read.

    Agents read only a subset of JSON Schema. For example, they refuse the `items: []` that zod
    writes for a tuple.
    """
    for node in _walk(schema):
        for key, value in node.items():
            if not _is_supported(key, value):
                raise Unsupported(f"its schema uses {key!r} in a form that is not supported")


def _is_supported(key: str, value: object) -> bool:
    match key:
        case _ if key in _SCHEMA_MAPS:
            return isinstance(value, dict) and all(map(_is_schema, value.values()))
        case _ if key in _COMBINATORS:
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


def _walk(schema: object) -> Iterator[Schema]:
    """Yield a schema and all its subschemas.

    A node's children are read only after it has been yielded, so the caller can validate it first.
    """
    stack = [schema]
    while stack:
        if isinstance(node := stack.pop(), dict):
            yield node
            stack += (child for key in _SCHEMA_MAPS for child in node.get(key, {}).values())
            stack += (child for key in _COMBINATORS for child in node.get(key, []))
            stack += (node.get("items"), node.get("additionalProperties"))


def _check_references(root: Schema) -> None:
    """Raise `Unsupported` for a `$ref` that is dangling or circular.

    A recursive type, such as a tree, is fine. A schema that is defined as itself is not.
    """
    graph = {
        id(node): [id(other) for other in _applied_schemas(node, root)] for node in _walk(root)
    }
    if not all(other in graph for others in graph.values() for other in others):
        raise Unsupported("its schema has a $ref to something that is no schema")
    try:
        TopologicalSorter(graph).prepare()
    except CycleError:
        raise Unsupported("its schema has a $ref that leads in a circle") from None


def _applied_schemas(schema: Schema, root: Schema) -> list[Schema]:
    """Return the schemas that apply to the same value as this one, by combinator or `$ref`."""
    others = [other for key in _COMBINATORS for other in schema.get(key, [])]
    if "$ref" in schema:
        others.append(_resolve(schema["$ref"], root))
    return [other for other in others if isinstance(other, dict)]


def _resolve(reference: str, root: Schema) -> Any:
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


def _flatten(root: Schema) -> Schema:
    """Merge top-level combinators and `$ref` into the single object that providers require."""
    flat = {key: value for key, value in root.items() if key not in _NOT_AT_THE_TOP}
    parts, seen = [root], {id(root)}
    for part in parts:  # the list grows during the loop
        for other in _applied_schemas(part, root):
            if id(other) not in seen:
                seen.add(id(other))
                parts.append(other)
    if len(parts) > 1:
        forms: dict[str, dict[str, Any]] = {}
        for part in parts:
            for name, form in part.get("properties", {}).items():
                forms.setdefault(name, {})[json.dumps(form)] = form
        flat["properties"] = {name: _any_of([*found.values()]) for name, found in forms.items()}
        flat["required"] = sorted(_always_required(root) & forms.keys())
        flat.pop("additionalProperties", None)
    return flat | {"type": "object"}


def _any_of(forms: list[Any]) -> Any:
    return forms[0] if len(forms) == 1 else {"anyOf": forms}


def _always_required(root: Schema) -> set[str]:
    """Return the arguments that every alternative of the schema requires.

    It looks only one level down, so it may miss a name but never requires one too many.
    """

    def names(part: Any) -> set[str]:
        if isinstance(part, dict) and "$ref" in part and "required" not in part:
            part = _resolve(part["$ref"], root)
        return set(part.get("required", [])) if isinstance(part, dict) else set()

    required = names(root).union(*map(names, root.get("allOf", [])))
    for key in ("anyOf", "oneOf"):
        if key in root:
            required |= set.intersection(*map(names, root[key]))
    return required
