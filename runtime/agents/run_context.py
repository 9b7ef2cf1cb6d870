"""What an agent uses during one run to report events, ask for things and receive the replies."""

import asyncio
import itertools
from collections.abc import Callable, Sequence

from ..types.agent import (
    AgentEvent,
    ApprovalWanted,
    Input,
    Question,
    QuestionAsked,
    Reply,
    ToolCall,
    TranscriptWanted,
    Withdrawn,
    WriteWanted,
)
from ..types.agent_base import Reports
from ..types.approval import Approval, Verdict


class Line:
    """An agent's two-way connection to the engine, for the length of one run."""

    def __init__(self, reports: Reports, run: str, *, hold_writes: bool = False) -> None:
        self.aborted = False
        self._hold_writes = hold_writes
        self._reports = reports
        self._run = run
        self._ids = (f"request {number}" for number in itertools.count(1))
        self._pending: dict[str, asyncio.Future[Reply]] = {}  # by request id
        self._steered: list[Input] = []

    # The agent calls these.

    def tell(self, event: AgentEvent) -> None:
        """Report an event of this run to the engine."""
        self._reports.send(event, self._run)

    def new_inputs(self) -> list[Input]:
        """Return the input that has joined the run since the last call.

        Report as `Seen` the input that you pass on to the model.
        """
        inputs, self._steered = self._steered, []
        return inputs

    async def call(self, call: ToolCall) -> Reply:
        """Have the engine execute a tool call, and return its result.

        Give the reply's text to the model. If the reply `releases`, make no further model request.
        """
        return await self._request(call)

    async def approve(self, approval: Approval) -> Verdict:
        """Ask a person in the chat to allow an action, and return their verdict."""
        reply = await self.request_approval(approval)
        return Verdict.GRANTED if reply.granted else Verdict.ONCE if reply.ok else Verdict.DENIED

    async def request_approval(self, approval: Approval) -> Reply:
        """Like `approve`, but return the whole reply. If nobody answered, its text says why."""
        return await self._request(ApprovalWanted(next(self._ids), approval))

    async def ask(self, question: Question) -> str | None:
        """Ask a question in the chat. Return the answer, or None if nobody answers."""
        reply = await self._request(QuestionAsked(next(self._ids), question))
        return reply.text if reply.ok else None

    async def transcript(self) -> str:
        """Return the recent conversation as text, to give to the model in a new thread."""
        return (await self._request(TranscriptWanted(next(self._ids)))).text

    async def before_write(self, step: str = "") -> None:
        """Wait until the workspace's checkpoint is up to date. Call this before a command or edit.

        `step` is the id of its `WorkStep`, which is needed only if that may be reported first.
        """
        if self._hold_writes:
            await self._request(WriteWanted(next(self._ids), step))

    async def _request(
        self, request: ToolCall | ApprovalWanted | QuestionAsked | TranscriptWanted | WriteWanted
    ) -> Reply:
        if self.aborted:
            return Reply(self._run, request.id, ok=False)
        reply = self._pending[request.id] = asyncio.Future[Reply]()
        self.tell(request)
        try:
            return await reply
        finally:
            if self._pending.pop(request.id, None):
                self.tell(Withdrawn(request.id))

    # The engine's orders arrive through these.

    def steer(self, inputs: Sequence[Input]) -> None:
        self._steered += inputs

    def reply(self, reply: Reply) -> bool:
        """Pass a reply to the request that waits for it. Return whether there was one."""
        pending = self._pending.pop(reply.to, None)
        if pending and not pending.done():
            pending.set_result(reply)
        return pending is not None

    def abort(self) -> None:
        """Refuse all pending and future requests, since the engine will send no more replies."""
        self.aborted = True
        for request_id in list(self._pending):
            self.reply(Reply(self._run, request_id, ok=False))


class ReplyQueue:
    """Holds a run's replies back until the input that came before them has been passed on.

    A reply starts the model's next request, and that request must include the input of every
    earlier `Steer`. So any layer that takes time to pass on input sends its replies through here.
    """

    def __init__(self, has_pending_input: Callable[[], bool]) -> None:
        self._has_pending_input = has_pending_input
        self._held: list[Callable[[], None]] = []
        self._released = False

    def add(self, send_reply: Callable[[], None], *, releases: bool = False) -> None:
        """Call `send_reply` as soon as no input is pending.

        No model request follows a reply that `releases` the run, so from then on nothing waits.
        """
        self._held.append(send_reply)
        self._released |= releases
        self.flush()

    def flush(self) -> None:
        """Send the held replies if they are due. Call this whenever input has been passed on."""
        while self._held and (self._released or not self._has_pending_input()):
            self._held.pop(0)()
