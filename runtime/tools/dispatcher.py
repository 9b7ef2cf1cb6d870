"""Routes the model's tool calls: parses those of `message`, and checks and runs the others."""

import asyncio
import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Protocol

from .. import message_tool, notices
from ..approvals.turn import TurnApprovals
from ..channels import ChannelManager
from ..message_tool import BadCall, DeliveryRules, MessageCall, ParsedCall
from ..prompting.envelope import escape_envelope
from ..prompting.templates import PromptTemplates
from ..store.records import InboxItem, OutboxEntry
from ..types.agent import McpTools, Picture, ToolCall, ToolResult
from ..types.approval import Approval, Grant
from ..types.extensions import BotTool, Context
from ..types.messages import Address, Edit, Role, Send
from ..utils import limits
from ..utils.clock import Clock
from ..utils.fault_isolation import IsolatedError, run_isolated
from ..utils.secrets import scrub
from ..workspace.router import WorkspaceRouter
from .executor import PreparedCall, ToolExecutor


class CallingTurn(Protocol):
    """The turn that makes a tool call.

    Its role and context are read only when the tool starts, since an approval can take an hour.
    """

    approvals: TurnApprovals
    tools: ToolExecutor

    @property
    def items(self) -> Sequence[InboxItem]: ...
    @property
    def planning(self) -> bool: ...
    def role(self) -> Role: ...
    def context(self) -> Context: ...


class ToolDispatcher:
    """Prepares each tool call. The calling turn's `ToolExecutor` then runs and records it."""

    def __init__(
        self,
        custom_tools: Sequence[BotTool],
        mcp_tools: McpTools | None,
        channels: ChannelManager,
        workspaces: WorkspaceRouter,
        templates: PromptTemplates,
        clock: Clock,
    ) -> None:
        self._custom = {(message_tool.NAMESPACE, tool.tool.name): tool for tool in custom_tools}
        self._mcp_tools = mcp_tools
        self._channels = channels
        self._workspaces = workspaces
        self._templates = templates
        self._clock = clock

    def result(self, ok: bool, key: str, /, **slots: object) -> ToolResult:
        """Return a tool result whose text is a section of prompts/results.md."""
        return ToolResult(ok, self._templates(f"results.{key}", **slots))

    # The message tool

    def parse_message(
        self, call: ToolCall, rules: DeliveryRules, sent: Iterable[OutboxEntry], guest: str | None
    ) -> ParsedCall:
        """Parse a call of the `message` tool, or return why it is invalid.

        A guest's turn may write only to its own chat. In a group, it may edit only the messages in
        `sent`, which are the ones that the turn itself has sent.
        """
        address_form = self._channels[rules.source].address_form

        def resolve(address: Address) -> Address | None:
            found = self._channels.resolve(address)
            return None if guest and found != rules.source else found

        try:
            request = message_tool.parse(
                call.arguments, rules.mode, rules.source, resolve, address_form
            )
        except BadCall as bad:
            return bad.invalid(self._templates)
        match request:
            case MessageCall(outbound=Edit(message_id)) if guest and not rules.private:
                if not any(message_id in entry.message_ids for entry in sent):
                    return BadCall("guest_edit").invalid(self._templates)
        return request

    async def stage_files(
        self, call: MessageCall, send: Send, source: Address, workspace: Path, *, guest: bool
    ) -> ParsedCall:
        """Copy a message's files out of the workspace, and return the call with the copies."""
        limit = self._channels[call.target].abilities.file_bytes
        stage = partial(self._workspaces.stage, source, workspace, limit=limit, guest=guest)
        try:
            files = tuple([await stage(name) for name in send.files])
        except BadCall as bad:
            return bad.invalid(self._templates)
        return replace(call, outbound=replace(send, files=files))

    async def stage_picture(self, picture: Picture) -> Send:
        """Save an image that the agent generated, and return a message that sends it."""
        staging, name = self._workspaces.staging, Path(picture.name).name
        file = await asyncio.to_thread(staging.add_bytes, picture.content, name)
        return Send("", (str(file),))

    # Custom tools and MCP tools

    async def dispatch(self, call: ToolCall, turn: CallingTurn) -> ToolResult:
        """Check the role, arguments and approval of a custom or MCP tool's call, and run it."""
        custom, mcp_tools = self._custom.get((call.namespace, call.name)), self._mcp_tools
        needed = mcp_tools.required_role(call) if mcp_tools else Role.MEMBER
        check = partial(self._check_role, turn, custom.role if custom else needed)
        if refusal := check():
            return refusal
        if custom:
            try:
                start = partial(
                    self._call_custom, custom, await self._validate_arguments(custom, call), turn
                )
            except ValueError as error:
                return self.result(False, "tool_arguments", why=error)
            except IsolatedError as error:
                return self.result(False, "tool_fault", fault=error)
            approve = partial(
                self._get_approval,
                call,
                turn,
                approval=custom.approval,
                repeatable=custom.repeatable,
            )
            prepared = PreparedCall(
                call, start, approve, check, custom.repeatable, custom.cancellable, custom.timeout_s
            )
        elif mcp_tools and call.namespace != message_tool.NAMESPACE:
            repeatable = mcp_tools.is_repeatable(call)
            approve = partial(self._get_approval, call, turn, approval=False, repeatable=repeatable)
            # The MCP connection applies its own timeout.
            prepared = PreparedCall(
                call, lambda key: mcp_tools.call(call), approve, check, repeatable
            )
        else:
            return self.result(False, "unknown_tool")
        return await turn.tools.run(prepared, turn.items)

    def _check_role(self, turn: CallingTurn, needed: Role) -> ToolResult | None:
        return None if turn.role().covers(needed) else self.result(False, "tool_role", role=needed)

    async def _validate_arguments(self, custom: BotTool, call: ToolCall) -> dict[str, object]:
        async def check() -> dict[str, object]:
            return custom.check(call.arguments)

        what = f"The tool {call.name}"
        return await run_isolated(what, check, None, self._clock, expected=(ValueError,))

    async def _get_approval(
        self, call: ToolCall, turn: CallingTurn, *, approval: bool, repeatable: bool
    ) -> ToolResult | None:
        """Ask for any approval that the call needs. Return a refusal, or None to proceed."""
        request = _approval_request(call)
        warnings = []
        if not repeatable and any(item.restored for item in turn.items):
            warnings.append(notices.FROM_A_BACKUP)
        if turn.planning and not (self._mcp_tools and self._mcp_tools.is_read_only(call)):
            warnings.append(notices.TOOL_IN_PLAN)
        if warnings:
            notes = (("Note", notices.words(warning, self._templates)) for warning in warnings)
            details = (*request.details, *notes)
            decision = await turn.approvals.confirm(request.title, details)
        elif approval:
            decision = await turn.approvals.approve(request)
        else:
            return None
        if decision.no_answer:
            return ToolResult(False, self._templates(f"notes.{decision.no_answer}"))
        return None if decision.allowed else self.result(False, "tool_denied")

    async def _call_custom(
        self, custom: BotTool, arguments: dict[str, object], turn: CallingTurn, key: str
    ) -> ToolResult:
        context = replace(turn.context(), idempotency_key=key)
        output = await custom.call(context, arguments)
        lines = [self._templates.truncate(scrub(output.text), limits.TOOL_RESULT_CHARS)]
        for file in output.files:
            path = await asyncio.to_thread(self._workspaces.files.add, context.conversation, file)
            lines.append(self._templates("results.tool_file", path=path))
        text = escape_envelope("\n".join(filter(None, lines)))
        return ToolResult(True, text or self._templates("sources.done"))


def _approval_request(call: ToolCall) -> Approval:
    arguments = json.dumps(call.arguments, ensure_ascii=False, indent=1)
    grant = Grant(f"tool:{call.name}", f"the tool {call.name}, with any arguments")
    details = (("Arguments", arguments),) if call.arguments else ()
    return Approval(f"Use the tool {call.name}?", details, grant)
