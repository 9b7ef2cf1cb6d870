"""Runs all the configured MCP servers, offers their tools to the model and routes its calls."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress

import anyio
from mcp.shared.exceptions import ConnectionClosedError, MCPError

from ..config import SourceOptions
from ..events import event
from ..prompting.envelope import escape_envelope
from ..prompting.templates import PromptTemplates
from ..types.agent import ToolCall, ToolResult, Toolset
from ..types.channel import Accept
from ..types.messages import Address, Role
from ..utils.clock import Clock
from ..utils.memos import Memos
from . import tools
from .source import McpSource, describe_error

log = logging.getLogger(__name__)

READY_TIMEOUT_S = 8


class McpManager:
    """The bot's MCP sources. It is the engine's `McpTools`."""

    def __init__(
        self,
        options: Mapping[str, SourceOptions],
        default_target: Callable[[], Address | None],
        accept: Accept,
        memos: Memos,
        clock: Clock,
        env: Mapping[str, str],
        templates: PromptTemplates,
        *,
        channels: Collection[str],
    ) -> None:
        self._templates = templates
        self._clock = clock
        self._sources = {
            namespace: McpSource(
                event.source_name(name, channels),
                options[name],
                default_target,
                accept,
                memos,
                clock,
                env,
            )
            for namespace, name in tools.safe_names(sorted(options), "source_").items()
        }

    async def run(self) -> None:
        """Keep every server connected and forward its events, until cancelled."""
        # Under anyio's cancellation, unlike asyncio's, the SDK finishes stopping its children.
        async with anyio.create_task_group() as tasks:
            for source in self._sources.values():
                tasks.start_soon(source.stay_connected)
                tasks.start_soon(source.forward_events)
            await anyio.sleep_forever()

    async def ready(self) -> None:
        """Wait briefly for the servers' tool lists, so that the first turn already has them."""
        with suppress(TimeoutError):
            async with self._clock.timeout(READY_TIMEOUT_S):
                for source in self._sources.values():
                    await source.attempted.wait()

    def toolsets(self) -> Sequence[Toolset]:
        return [
            tools.toolset(namespace, source.name, source.listing, self._templates)
            for namespace, source in self._sources.items()
            if source.listing["tools"]  # an agent may refuse an empty namespace
        ]

    def required_role(self, call: ToolCall) -> Role:
        source = self._sources.get(call.namespace)
        return source.role if source else Role.MEMBER

    def is_repeatable(self, call: ToolCall) -> bool:
        """Return whether the tool's server has marked it as read-only or idempotent."""
        return self._has_mark(call, "repeatable")

    def is_read_only(self, call: ToolCall) -> bool:
        """Return whether the tool's server has marked it as read-only."""
        return self._has_mark(call, "read_only")

    def _has_mark(self, call: ToolCall, mark: str) -> bool:
        if not (source := self._sources.get(call.namespace)):
            return False
        name = tools.tool_names(source.listing).get(call.name)
        return any(tool["name"] == name and mark in tool for tool in source.listing["tools"])

    async def call(self, call: ToolCall) -> ToolResult:
        source = self._sources.get(call.namespace)
        tool = tools.tool_names(source.listing).get(call.name) if source else None
        if source is None or tool is None:
            return self._failure("unknown", name=call.name)
        if not isinstance(call.arguments, dict | None):
            return self._failure("arguments")
        if not source.connection.up:
            return self._failure("down", source=source.name)
        try:
            reply = await source.connection.call(tool, call.arguments or {})
            return tools.result(reply, self._templates)
        except (ConnectionClosedError, TimeoutError):
            return ToolResult(
                False, self._templates("sources.unanswered", source=source.name), in_doubt=True
            )
        except Exception as error:
            if not isinstance(error, MCPError | ValueError):  # refused, or a malformed reply
                log.exception("Source %s: the call of %s failed.", source.name, call.name)
            return self._failure("failed", reason=escape_envelope(describe_error(error)))

    def _failure(self, key: str, **slots: str) -> ToolResult:
        return ToolResult(False, self._templates(f"sources.{key}", **slots))
