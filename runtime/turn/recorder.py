"""Records a turn in the database: the counters in its row, and the events of its timeline."""

import logging
from dataclasses import asdict

from .. import notices
from ..store.store import Store
from ..store.timeline import TurnEventKind
from ..types import agent
from ..types.agent import AgentEvent, ToolResult
from ..types.messages import Address, ReleasedBy
from .effects import EndTurn, Outcome, RunReason

log = logging.getLogger(__name__)

RESULT_CHARS = 2_000  # how much of a tool's result is recorded


class TurnRecorder:
    def __init__(self, store: Store, turn: int, conversation: Address) -> None:
        self.log_fields = {"turn": turn, "conversation": conversation}  # a log call's `extra`
        self._store = store
        self._turn = turn

    def agent_event(self, event: AgentEvent) -> None:
        """Record an event that the agent has reported, if the timeline shows its kind."""
        match event:
            case agent.Queued(notice) if notice:
                self.record(TurnEventKind.QUEUED, notice=notices.words(notice))
            case agent.Placed(worker, name, moved_from):
                self._store.set_worker(self._turn, worker, name)
                self.record(TurnEventKind.PLACED, worker=worker, moved_from=moved_from)
            case agent.Opened(model=model):
                self._store.set_model(self._turn, model)
            case agent.Requested():
                self.increment(model_requests=1)
                self.record(TurnEventKind.REQUEST)
            case agent.Responded():
                self.record(TurnEventKind.RESPONSE)
            case agent.Usage():
                self.increment(**asdict(event))
                self.record(TurnEventKind.USAGE, **asdict(event))
            case agent.WorkStep(id, kind, text, ok=None):
                self.record(TurnEventKind.STEP_STARTED, id=id, kind=kind, text=text)
            case agent.WorkStep():
                data = asdict(event)
                del data["only_reads"]
                self.record(TurnEventKind.STEP_FINISHED, **data)
            case agent.Failure(kind, detail, will_retry):
                self.record(TurnEventKind.ERROR, trouble=kind, detail=detail, will_retry=will_retry)
            case agent.Said():
                self.record(TurnEventKind.PROSE, **asdict(event))
            case agent.ToolCall(id, namespace, name, arguments):
                self.record(
                    TurnEventKind.CALL, call=id, namespace=namespace, name=name, arguments=arguments
                )
            case agent.Died():
                self.record(TurnEventKind.DIED)

    def run_started(self, reason: RunReason) -> None:
        self.record(TurnEventKind.RUN, reason=reason)
        self._store.writer.flush_soon()  # so that a crash during the run counts against the turn

    def tool_result(self, call: str, result: ToolResult, *, invalid: bool) -> None:
        text = result.text[:RESULT_CHARS]
        self.record(TurnEventKind.RESULT, call=call, ok=result.ok, invalid=invalid, text=text)

    def released(self, by: ReleasedBy) -> None:
        self._store.set_first_timestamp(self._turn, "final_at")
        self.record(TurnEventKind.RELEASE, released_by=by)

    def ended(self, ending: EndTurn) -> None:
        if ending.outcome is Outcome.ANSWERED:
            self._store.set_first_timestamp(self._turn, "final_at")
        self._store.close_turn(self._turn, ending.outcome, ending.released_by, ending.error)
        self._store.writer.flush_soon()
        how = ending.released_by or ending.error or "-"
        log.info("Turn %s: %s", ending.outcome, how, extra=self.log_fields)

    def increment(self, **amounts: int) -> None:
        """Add to the counters in the turn's row, which are named by their columns."""
        if any(amounts.values()):
            self._store.increment(self._turn, **amounts)

    def record(self, kind: TurnEventKind, /, **data: object) -> None:
        self._store.add_turn_event(self._turn, kind, **data)
