"""The state machine that decides which messages a turn sends, and how the turn ends.

The machine has no clock and does no I/O. `TurnMachine.handle` takes one event (events.py) and
returns the effects (effects.py) that the turn's runner must perform, in order. Whatever the events
are, the last effect is one `EndTurn`. docs/reference/delivery.md has the same rules as tables.

A turn is always in one of four phases, each with its own data (machine_state.py):

    From      Event                                                To
    --------  ---------------------------------------------------  -----------------------------
    Waiting   input arrives, or the bot has restarted              Running
    Waiting   the pending final is confirmed                       Closed, as answered
    Running   a final is confirmed, or the model skips             Released
    Running   the run ends with a final or a continuation pending  Waiting
    Running   the run ends with no final, or the agent dies        Running, in a further run
    Running   the run ends with no final, but with usable prose    Waiting, with that as the final
    Released  the run ends                                         Closed, as answered or silent
    Waiting   /stop, a failure, or no further run is allowed       Closed, as stopped or failed
    Running   /stop, a failure, or no further run is allowed       Closed, as stopped or failed

*Prose* is text that the model wrote outside the `message` tool. `_no_final` says when it is usable.
Several words describe an ending, and each has one meaning:

    settled        A delivery: the outbox has sent it, or has given up on it.
    released       A turn: the model is done with it, and only the agent's run has yet to end.
    closed         A turn: `EndTurn` has been returned, and further events change nothing.
    had last word  A turn: it is released or closed, so it sends nothing more.
    answered       The outcome of a turn whose final was confirmed. See `Outcome` for the others.

Four rules shape the code below.

1. Only a confirmed final releases a turn. The model's call gets its result when the outbox reports
   on the delivery, so the model waits, and a final that is in the outbox outlives any crash.
2. A last word covers only the input that the model had seen when it wrote it. The conversation
   gives the rest to the next turn.
3. A continuation, such as the comment that follows a forwarded message, needs no answer of its
   own. A final that was written without it is refused, and the model answers both together.
4. Further runs are limited: one reminder for a run that ends with no final, and a few recoveries
   after crashes and restarts.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Self

from .. import notices
from ..config import DeliveryMode
from ..message_tool import DeliveryRules, InvalidCall, MessageCall, ParsedCall, Skip
from ..types.agent import Died, Ended, Failure, FailureKind, Said, Seen
from ..types.messages import (
    Address,
    Delivery,
    Intent,
    OutboundMessage,
    Receipt,
    ReleasedBy,
    Send,
    State,
)
from ..types.notice import Notice
from ..utils import limits
from . import events
from .effects import (
    AbortRun,
    AnswerCall,
    Deliver,
    DropUnsent,
    Effect,
    EndTurn,
    Outcome,
    Promote,
    Release,
    RunReason,
    StartRun,
    SteerRun,
)
from .machine_state import (
    Attempts,
    AwaitedCall,
    ClosedPhase,
    ClosingProse,
    DeliveryLog,
    InputIds,
    InputLog,
    Phase,
    QueuedCall,
    ReleasedPhase,
    RunningPhase,
    WaitingPhase,
)

Effects = Iterator[Effect]

SPARE_FINALS = 3  # attempts at a final that remain when a turn has used up its other sends
STALL = Failure(FailureKind.TIMEOUT, "the agent stalled")
TOO_MANY_CRASHES = "cut off by too many crashes"
TOO_MANY_RESTARTS = "cut off by too many restarts"


class TurnMachine:
    """The rules of one turn. `delivery_ids` supplies the id of each new delivery."""

    def __init__(self, rules: DeliveryRules, delivery_ids: Iterator[int]) -> None:
        self.attempts = Attempts()
        self._rules = rules
        self._delivery_ids = delivery_ids
        self._phase: Phase = WaitingPhase()
        self._inputs = InputLog()
        self._sent = DeliveryLog()
        self._prose = ClosingProse()
        self._call_count = 0

    @classmethod
    def rebuilt(
        cls,
        rules: DeliveryRules,
        delivery_ids: Iterator[int],
        *,
        inputs: Mapping[int, bool],
        deliveries: Iterable[tuple[Delivery, Receipt | None]],
        attempts: Attempts,
    ) -> Self:
        """Rebuild a turn's machine from what the database held at a restart.

        The first event must be `Restarted`, or one that ends the turn.
        """
        machine = cls(rules, delivery_ids)
        machine.attempts = attempts
        machine._inputs.addressed.update(inputs)
        for delivery, receipt in deliveries:
            machine._sent.deliveries[delivery.id] = delivery
            if receipt:
                machine._sent.receipts[delivery.id] = receipt
        return machine

    @property
    def released(self) -> bool:
        return isinstance(self._phase, ReleasedPhase)

    @property
    def closed(self) -> bool:
        return isinstance(self._phase, ClosedPhase)

    @property
    def had_last_word(self) -> bool:
        """Whether the turn is released or closed."""
        return self.released or self.closed

    @property
    def takes_input(self) -> bool:
        """Whether more input can join the turn now."""
        return (isinstance(self._phase, RunningPhase) and not self._final_pending) or self._paused

    @property
    def waits_only_for_outbox(self) -> bool:
        """Whether the final is on its way, and no run is waiting for it."""
        return isinstance(self._phase, WaitingPhase) and bool(self._final_pending)

    @property
    def continuation_pending(self) -> bool:
        return self._inputs.continuation_pending

    @property
    def unseen(self) -> int:
        """The number of inputs that the turn has been given but the model has not seen."""
        return len(self._inputs.addressed) - len(self._inputs.seen)

    def has_seen(self, inbox_id: int) -> bool:
        return inbox_id in self._inputs.seen

    def handle(self, event: events.Event) -> list[Effect]:
        """Apply an event, and return the effects to perform."""
        if isinstance(event, events.MessageCalled) and not isinstance(self._phase, RunningPhase):
            return [AnswerCall(event.call, False, "after_release")]
        return [] if self.closed else [*self._apply(event), *self._process_calls()]

    def abandon(self, inputs: InputIds, error: str) -> EndTurn:
        """Close the turn after an exception that may have left the machine half updated."""
        if isinstance(self._phase, ReleasedPhase | ClosedPhase):
            return self._close(self._phase.ending)
        return self._close(EndTurn(Outcome.FAILED, inputs, notice=notices.BUG, error=error))

    def _apply(self, event: events.Event) -> Effects:
        inputs, phase = self._inputs, self._phase
        match event:
            case events.InputAdded():
                yield from self._add_input(event)
            case events.ContinuationPending(pending):
                was_paused, inputs.continuation_pending = self._paused, pending
                if was_paused:
                    yield from self._no_final(None)
            case Seen(ids):
                inputs.seen |= inputs.addressed.keys() & ids
            case Said(text, closing=True) if text.strip():
                self._prose.add(text, inputs)
            case events.MessageCalled() if isinstance(phase, RunningPhase):
                phase.calls.append(QueuedCall(event, inputs.seen_ids))
            case events.ImageProduced(send):
                if self.takes_input and len(self._sent) < limits.SENDS_PER_TURN:
                    yield from self._send(self._rules.source, send, Intent.PROGRESS)
            case events.RunStarted():
                self.attempts.count_run()
            case events.StepFinished():
                self.attempts.note_progress()
            case events.DeliverySettled(delivery, receipt):
                if self._is_awaited(delivery):
                    self.attempts.note_progress()
                self._sent.receipts[delivery] = receipt
                yield from self._settled(delivery)
            case events.DeliveryDelayed(delivery):
                if self._is_awaited(delivery) and not self._final_pending:
                    yield self._answer(True, "queued")
            case events.FinalOverdue() if isinstance(phase, RunningPhase) and self._final_pending:
                yield from self._run_ended(events.Stalled())
            case Ended() | Died() | events.Stalled():
                yield from self._run_ended(event)
            case events.Restarted(crashed, only_turn):
                yield from self._restarted(crashed, only_turn)
            case events.Stop() if not self.had_last_word:
                yield from self._stop(
                    EndTurn(Outcome.STOPPED, inputs.all_ids, notice=notices.STOPPED)
                )
            case events.RuntimeFailure() if self.released or self._final_pending:
                yield from self._run_ended(events.Stalled())  # the answer stands: end only the run
            case events.AccessRevoked() | events.RuntimeFailure() if final := self._sent.final(
                State.CONFIRMED
            ):
                yield from self._settled(final.id)
            case events.AccessRevoked(ids, reason):
                yield from self._stop(
                    EndTurn(Outcome.STOPPED, ids, error=reason, drop_reason=reason)
                )
            case events.RuntimeFailure(notice, error):
                yield from self._fail(notice, error)

    def _add_input(self, event: events.InputAdded) -> Effects:
        self._inputs.addressed |= event.inputs
        self._inputs.continuations |= event.continuations
        if event.as_answer:
            self._inputs.seen |= event.inputs.keys()
        elif isinstance(self._phase, WaitingPhase):
            yield self._start_run(RunReason.START)
        else:
            yield SteerRun(tuple(event.inputs))

    # Calls of the `message` tool

    def _process_calls(self) -> Effects:
        """Handle the queued calls in order, until one must wait for a delivery or for input."""
        if not isinstance(running := self._phase, RunningPhase):
            return
        while self._phase is running and running.calls and not running.awaited:
            if self.continuation_pending and self._is_final(running.calls[0].event.request):
                return
            called, seen = running.calls.popleft()
            yield from self._process_call(called.call, called.request, seen)

    def _process_call(self, call: str, request: ParsedCall, seen: InputIds) -> Effects:
        self._call_count += 1
        match request:
            case _ if self._call_count > limits.CALLS_PER_TURN:
                yield from self._fail(notices.LOOPING, "too many calls")
            case InvalidCall(why):
                yield AnswerCall(call, False, "invalid", {"why": why})
            case Skip() if any(self._inputs.addressed[inbox_id] for inbox_id in seen):
                yield AnswerCall(call, False, "skip_addressed")
            case Skip() if self._sent.has_sent_to(self._rules.source):
                yield AnswerCall(call, False, "skip_after_progress")
            case Skip():
                yield Release(None)
                yield from self._release(
                    EndTurn(Outcome.SILENT, seen), AnswerCall(call, True, "skipped")
                )
            case MessageCall():
                yield from self._process_message(call, request, seen)

    def _process_message(self, call: str, request: MessageCall, seen: InputIds) -> Effects:
        intent, releases = self._rules.classify(request)
        if len(self._sent) >= limits.SENDS_PER_TURN + (SPARE_FINALS if releases else 0):
            yield AnswerCall(call, False, "too_many_sends")
        elif releases and self._inputs.continuations.difference(seen):
            # Refuse only once, or input that never reached the model would block the answer.
            self._inputs.continuations.clear()
            yield AnswerCall(call, False, "half_read")
        else:
            answers = seen if releases else ()
            yield from self._send(request.target, request.outbound, intent, answers, releases, call)

    def _send(
        self,
        target: Address,
        message: OutboundMessage,
        intent: Intent,
        answers: InputIds = (),
        releases: ReleasedBy | None = None,
        call: str | None = None,
    ) -> Effects:
        """Deliver a message, or reuse an identical delivery that is pending or confirmed."""
        duplicate = self._sent.duplicate_of(target, message)
        delivery_id = duplicate.id if duplicate else next(self._delivery_ids)
        if call:
            self._running.awaited = AwaitedCall(call, delivery_id)
        if not duplicate:
            if isinstance(message, Send) and intent is Intent.PROGRESS:
                message = replace(message, silent=True)
            delivery = Delivery(delivery_id, target, message, intent, answers, releases)
            self._sent.deliveries[delivery_id] = delivery
            yield Deliver(delivery)
            return
        if releases:
            promoted = replace(duplicate, intent=intent, answers=answers, releases=releases)
            self._sent.deliveries[delivery_id] = promoted
            yield Promote(promoted)
            if delivery_id in self._sent.receipts:
                yield from self._settled(delivery_id)
        elif call and (receipt := self._sent.receipts.get(delivery_id)):
            if isinstance(message, Send):  # Told "Delivered" again, a weak model may loop.
                yield self._answer(True, "repeated", ids=_ids(receipt))
            else:
                yield from self._settled(delivery_id)
        elif call:
            yield self._answer(True, "queued")

    def _settled(self, delivery_id: int) -> Effects:
        """Act on a delivery's receipt: answer the call that waits for it, or end the turn."""
        delivery, receipt = self._sent.deliveries[delivery_id], self._sent.receipts[delivery_id]
        awaited = self._is_awaited(delivery_id)
        if not delivery.releases:
            if awaited:
                yield self._answer_with(receipt)
        elif receipt.state is State.CONFIRMED:
            ending = EndTurn(Outcome.ANSWERED, delivery.answers, delivery.releases)
            by_tool = delivery.releases in (ReleasedBy.EXPLICIT_FINAL, ReleasedBy.OMITTED_FINAL)
            if by_tool:
                yield Release(delivery.releases)
            if awaited:
                yield from self._release(ending, self._answer(True, "released", ids=_ids(receipt)))
            else:
                yield self._close(replace(ending, note_key="arrived" if by_tool else None))
        elif awaited and not receipt.permanent:
            yield self._answer_with(receipt)
        else:
            reason = receipt.error or "no reason given"
            yield from self._fail(notices.undelivered(reason), reason, note_key="undelivered")

    def _answer_with(self, receipt: Receipt) -> AnswerCall:
        """Tell the model what became of a delivery that does not end the turn."""
        ids, reason = _ids(receipt), receipt.error
        if receipt.state is State.CONFIRMED:
            return self._answer(True, "delivered" if ids else "applied", ids=ids)
        if receipt.state is State.UNKNOWN:
            return self._answer(False, "in_doubt", reason=reason)
        if count := len(receipt.message_ids):
            return self._answer(False, "partly", arrived=count, parts=receipt.parts, reason=reason)
        return self._answer(False, "refused", reason=reason)

    def _answer(self, ok: bool, key: str, **slots: object) -> AnswerCall:
        """Answer the call that waits for a delivery, so that the next call can be handled."""
        awaited, self._running.awaited = self._running.awaited, None
        assert awaited
        return AnswerCall(awaited.call, ok, key, slots)

    def _release(self, ending: EndTurn, answer: AnswerCall) -> Effects:
        """Answer the call that released the turn, and refuse the calls that are queued after it."""
        later_calls, self._phase = self._running.calls, ReleasedPhase(ending)
        yield answer
        for queued in later_calls:
            yield AnswerCall(queued.event.call, False, "after_release")

    # The end of a run

    def _run_ended(self, event: Ended | Died | events.Stalled) -> Effects:
        if isinstance(event, events.Stalled):
            yield AbortRun()
        if isinstance(self._phase, ReleasedPhase):
            # If the thread may lack the final's result, the next turn says that the final arrived.
            ending = self._phase.ending
            model_knows = (isinstance(event, Ended) and event.intact) or not ending.released_by
            yield self._close(replace(ending, note_key=None if model_knows else "arrived"))
            return
        self._phase = WaitingPhase()
        if self._final_pending:
            return  # the outbox has the answer, so the model is not needed again
        if isinstance(event, Died):
            self.attempts.count_run()  # the agent may have died while loading this thread
            yield from self._recover(only_turn=not isinstance(event, events.DiedAmongOthers))
        elif isinstance(event, events.Stalled):
            yield from self._fail(notices.STALLED, STALL.detail, failure=STALL)
        else:
            self.attempts.tries = 0
            yield from self._no_final(event.failure)

    def _no_final(self, failure: Failure | None) -> Effects:
        """Decide what follows a run that ended without a final."""
        prose, reminded = self._prose.automatic_answer(), self.attempts.reminders > 0
        if self.continuation_pending and not failure:
            return  # a new run starts when the continuation is ready
        if self._inputs.continuations - self._inputs.seen and not failure:
            yield self._start_run(RunReason.START)
        elif prose and self._rules.mode is DeliveryMode.AUTOMATIC:
            yield from self._send_prose(prose, ReleasedBy.AUTOMATIC)
        elif reminded and self._rules.private and (answer := self._prose.fallback_answer()):
            yield from self._send_prose(answer, ReleasedBy.FALLBACK)
        elif failure:
            yield from self._fail(notices.agent_failure(failure), failure.detail, failure=failure)
        elif reminded:
            yield from self._fail(notices.NO_ANSWER, "no answer, even after a reminder")
        else:
            self.attempts.reminders += 1
            yield self._start_run(RunReason.REMINDER)

    def _send_prose(self, text: str, releases: ReleasedBy) -> Effects:
        send = Send(text)
        return self._send(self._rules.source, send, Intent.FINAL, self._prose.answers, releases)

    def _restarted(self, crashed: bool, only_turn: bool) -> Effects:
        if final := self._sent.final(State.CONFIRMED):
            yield from self._settled(final.id)
        elif not self._final_pending:
            self.attempts.restarts += not crashed and self.attempts.tries > 0
            if self.attempts.restarts > limits.RESTARTS:
                yield from self._fail(notices.RESTARTED, TOO_MANY_RESTARTS, note_key="restarted")
            elif crashed:
                yield from self._recover(only_turn=only_turn)
            else:
                self.attempts.tries = 0
                yield self._start_run(RunReason.RECOVERY)

    def _recover(self, *, only_turn: bool) -> Effects:
        """Start another run after a crash, or give up if the turn has had too many.

        `only_turn` means that no other turn was running, so this one is likely to be the cause.
        """
        if self.attempts.may_recover(only_turn=only_turn):
            self.attempts.recoveries += 1
            yield self._start_run(RunReason.RECOVERY)
        else:
            yield from self._fail(notices.CRASHED, TOO_MANY_CRASHES, discard_thread=True)

    def _start_run(self, reason: RunReason) -> StartRun:
        self._phase = RunningPhase()
        self._inputs.seen = set(self._inputs.addressed)
        self.attempts.run_counted = False
        return StartRun(reason, self._inputs.all_ids)

    # The end of the turn

    def _stop(self, ending: EndTurn) -> Effects:
        yield from (AbortRun(), DropUnsent(), self._close(replace(ending, note_key="stopped")))

    def _fail(
        self,
        notice: Notice,
        error: str,
        *,
        note_key: str | None = None,
        discard_thread: bool = False,
        failure: Failure | None = None,
    ) -> Effects:
        if not isinstance(self._phase, WaitingPhase):
            yield AbortRun()
        yield self._close(
            EndTurn(
                Outcome.FAILED,
                self._inputs.seen_ids or self._inputs.all_ids,
                notice=notice,
                error=error,
                note_key=note_key,
                discard_thread=discard_thread,
                failure=failure,
            )
        )

    def _close(self, ending: EndTurn) -> EndTurn:
        self._phase = ClosedPhase(ending)
        return ending

    # Queries

    @property
    def _running(self) -> RunningPhase:
        assert isinstance(self._phase, RunningPhase)
        return self._phase

    @property
    def _final_pending(self) -> bool:
        return self._sent.final(State.PENDING) is not None

    @property
    def _paused(self) -> bool:
        """Whether the run has ended, and the turn waits for a continuation to start another."""
        waiting = isinstance(self._phase, WaitingPhase)
        return waiting and self.continuation_pending and not self._final_pending

    def _is_final(self, request: ParsedCall) -> bool:
        return isinstance(request, MessageCall) and bool(self._rules.classify(request)[1])

    def _is_awaited(self, delivery_id: int) -> bool:
        awaited = self._phase.awaited if isinstance(self._phase, RunningPhase) else None
        return awaited is not None and awaited.delivery == delivery_id


def _ids(receipt: Receipt) -> str:
    return ", ".join(filter(None, receipt.message_ids))
