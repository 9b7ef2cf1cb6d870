"""Converts the bot's toolsets into Codex's dynamic tools, in namespaces or as plain functions."""

from collections.abc import Iterator, Sequence
from itertools import chain, count

from ...prompting.templates import PromptTemplates
from ...types.agent import Tool, Toolset
from .launch import NO_SUB_AGENTS
from .schema import Json

NAME_CHARS = 64  # The longest tool name that providers allow.

PLAIN_CONFIG: Json = {
    # Codex's sub-agents come in a namespace, which some providers refuse.
    **NO_SUB_AGENTS,
    # Otherwise a code-mode model would have plain functions only inside `exec`.
    "features.code_mode.direct_only_tool_namespaces": ["functions"],
}

RESERVED_NAMES = frozenset(
    """
    apply_patch exec exec_command image_generation imagegen list_mcp_resource_templates
    list_mcp_resources local_shell mcp read_mcp_resource request_permissions request_user_input
    request_user_input_async shell shell_command tool_search update_plan view_image wait
    web_search write_stdin
    """.split()  # noqa: SIM905
)

Origin = tuple[str, str]  # A tool's namespace and name.


def plain_names(toolsets: Sequence[Toolset]) -> dict[str, Origin]:
    """Choose a unique plain name for each tool, and return the tools by those names.

    Earlier toolsets choose first. A name that Codex itself uses is prefixed with the namespace.
    """
    names: dict[str, Origin] = {}
    for toolset in toolsets:
        for tool in toolset.tools:
            stem = toolset.prefix + tool.name
            if stem in RESERVED_NAMES or stem.startswith("mcp__"):
                stem = f"{toolset.namespace}_{tool.name}"
            endings = chain([""], (f"_{number}" for number in count(2)))
            choices = (stem[: NAME_CHARS - len(ending)] + ending for ending in endings)
            names[next(name for name in choices if name not in names)] = (
                toolset.namespace,
                tool.name,
            )
    return names


def namespaced(toolsets: Sequence[Toolset]) -> list[Json]:
    """Return the tool definitions with one namespace for each toolset."""
    return [
        {
            "type": "namespace",
            "name": toolset.namespace,
            "description": toolset.description,
            "tools": [_function(tool, tool.name) for tool in toolset.tools],
        }
        for toolset in toolsets
    ]


def plain(toolsets: Sequence[Toolset], templates: PromptTemplates) -> Iterator[Json]:
    """Yield the tool definitions as plain functions. A toolset's first tool describes the set."""
    names = {origin: name for name, origin in plain_names(toolsets).items()}
    for toolset in toolsets:
        preface = ""
        if toolset.prefix:
            preface = (
                templates("sources.plain", prefix=toolset.prefix, about=toolset.description)
                + "\n\n"
            )
        for tool in toolset.tools:
            yield _function(tool, names[toolset.namespace, tool.name], preface)
            preface = ""


def renamed(items: Sequence[Json], toolsets: Sequence[Toolset], *, plain: bool) -> Iterator[Json]:
    """Yield a history whose calls use the tools' current names, since models imitate them."""
    origins = plain_names(toolsets)
    names = {origin: name for name, origin in origins.items()}
    for item in items:
        called = (item.get("namespace") or "", item.get("name") or "")
        if item.get("type") != "function_call":
            yield item
        elif plain and called[0]:
            yield item | {"namespace": None, "name": names.get(called, called[1])}
        elif not plain and not called[0] and (origin := origins.get(called[1])):
            yield item | {"namespace": origin[0], "name": origin[1]}
        else:
            yield item


def _function(tool: Tool, name: str, preface: str = "") -> Json:
    description = preface + tool.description
    return {
        "type": "function",
        "name": name,
        "description": description,
        "inputSchema": tool.schema,
    }
