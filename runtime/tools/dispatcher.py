"""Deals with the model's calls: reads those of the message tool, and makes the others."""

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
from ..types.agent import Picture, Toolbox, ToolCall, ToolResult
from ..types.approval import Approval, Grant
from ..types.extensions import BotTool, Context
from ..types.messages import Address, Edit, Role, Send
from ..utils import limits
from ..utils.clock import Clock
from ..utils.fault_isolation import IsolatedError, run_isolated
from ..utils.secrets import scrub
from ..workspace.router import WorkspaceRouter
from .executor import ToolExecutor, Work


class CallingTurn(Protocol):
    """Its role and context are read when a tool begins, since an approval can take an hour."""

    approvals: TurnApprovals
    tools: ToolExecutor

    @property
    def items(self) -> Sequence[InboxItem]: ...
    def role(self) -> Role: ...
    def context(self) -> Context: ...


def is_message(call: ToolCall) -> bool:
    return (call.namespace, call.name) == (message_tool.NAMESPACE, message_tool.NAME)


class ToolDispatcher:
    def __init__(
        self,
        own: Sequence[BotTool],
        sources: Toolbox | None,
        channels: ChannelManager,
        machines: WorkspaceRouter,
        templates: PromptTemplates,
        clock: Clock,
    ) -> None:
        self._own = {(message_tool.NAMESPACE, each.tool.name): each for each in own}
        self._sources = sources
        self._channels = channels
        self._machines = machines
        self._templates = templates
        self._clock = clock

    def result(self, ok: bool, key: str, /, **slots: object) -> ToolResult:
        return ToolResult(ok, self._templates(f"results.{key}", **slots))

    # The message tool

    def parse_message(
        self, call: ToolCall, rules: DeliveryRules, sent: Iterable[OutboxEntry], guest: str | None
    ) -> ParsedCall:
        """`sent` is what the turn has said. In a group, a guest's turn can edit nothing else."""
        form = self._channels[rules.source].address_form

        def resolve(address: Address) -> Address | None:
            found = self._channels.resolve(address)
            return None if guest and found != rules.source else found

        try:
            request = message_tool.parse(call.arguments, rules.mode, rules.source, resolve, form)
        except BadCall as bad:
            return bad.invalid(self._templates)
        match request:
            case MessageCall(speech=Edit(message_id)) if guest and not rules.private:
                if not any(message_id in each.message_ids for each in sent):
                    return BadCall("guest_edit").invalid(self._templates)
        return request

    async def stage_files(
        self, speak: MessageCall, send: Send, source: Address, workspace: Path, *, guest: bool
    ) -> ParsedCall:
        limit = self._channels[speak.target].abilities.file_bytes
        stage = partial(self._machines.stage, source, workspace, limit=limit, guest=guest)
        try:
            files = tuple([await stage(name) for name in send.files])
        except BadCall as bad:
            return bad.invalid(self._templates)
        return replace(speak, speech=replace(send, files=files))

    async def stage_picture(self, picture: Picture) -> Send:
        name = Path(picture.name).name
        return Send(
            "",
            (
                str(
                    await asyncio.to_thread(self._machines.staging.add_bytes, picture.content, name)
                ),
            ),
        )

    # The other tools

    async def dispatch(self, call: ToolCall, turn: CallingTurn) -> ToolResult:
        own, sources = self._own.get((call.namespace, call.name)), self._sources
        check = partial(self._check_role, turn, own.role if own else Role.MEMBER)
        if refusal := check():
            return refusal
        if own:
            try:
                start = partial(self._call_own, own, await self._arguments(own, call), turn)
            except ValueError as error:
                return self.result(False, "tool_arguments", why=error)
            except IsolatedError as fault:
                return self.result(False, "tool_fault", fault=fault)
            ask = partial(self._ask, call, turn, approval=own.approval, repeatable=own.repeatable)
            work = Work(call, start, ask, check, own.repeatable, own.cancellable, own.timeout_s)
        elif sources and call.namespace != message_tool.NAMESPACE:
            repeatable = sources.is_repeatable(call)
            ask = partial(self._ask, call, turn, approval=False, repeatable=repeatable)
            # A source's call has a time limit of its own.
            work = Work(call, lambda key: sources.call(call), ask, check, repeatable)
        else:
            return self.result(False, "unknown_tool")
        return await turn.tools.run(work, turn.items)

    def _check_role(self, turn: CallingTurn, needed: Role) -> ToolResult | None:
        return None if turn.role().covers(needed) else self.result(False, "tool_role", role=needed)

    async def _arguments(self, own: BotTool, call: ToolCall) -> dict[str, object]:
        async def check() -> dict[str, object]:
            return own.check(call.arguments)

        what = f"The tool {call.name}"
        return await run_isolated(what, check, None, self._clock, expected=(ValueError,))

    async def _ask(
        self, call: ToolCall, turn: CallingTurn, *, approval: bool, repeatable: bool
    ) -> ToolResult | None:
        """Get the approval that the call needs, if any. Return the refusal if there is none."""
        request = _approval(call)
        if not repeatable and any(item.restored for item in turn.items):
            details = (*request.details, ("Note", notices.FROM_A_BACKUP))
            decision = await turn.approvals.confirm(request.title, details)
        elif approval:
            decision = await turn.approvals.approve(request)
        else:
            return None
        if decision.no_answer:
            return ToolResult(False, self._templates(f"notes.{decision.no_answer}"))
        return None if decision.allowed else self.result(False, "tool_denied")

    async def _call_own(
        self, own: BotTool, arguments: dict[str, object], turn: CallingTurn, key: str
    ) -> ToolResult:
        text = scrub(await own.call(replace(turn.context(), idempotency_key=key), arguments))
        text = self._templates.truncate(text, limits.TOOL_RESULT_CHARS)
        return ToolResult(True, escape_envelope(text) or self._templates("sources.done"))


def _approval(call: ToolCall) -> Approval:
    arguments = json.dumps(call.arguments, ensure_ascii=False, indent=1)
    grant = Grant(f"tool:{call.name}", f"the tool {call.name}, with any arguments")
    details = (("Arguments", arguments),) if call.arguments else ()
    return Approval(f"Use the tool {call.name}?", details, grant)
