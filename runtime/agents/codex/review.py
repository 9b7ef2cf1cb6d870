"""Runs Codex's built-in code review, for /review.

The reviewer works in a thread of its own and asks for no approvals. Codex passes on its steps, and
puts its findings into the conversation's history.
"""

import asyncio
import logging
from pathlib import Path

from ...types.agent import Ended, Requested, Said, Usage
from ...utils.secrets import scrub
from ..process import RpcError
from . import history, methods, translate
from .run import CodexRun, StartRequest
from .schema import Json, ThreadItem
from .server import AppServer, CodexThread

log = logging.getLogger(__name__)


class ReviewRun(CodexRun):
    """A run that starts a review instead of a turn, and reports the findings as its answer."""

    _findings = ""

    async def _take_turn(self, server: AppServer, thread: CodexThread, note: str) -> Ended:
        ending = await super()._take_turn(server, thread, note)
        self._error = None  # The reviewer is not sent the history, so no repair can help.
        if self._turn:
            self._session.end_work(self._roots)
            await self._report_usage(server)
        if self._findings and not (ending.failure or self._interrupted_at):
            self._line.tell(Said(scrub(self._findings), closing=True))
        return ending

    async def _start_request(
        self, server: AppServer, note: str, model_options: Json
    ) -> StartRequest:
        thread, where = self._thread, {"threadId": self._thread.id}
        self._unsent = []
        if model_options:
            await server.rpc.call("thread/settings/update", where | model_options)
        if thread.seed:  # A review has no user message that could carry the seed.
            content = [{"type": "input_text", "text": thread.seed}]
            seed = {"type": "message", "role": "user", "content": content}
            await server.rpc.call("thread/inject_items", where | {"items": [seed]})
        self._emit_opened()
        target = {"type": "uncommittedChanges"}
        if self._start.review:
            target = {"type": "custom", "instructions": self._start.review}
        return methods.REVIEW_START, where | {"target": target}

    def begin(self, turn: str) -> None:
        self._thread.roots[turn] = turn  # Codex reports only the start of the reviewer's turn.
        super().begin(turn)

    @property
    def _turn_to_interrupt(self) -> str:
        return self._thread.active or self._turn

    def _on_item(self, item: ThreadItem, *, finished: bool) -> None:
        if step := translate.step(item, finished=finished):
            self._line.tell(step)
        elif item["type"] == "exitedReviewMode":
            self._findings = item["review"]

    async def _report_usage(self, server: AppServer) -> None:
        """Report the reviewer's tokens. Codex records them only in the reviewer's thread file."""
        filters = {"sourceKinds": ["subAgentReview"], "modelProviders": [], "sortKey": "updated_at"}
        usages: list[Usage] = []
        try:
            for summary in (await server.rpc.call(methods.THREAD_LIST, filters | {"limit": 10}))[
                "data"
            ]:
                if usages := await asyncio.to_thread(
                    history.turn_usage, Path(summary["path"]), self._turn
                ):
                    break
        except (RpcError, OSError) as error:
            log.warning("A review's tokens are not counted: %s", error)
        for usage in usages:
            self._line.tell(Requested())
            self._line.tell(usage)
