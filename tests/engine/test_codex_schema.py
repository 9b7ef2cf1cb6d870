"""The types of Codex's messages agree with the schema that the pinned Codex generates."""

import json
import subprocess
from types import NoneType, UnionType
from typing import Literal, TypedDict, Union, get_args, get_origin, get_type_hints, is_typeddict

import pytest
from codex_cli_bin import bundled_codex_path

from lastword.runtime.agents.codex import methods
from lastword.runtime.agents.codex import schema as our_schema

JSON_TYPES = {str: "string", int: "integer", bool: "boolean", NoneType: "null"}


class Schema:
    def __init__(self, definitions):
        self.named = definitions | definitions["v2"]

    def forms(self, schema):
        """Yield a schema, and every schema that it refers to or is composed of."""
        if isinstance(schema, dict):
            yield schema
            parts = [part for key in ("oneOf", "anyOf", "allOf") for part in schema.get(key, ())]
            if "$ref" in schema:
                parts.append(self.named[schema["$ref"].rpartition("/")[2]])
            for part in parts:
                yield from self.forms(part)

    def methods(self, *names):
        variants = (
            variant["properties"] for name in names for variant in self.named[name]["oneOf"]
        )
        return {variant["method"]["enum"][0]: variant.get("params") for variant in variants}

    def has(self, hint, schema):
        """Return whether a JSON schema offers everything that a type hint declares."""
        forms, origin, arguments = [*self.forms(schema)], get_origin(hint), get_args(hint)
        if hint in (object, our_schema.Json, our_schema.Json | None):
            return True
        if origin in (Union, UnionType):
            return all(self.has(argument, schema) for argument in arguments)
        if origin is Literal:
            return {*arguments} <= {value for form in forms for value in form.get("enum", ())}
        if origin is list:
            return any(self.has(arguments[0], form["items"]) for form in forms if "items" in form)
        if not is_typeddict(hint):
            return any(JSON_TYPES[hint] in form.get("type", ()) for form in forms)
        fields = get_type_hints(hint)
        # A tagged type is compared only with the variant that has its tag.
        if len(kinds := get_args(fields.get("type"))) == 1:
            tag = {"enum": [*kinds]}.items()
            tagged = [
                form for form in forms if tag <= form.get("properties", {}).get("type", {}).items()
            ]
            forms = [*self.forms({"anyOf": tagged})]
        objects = [form.get("properties", {}) for form in forms]
        found = {
            name: [properties[name] for properties in objects if name in properties]
            for name in fields
        }
        return all(found[n] and self.has(field, {"anyOf": found[n]}) for n, field in fields.items())


@pytest.fixture(scope="module")
def schema(tmp_path_factory):
    folder = tmp_path_factory.mktemp("schema")
    generate = ["app-server", "generate-json-schema", "--experimental", "--out", folder]
    subprocess.run([bundled_codex_path(), *generate], env={"CODEX_HOME": folder}, check=True)
    text = (folder / "codex_app_server_protocol.schemas.json").read_text("utf-8")
    return Schema(json.loads(text)["definitions"])


def test_every_message_type_matches_the_schema(schema):
    params = schema.methods("ServerNotification", "ServerRequest")
    for method, kind in methods.MESSAGES.items():
        assert schema.has(get_type_hints(kind)["params"], params[method]), method
    assert {*methods.MESSAGES.values()} == {*methods.Message.__subclasses__()}


def test_every_response_type_matches_the_schema(schema):
    calls = [value for value in vars(methods).values() if isinstance(value, methods.Method)]
    assert calls and {*calls} <= schema.methods("ClientRequest").keys()
    for call in calls:
        (answer,) = get_args(call.__orig_class__)
        assert schema.has(answer, schema.named[answer.__name__]), call


def test_a_field_that_codex_lacks_is_noticed(schema):
    def plan(**fields):
        hint = TypedDict("Plan", {"type": Literal["plan"], **fields})
        return schema.has(hint, schema.named["ThreadItem"])

    assert plan(text=str) and not plan(text=int) and not plan(command=str)
