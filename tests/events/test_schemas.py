"""How a tool's JSON Schema is validated and converted for the agents."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from lastword.runtime.tools.schema_validation import Unsupported, usable_schema
from tests.events.helpers import arguments, nested

TEXT = {"type": "string"}


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


def test_a_top_level_combinator_becomes_one_object():
    add = arguments(op={"const": "add"}, text=TEXT) | {"required": ["op", "text"]}
    drop = arguments(op={"const": "drop"}, id=TEXT) | {"required": ["op", "id"]}
    merged = {"op": {"anyOf": [{"const": "add"}, {"const": "drop"}]}, "text": TEXT, "id": TEXT}
    for key in ("oneOf", "anyOf"):
        assert usable_schema({key: [add, drop]}) == arguments(**merged) | {"required": ["op"]}
    assert usable_schema({"allOf": [add, drop]})["required"] == ["id", "op", "text"]


@pytest.mark.parametrize(
    "schema", [{}, {"type": ["object", "null"]}, {"enum": [{}]}, {"not": {"required": ["a"]}}]
)
def test_the_top_level_is_always_a_plain_object(schema):
    assert usable_schema(schema) == {"type": "object"}


def test_a_recursive_model_keeps_its_arguments():
    class Tree(BaseModel):
        name: str
        children: list["Tree"] = []

    schema = usable_schema(Tree.model_json_schema())
    assert (list(schema["properties"]), schema["required"]) == (["name", "children"], ["name"])
    assert schema["properties"]["children"]["items"] == ref("Tree") and "$ref" not in schema


def test_references_are_followed_once_each():
    doubling = {f"d{n}": {"anyOf": [ref(f"d{n + 1}")] * 2} for n in range(1000)}
    schema = ref("d0") | {"$defs": doubling | {"d1000": arguments(a=TEXT)}}
    assert usable_schema(schema)["properties"] == {"a": TEXT}


@pytest.mark.parametrize(
    ("schema", "reason", "fit_for_text"),
    [
        (nested(70), "more than 64 levels", False),
        (arguments(a={"enum": ["x" * 100_000]}), "longer than 100,000", False),
        ({"type": "array"}, "does not describe an object", False),
        (None, "does not describe an object", False),
        (arguments(a={"default": b"x"}), "holds a bytes", False),
        (arguments(a={"items": [TEXT]}), "uses 'items'", True),
        (arguments(a=ref("a")) | {"$defs": {"a": ref("b"), "b": ref("a")}}, "circle", True),
        ({"anyOf": [{"$ref": "#"}]}, "circle", True),
        (arguments(a=ref("gone")), "leads nowhere", True),
        (arguments(a={"$ref": "other.json#/properties"}), "leads nowhere", True),
        ({"oneOf": [arguments(a=TEXT, b={"$ref": "#/oneOf/0/properties/a"})]}, "nowhere", True),
        (arguments(**{"$filter": TEXT}), "argument name '.filter'", True),
    ],
)
def test_a_refused_schema_gives_the_reason(schema, reason, fit_for_text):
    with pytest.raises(ValueError, match=reason) as refusal:
        usable_schema(schema)
    assert isinstance(refusal.value, Unsupported) == fit_for_text


KEYS = "type properties $defs oneOf allOf items required enum not $ref a"
LEAVES = ["object", "a", "#", "#/$defs/a", "#/oneOf/0", "#/not", True, None, 10**400, float("nan")]


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(
    st.recursive(
        st.sampled_from(LEAVES),
        lambda part: (
            st.lists(part, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), part)
        ),
        max_leaves=8,
    )
)
def test_any_json_is_either_a_usable_schema_or_refused(schema):
    try:
        usable = usable_schema(schema)
    except ValueError:
        return
    assert usable["type"] == "object" and not {"oneOf", "allOf", "enum", "not"} & set(usable)
    assert usable_schema(json.loads(json.dumps(usable, allow_nan=False))) == usable
