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
        """Itself, and all that it refers to or is made of."""
        if isinstance(schema, dict):
            yield schema
            parts = [each for key in ("oneOf", "anyOf", "allOf") for each in schema.get(key, ())]
            if "$ref" in schema:
                parts.append(self.named[schema["$ref"].rpartition("/")[2]])
            for each in parts:
                yield from self.forms(each)

    def methods(self, *names):
        every = (each["properties"] for name in names for each in self.named[name]["oneOf"])
        return {each["method"]["enum"][0]: each.get("params") for each in every}

    def has(self, hint, schema):
        forms, origin, arguments = [*self.forms(schema)], get_origin(hint), get_args(hint)
        if hint in (object, our_schema.Json, our_schema.Json | None):
            return True
        if origin in (Union, UnionType):
            return all(self.has(each, schema) for each in arguments)
        if origin is Literal:
            return {*arguments} <= {value for each in forms for value in each.get("enum", ())}
        if origin is list:
            return any(self.has(arguments[0], each["items"]) for each in forms if "items" in each)
        if not is_typeddict(hint):
            return any(JSON_TYPES[hint] in each.get("type", ()) for each in forms)
        fields = get_type_hints(hint)
        if len(kinds := get_args(fields.get("type"))) == 1:  # one of several kinds: only its own
            tag = {"enum": [*kinds]}.items()
            own = [e for e in forms if tag <= e.get("properties", {}).get("type", {}).items()]
            forms = [*self.forms({"anyOf": own})]
        objects = [each.get("properties", {}) for each in forms]
        found = {name: [each[name] for each in objects if name in each] for name in fields}
        return all(found[n] and self.has(each, {"anyOf": found[n]}) for n, each in fields.items())


@pytest.fixture(scope="module")
def schema(tmp_path_factory):
    folder = tmp_path_factory.mktemp("schema")
    generate = ["app-server", "generate-json-schema", "--experimental", "--out", folder]
    subprocess.run([bundled_codex_path(), *generate], env={"CODEX_HOME": folder}, check=True)
    text = (folder / "codex_app_server_protocol.schemas.json").read_text("utf-8")
    return Schema(json.loads(text)["definitions"])


def test_every_message(schema):
    params = schema.methods("ServerNotification", "ServerRequest")
    for method, kind in methods.MESSAGES.items():
        assert schema.has(get_type_hints(kind)["params"], params[method]), method
    assert {*methods.MESSAGES.values()} == {*methods.Message.__subclasses__()}


def test_every_answer(schema):
    calls = [each for each in vars(methods).values() if isinstance(each, methods.Call)]
    assert calls and {*calls} <= schema.methods("ClientRequest").keys()
    for call in calls:
        (answer,) = get_args(call.__orig_class__)
        assert schema.has(answer, schema.named[answer.__name__]), call


def test_a_field_that_codex_lacks_is_noticed(schema):
    def plan(**fields):
        hint = TypedDict("Plan", {"type": Literal["plan"], **fields})
        return schema.has(hint, schema.named["ThreadItem"])

    assert plan(text=str) and not plan(text=int) and not plan(command=str)
