"""Converts an MCP server's tools and results to a form that the agent and its provider accept.

A single tool that they refused would fail every turn of every conversation.
"""

import json
import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ..prompting.envelope import escape_envelope
from ..prompting.templates import PromptTemplates
from ..tools.schema_validation import Unsupported, usable_schema
from ..types.agent import Tool, ToolResult, Toolset
from ..utils.secrets import scrub, scrub_json

log = logging.getLogger(__name__)

MAX_TOOLS = 256  # of one source's tools
LISTING_CHARS = 1_000_000  # of all of one source's tools together
DESCRIPTION_CHARS = 16_000  # a tool's description, or a server's instructions
RESULT_CHARS = 64_000
_NAME_CHARS = 60  # with room for a number, within the 64 that providers allow
_PREFIX_CHARS = 24  # of a source's name, so that its tools' own names still show
_NAMESPACE_DESCRIPTION_CHARS = 1024
_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")  # providers refuse the rest

ToolEntry = Mapping[str, Any]
"""A tool's `name`, `description` and `schema`, and `repeatable` if its server says so."""

Listing = Mapping[str, Any]
"""A server's `instructions` and its `tools`, sorted by name, as JSON that a memo can store."""


def entries(source: str, listed: Iterable[object]) -> Iterator[ToolEntry]:
    """Yield the tools of a `tools/list` result that can be offered, and log the others."""
    for tool in scrub_json(list(listed)):
        name = tool.get("name") if isinstance(tool, dict) else None
        if not isinstance(name, str):
            log.warning("Source %s: a tool is left out, since it has no name.", source)
            continue
        schema = tool.get("inputSchema") or {"type": "object"}
        try:
            usable_schema(schema)
        except Unsupported as reason:
            log.info("Source %s: %.80r has its schema given as text: %s.", source, name, reason)
        except ValueError as reason:
            _log_skipped(source, name, reason)
            continue
        entry = {"name": name, "description": _truncate(tool.get("description")), "schema": schema}
        match tool:
            case {"annotations": {"readOnlyHint": True} | {"idempotentHint": True}} | {
                "repeatable": True
            }:
                entry["repeatable"] = True
        match tool:
            case {"annotations": {"readOnlyHint": True}} | {"read_only": True}:
                entry["read_only"] = True
        yield entry


def listing(source: str, instructions: str | None, tools: Iterable[ToolEntry]) -> Listing:
    """Build a server's listing, without the tools that would pass the size limit."""
    kept, remaining = {}, LISTING_CHARS
    for name, tool in {tool["name"]: tool for tool in tools}.items():
        if (size := len(json.dumps(tool, ensure_ascii=False))) > remaining:
            _log_skipped(source, name, f"the source's tools pass {LISTING_CHARS:,} characters")
        else:
            kept[name], remaining = tool, remaining - size
    return {"instructions": _truncate(instructions), "tools": [kept[name] for name in sorted(kept)]}


def restore_listing(source: str, stored: Listing | None) -> Listing:
    """Validate a stored listing again, since a release with other limits may have stored it."""
    stored = stored or listing(source, None, [])
    tools = ({**tool, "inputSchema": tool["schema"]} for tool in stored["tools"][:MAX_TOOLS])
    return listing(source, stored["instructions"], entries(source, tools))


def _log_skipped(source: str, name: str, reason: object) -> None:
    log.warning("Source %s: the tool %.80r is left out, since %s.", source, name, reason)


def _truncate(value: object) -> str:
    text = scrub(value) if isinstance(value, str) else ""
    return text if len(text) <= DESCRIPTION_CHARS else text[: DESCRIPTION_CHARS - 1] + "…"


def safe_names(names: Iterable[str], prefix: str = "") -> dict[str, str]:
    """Return a map from unique, provider-safe names to the given names.

    An agent that calls tools from code reads `-` as `_`, so only `_` is used.
    """
    safe: dict[str, str] = {}
    for name in names:
        stem = prefix + re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")
        stem = f"tool_{stem}" if stem[:1].isdigit() else stem
        stem = {"": "tool", "mcp": "mcp_tool"}.get(stem, stem)[:_NAME_CHARS]
        candidate, number = stem, 1
        while candidate in safe:
            number += 1
            candidate = f"{stem}_{number}"
        safe[candidate] = name
    return safe


def tool_names(listed: Listing) -> dict[str, str]:
    """Return a map from the tool names that the model sees to the server's own."""
    return safe_names(tool["name"] for tool in listed["tools"])


def toolset(namespace: str, source: str, listed: Listing, templates: PromptTemplates) -> Toolset:
    """Build the toolset that offers a server's tools and instructions to the model."""
    about = templates("sources.toolset", source=source)
    preface = ""
    if listed["instructions"]:
        instructions = templates(
            "sources.instructions", text=escape_envelope(listed["instructions"])
        )
        if len(about) + 1 + len(instructions) <= _NAMESPACE_DESCRIPTION_CHARS:
            about += f"\n{instructions}"
        else:
            preface = f"{instructions}\n\n"  # a tool's description has no such limit
    tools = []
    for name, tool in zip(tool_names(listed), listed["tools"], strict=True):
        description, schema = preface + escape_envelope(tool["description"]), tool["schema"]
        try:
            schema = usable_schema(schema)
        except Unsupported:
            description += "\n" + templates(
                "sources.schema", schema=escape_envelope(json.dumps(schema))
            )
            schema = {"type": "object", "additionalProperties": True}
        tools.append(Tool(name, description, schema))
        preface = ""
    [name] = safe_names([source])
    return Toolset(
        namespace, about[:_NAMESPACE_DESCRIPTION_CHARS], tuple(tools), f"{name[:_PREFIX_CHARS]}_"
    )


def result(reply: Mapping[str, Any], templates: PromptTemplates) -> ToolResult:
    """Convert the reply to a `tools/call` into a tool result for the model."""
    texts, images = [], []
    for block in reply["content"]:
        match block:
            case {"type": "text", "text": text} | {"resource": {"text": text}}:
                texts.append(text)
            case {"type": "image", "mimeType": kind, "data": data} if kind in _IMAGES:
                images.append(f"data:{kind};base64,{data}")
            case {"type": "resource_link", "uri": uri}:
                texts.append(uri)
            case _:
                texts.append(templates("sources.left_out", kind=block["type"]))
    if not texts and "structuredContent" in reply:
        texts.append(json.dumps(reply["structuredContent"], ensure_ascii=False))
    text = templates.truncate(scrub("\n".join(texts)), RESULT_CHARS)
    if reply.get("isError"):
        return ToolResult(
            False, templates("sources.failed", reason=escape_envelope(text)), tuple(images)
        )
    return ToolResult(True, escape_envelope(text) or templates("sources.done"), tuple(images))
