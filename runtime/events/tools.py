"""Offers a server's tools in a form that Codex accepts. One that it refused would stop every
thread from starting, in all conversations."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from runtime.prompting.envelope import defuse
from runtime.prompting.wording import Wording
from runtime.protocols.agent import Tool, ToolResult, Toolset
from runtime.support.secrets import scrub, scrub_json

RESULT_CHARS = 64_000
_NAME_CHARS = 60  # with room for a number, within the 64 that providers allow
_DESCRIPTION_CHARS = 1024  # of a namespace

Listing = Mapping[str, Any]
"""What a server says of itself, as JSON: its `instructions`, and its `tools` sorted by name."""


def listing(instructions: str | None, tools: Iterable[Mapping[str, Any]]) -> Listing:
    by_name = {
        tool["name"]: {"description": tool.get("description", ""), "schema": tool["inputSchema"]}
        for tool in tools
    }
    ordered = [{"name": name, **by_name[name]} for name in sorted(by_name)]
    clean: Listing = scrub_json({"instructions": instructions or "", "tools": ordered})
    return clean


def safe_names(names: Iterable[str], prefix: str = "") -> dict[str, str]:
    """From a safe name to the real one. Code mode reads `-` as `_`, so only `_` is used."""
    safe: dict[str, str] = {}
    for name in names:
        stem = prefix + re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")
        stem = {"": "tool", "mcp": "mcp_tool"}.get(stem, stem)[:_NAME_CHARS]
        candidate, number = stem, 1
        while candidate in safe:
            number += 1
            candidate = f"{stem}_{number}"
        safe[candidate] = name
    return safe


def tool_names(listed: Listing) -> dict[str, str]:
    return safe_names(tool["name"] for tool in listed["tools"])


def toolset(namespace: str, source: str, listed: Listing, wording: Wording) -> Toolset:
    about = wording("sources.toolset", source=source)
    preface = ""
    if listed["instructions"]:
        advice = wording("sources.instructions", text=defuse(listed["instructions"]))
        if len(about) + 1 + len(advice) <= _DESCRIPTION_CHARS:
            about += f"\n{advice}"
        else:
            preface = f"{advice}\n\n"  # a tool's description has no such limit
    tools = []
    for name, tool in zip(tool_names(listed), listed["tools"], strict=True):
        description, schema = preface + defuse(tool["description"]), tool["schema"]
        if not _readable(schema):
            description += "\n" + wording("sources.schema", schema=defuse(json.dumps(schema)))
            schema = {"type": "object", "additionalProperties": True}
        tools.append(Tool(name, description, schema))
        preface = ""
    return Toolset(namespace, about[:_DESCRIPTION_CHARS], tuple(tools))


def _readable(schema: Any) -> bool:
    """Codex reads a part of JSON Schema: no tuples, for one, which zod writes as `items: []`."""
    if not isinstance(schema, dict):
        return isinstance(schema, bool)
    for key, value in schema.items():
        match key:
            case "properties" | "$defs" | "definitions":
                fits = isinstance(value, dict) and all(map(_readable, value.values()))
            case "anyOf" | "oneOf" | "allOf":
                fits = isinstance(value, list) and all(map(_readable, value))
            case "items" | "additionalProperties":
                fits = _readable(value)
            case "required":
                fits = isinstance(value, list) and all(isinstance(name, str) for name in value)
            case "enum":
                fits = isinstance(value, list)
            case "description" | "$ref":
                fits = isinstance(value, str)
            case "minItems":
                fits = type(value) is int and value >= 0
            case "encrypted":
                fits = isinstance(value, bool)
            case _:
                fits = True
        if not fits:
            return False
    return True


def result(reply: Mapping[str, Any], wording: Wording) -> ToolResult:
    """A `tools/call` result, for the model."""
    texts, images = [], []
    for block in reply["content"]:
        match block:
            case {"type": "text", "text": text} | {"resource": {"text": text}}:
                texts.append(text)
            case {"type": "image", "mimeType": kind, "data": data}:
                images.append(f"data:{kind};base64,{data}")
            case {"type": "resource_link", "uri": uri}:
                texts.append(uri)
            case _:
                texts.append(wording("sources.left_out", kind=block["type"]))
    if not texts and "structuredContent" in reply:
        texts.append(json.dumps(reply["structuredContent"], ensure_ascii=False))
    text = scrub("\n".join(texts))
    if len(text) > RESULT_CHARS:
        text = f"{text[:RESULT_CHARS]}\n{wording('sources.cut', count=len(text) - RESULT_CHARS)}"
    if reply.get("isError"):
        return ToolResult(False, wording("sources.failed", reason=defuse(text)), tuple(images))
    return ToolResult(True, defuse(text) or wording("sources.done"), tuple(images))
