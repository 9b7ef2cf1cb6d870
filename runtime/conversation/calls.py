"""Deals with the model's calls: reads those of the message tool, and makes the others."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from runtime.channels import Channels
from runtime.conversation.asks import Decision
from runtime.prompting.envelope import defuse
from runtime.prompting.wording import Wording
from runtime.protocols.agent import Picture, Toolbox, ToolCall, ToolResult
from runtime.protocols.approval import Approval, Grant
from runtime.protocols.extensions import BotTool, Context
from runtime.protocols.messages import Address, Edit, Role, Send
from runtime.store.records import OutboxEntry
from runtime.support import limits
from runtime.support.clock import Clock
from runtime.support.guard import Fault, guarded
from runtime.support.secrets import scrub
from runtime.turn import message_tool
from runtime.turn.machine import Rules
from runtime.turn.message_tool import BadCall, Request, Speak
from runtime.workspace.machines import Machines

Approve = Callable[[Approval], Awaitable[Decision]]


def is_message(call: ToolCall) -> bool:
    return (call.namespace, call.name) == (message_tool.NAMESPACE, message_tool.NAME)


class Calls:
    def __init__(
        self,
        own: Sequence[BotTool],
        sources: Toolbox | None,
        channels: Channels,
        machines: Machines,
        wording: Wording,
        clock: Clock,
    ) -> None:
        self._own = {(message_tool.NAMESPACE, each.tool.name): each for each in own}
        self._sources = sources
        self._channels = channels
        self._machines = machines
        self._wording = wording
        self._clock = clock

    def result(self, ok: bool, key: str, /, **slots: object) -> ToolResult:
        return ToolResult(ok, self._wording(f"results.{key}", **slots))

    # The message tool

    def read(
        self, call: ToolCall, rules: Rules, sent: Iterable[OutboxEntry], guest: str | None
    ) -> Request:
        """`sent` is what the turn has said. In a group, a guest's turn can edit nothing else."""
        form = self._channels[rules.source].address_form

        def resolve(address: Address) -> Address | None:
            found = self._channels.resolve(address)
            return None if guest and found != rules.source else found

        try:
            request = message_tool.parse(call.arguments, rules.mode, rules.source, resolve, form)
        except BadCall as bad:
            return bad.invalid(self._wording)
        match request:
            case Speak(speech=Edit(message_id)) if guest and not rules.private:
                if not any(message_id in each.message_ids for each in sent):
                    return BadCall("guest_edit").invalid(self._wording)
        return request

    async def with_copied_files(
        self, speak: Speak, send: Send, source: Address, workspace: Path, *, guest: bool
    ) -> Request:
        limit = self._channels[speak.target].abilities.file_bytes
        stage = partial(self._machines.stage, source, workspace, limit=limit, guest=guest)
        try:
            files = tuple([await stage(name) for name in send.files])
        except BadCall as bad:
            return bad.invalid(self._wording)
        return replace(speak, speech=replace(send, files=files))

    async def as_send(self, picture: Picture) -> Send:
        name = Path(picture.name).name
        return Send(
            "", (str(await asyncio.to_thread(self._machines.staging.keep, picture.content, name)),)
        )

    # The other tools

    async def make(
        self, call: ToolCall, context: Context, role: Role, approve: Approve
    ) -> ToolResult:
        own = self._own.get((call.namespace, call.name))
        if not role.covers(needed := own.role if own else Role.MEMBER):
            return self.result(False, "tool_role", role=needed)
        try:
            if own:
                return await self._make_own(own, call, context, approve)
            if self._sources and call.namespace != message_tool.NAMESPACE:
                work = partial(self._sources.call, call)  # it has a time limit of its own
                return await guarded(f"The tool {call.name}", work, None, self._clock)
        except Fault as fault:
            return self.result(False, "tool_fault", fault=fault)
        return self.result(False, "unknown_tool")

    async def _make_own(
        self, own: BotTool, call: ToolCall, context: Context, approve: Approve
    ) -> ToolResult:
        what = f"The tool {call.name}"

        async def check() -> dict[str, object]:
            return own.check(call.arguments)

        try:
            arguments = await guarded(what, check, None, self._clock, expected=(ValueError,))
        except ValueError as error:
            return self.result(False, "tool_arguments", why=error)
        if own.approval and not (decision := await approve(_approval(call))).allowed:
            if why := decision.no_answer:
                return ToolResult(False, self._wording(f"notes.{why}"))
            return self.result(False, "tool_denied")
        work = partial(own.call, context, arguments)
        text = scrub(await guarded(what, work, own.timeout_s, self._clock))
        text = self._wording.cut(text, limits.TOOL_RESULT_CHARS)
        return ToolResult(True, defuse(text) or self._wording("sources.done"))


def _approval(call: ToolCall) -> Approval:
    arguments = json.dumps(call.arguments, ensure_ascii=False, indent=1)
    grant = Grant(f"tool:{call.name}", f"the tool {call.name}, with any arguments")
    details = (("Arguments", arguments),) if call.arguments else ()
    return Approval(f"Use the tool {call.name}?", details, grant)
