"""Answers what the agent asks for during a turn: tool calls, approvals, questions and transcripts.

Calls of the `message` tool are not handled here, because the turn machine decides their results.
"""

from dataclasses import replace

from ..approvals.card import NoAnswer
from ..jobs.schedule_tool import Caller
from ..store.records import InboxItem
from ..types.agent import (
    ApprovalWanted,
    QuestionAsked,
    Reply,
    ToolCall,
    ToolResult,
    TranscriptWanted,
)
from ..types.approval import Verdict
from ..types.extensions import Context
from ..types.messages import Role
from ..utils.secrets import scrub
from .context import TurnPlan, TurnScope, TurnServices
from .inputs import TurnInputs
from .machine import TurnMachine
from .memory_note import MemoryNote
from .recorder import TurnRecorder
from .run_state import RunState

TRANSCRIPT_TURNS = 20  # how many earlier turns a new thread's transcript can hold

AgentRequest = ToolCall | ApprovalWanted | QuestionAsked | TranscriptWanted


class TurnRequests:
    """Serves the requests of one turn. To the tool dispatcher, it is the `CallingTurn`."""

    def __init__(
        self,
        plan: TurnPlan,
        machine: TurnMachine,
        inputs: TurnInputs,
        recorder: TurnRecorder,
        scope: TurnScope,
        services: TurnServices,
    ) -> None:
        self.approvals = services.new_approvals(inputs, scope.threads, scope.post_changed)
        self.tools = services.new_executor(plan.address, plan.id)
        self.memory = MemoryNote(plan, inputs, scope.threads, services.memories, services.prompts)
        self._plan = plan
        self._machine = machine
        self._inputs = inputs
        self._recorder = recorder
        self._threads = scope.threads
        self._services = services

    @property
    def items(self) -> list[InboxItem]:
        return self._inputs.items

    @property
    def planning(self) -> bool:
        return self._plan.origin.planning

    def role(self) -> Role:
        return self._inputs.role()

    def context(self) -> Context:
        return self._inputs.context()

    async def serve(self, run: RunState, request: AgentRequest) -> None:
        """Work out the reply to a request, which may take a long time, and send it to the agent."""
        match request:
            case ToolCall():
                self.answer_call(run, request.id, await self._call_tool(request))
            case ApprovalWanted(id, approval):
                decision = await self.approvals.approve(approval)
                text = (
                    self._explain_no_answer(run, decision.no_answer) if decision.no_answer else ""
                )
                granted = decision.verdict is Verdict.GRANTED
                run.reply(Reply(run.id, id, decision.allowed, text, granted=granted))
            case QuestionAsked(id, question):
                answer = None if self._machine.had_last_word else await self.approvals.ask(question)
                run.reply(Reply(run.id, id, answer is not None, answer or ""))
            case TranscriptWanted(id):
                turns = await self._services.store.transcript(
                    self._threads.turn_state, TRANSCRIPT_TURNS
                )
                notes = self._services.prompts.transcript(turns), self.memory.for_transcript()
                run.reply(Reply(run.id, id, True, "\n".join(filter(None, notes))))

    def answer_call(
        self, run: RunState, call: str, result: ToolResult, *, invalid: bool = False
    ) -> None:
        """Send a tool's result to the agent, with secrets removed, and record it."""
        result = replace(result, text=scrub(result.text))
        releases = self._machine.released
        run.reply(Reply(run.id, call, result.ok, result.text, result.images, releases=releases))
        self._recorder.tool_result(call, result, invalid=invalid)

    async def _call_tool(self, call: ToolCall) -> ToolResult:
        plan, schedule_tool = self._plan, self._services.schedule_tool
        inbounds = [item.inbound for item in self.items]
        if self._services.remember_tool.handles(call):
            return await self._services.remember_tool.call(call.arguments, plan.address, inbounds)
        if not schedule_tool.handles(call):
            return await self._services.tools.dispatch(call, self)
        confirm, guest = self.approvals.confirm, self._inputs.guest
        caller = Caller(plan.address, plan.id, plan.origin, inbounds, confirm, guest)
        return await schedule_tool.call(call.arguments, caller)

    def _explain_no_answer(self, run: RunState, why: NoAnswer) -> str:
        """Tell the model that nobody answered, which an agent would report as a person's denial."""
        note = self._services.prompts.note_as_input(why)
        if self._plan.agent.agent.abilities.steer and self._plan.review is None:
            run.steer((note,))
        return note.text
