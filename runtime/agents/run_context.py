"""An agent's end of one run: it reports, and waits for the replies to what it asks."""

import asyncio
import itertools
from collections.abc import Sequence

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
)
from ..types.agent_base import Reports
from ..types.approval import Approval, Verdict


class Line:
    def __init__(self, reports: Reports, run: str) -> None:
        self._reports = reports
        self._run = run
        self._ids = (f"request {number}" for number in itertools.count(1))
        self._waiting: dict[str, asyncio.Future[Reply]] = {}
        self._steered: list[Input] = []
        self.aborted = False

    def tell(self, news: AgentEvent) -> None:
        self._reports.send(news, self._run)

    def reply(self, reply: Reply) -> bool:
        """Whether it answers something that was asked here."""
        waiting = self._waiting.pop(reply.to, None)
        if waiting and not waiting.done():
            waiting.set_result(reply)
        return waiting is not None

    def abort(self) -> None:
        """No reply will come any more, so all that is asked counts as refused."""
        self.aborted = True
        for request in list(self._waiting):
            self.reply(Reply(self._run, request, ok=False))

    def steer(self, inputs: Sequence[Input]) -> None:
        self._steered += inputs

    def new_inputs(self) -> list[Input]:
        """What was steered in since the last call. Report as `Seen` what the model is given."""
        inputs, self._steered = self._steered, []
        return inputs

    async def call(self, call: ToolCall) -> Reply:
        """The model is owed the reply's text. If it `releases`, make no further model request."""
        return await self._request(call)

    async def approve(self, approval: Approval) -> Verdict:
        reply = await self.request_approval(approval)
        return Verdict.GRANTED if reply.granted else Verdict.ONCE if reply.ok else Verdict.DENIED

    async def request_approval(self, approval: Approval) -> Reply:
        """Return the whole reply. If nobody answered, its text tells the model why."""
        return await self._request(ApprovalWanted(next(self._ids), approval))

    async def ask(self, question: Question) -> str | None:
        """None if nobody answers."""
        reply = await self._request(QuestionAsked(next(self._ids), question))
        return reply.text if reply.ok else None

    async def transcript(self) -> str:
        return (await self._request(TranscriptWanted(next(self._ids)))).text

    async def _request(
        self, news: ToolCall | ApprovalWanted | QuestionAsked | TranscriptWanted
    ) -> Reply:
        if self.aborted:
            return Reply(self._run, news.id, ok=False)
        reply = self._waiting[news.id] = asyncio.Future[Reply]()
        self.tell(news)
        try:
            return await reply
        finally:
            if self._waiting.pop(news.id, None):
                self.tell(Withdrawn(news.id))
