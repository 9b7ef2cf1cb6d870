"""The delivery rule, and how a turn ends: a state machine with no clock and no I/O.

An event goes in and effects come out. All that changes the state is in this file.
docs/reference/delivery.md has the same rules as tables.

    WAITING ──input, a reminder or a recovery──▶ WORKING ──a confirmed final, or a skip──▶ RELEASED
       ▲  │                                       │   │                                      │
       └──│───────────── the run ends ────────────┘   │ a failure, or /stop     the run ends │
          └── the held final is confirmed, or a failure ──▶ CLOSED ◀─────────────────────────┘
"""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from enum import Enum, auto
from typing import Self

from .. import notices
from ..config import DeliveryMode
from ..message_tool import DeliveryRules, InvalidCall, MessageCall, Skip
from ..types.agent import Died, Ended, Failure, FailureKind, Said, Seen
from ..types.messages import (
    Address,
    Delivery,
    Edit,
    Intent,
    OutboundMessage,
    Receipt,
    ReleasedBy,
    Send,
    State,
)
from ..utils import limits
from .events import (
    AbortRun,
    AnswerCall,
    Began,
    Broken,
    Called,
    Deliver,
    DiedAmongOthers,
    DropUnsent,
    Effect,
    EndTurn,
    Event,
    Expecting,
    Given,
    Outcome,
    Promote,
    Reason,
    Release,
    Restarted,
    Revoked,
    Settled,
    Shown,
    Slow,
    Stalled,
    StartRun,
    SteerRun,
    Stepped,
    Stop,
)

Effects = Iterator[Effect]
Inputs = tuple[int, ...]

RESTATED = 20  # pieces of prose that a later one may restate, and so replace
SPARE_FINALS = 3  # tries at a final that are left once the other sends are used up
TOO_MANY_CRASHES = "cut off by too many crashes"
TOO_MANY_RESTARTS = "cut off by too many restarts"


class Phase(Enum):
    WAITING = auto()  # the agent is not at work: it waits for input, or the outbox has the answer
    WORKING = auto()
    RELEASED = auto()  # the last word is said, and the agent is winding down
    CLOSED = auto()


class TurnMachine:
    def __init__(self, rules: DeliveryRules, delivery_ids: Iterator[int]) -> None:
        self._rules = rules
        self._delivery_ids = delivery_ids
        self._phase = Phase.WAITING
        self._inputs: dict[int, bool] = {}  # whether a person addressed the bot in it
        self._seen: set[int] = set()
        self._rest: set[int] = set()  # sent in one go with earlier input: one answer covers both
        self._expecting = False  # more of that is on its way
        self._deliveries: dict[int, Delivery] = {}
        self._receipts: dict[int, Receipt] = {}  # none while the outbox is trying
        self._calls: deque[tuple[Called, Inputs]] = deque()  # each with what the model had seen
        self._call_count = 0
        self._awaited: tuple[str, int] | None = None  # a call, and the delivery that it waits for
        self._prose: list[str] = []
        self._prose_answers: Inputs = ()
        self._ending: EndTurn | None = None  # once it is released
        self._reminders = 0
        self._recoveries = 0
        self._restarts = 0  # orderly ones, while the agent was at work
        self._tries = 0  # runs that the agent has begun since the turn last got any further
        self._began = False  # the present run is one of them

    @classmethod
    def rebuilt(
        cls,
        rules: DeliveryRules,
        delivery_ids: Iterator[int],
        *,
        inputs: Mapping[int, bool],
        deliveries: Iterable[tuple[Delivery, Receipt | None]],
        reminders: int,
        recoveries: int,
        tries: int,
        restarts: int = 0,
    ) -> Self:
        """From what was stored before a restart. Its first event is `Restarted`, or ends it."""
        machine = cls(rules, delivery_ids)
        machine._inputs = dict(inputs)
        machine._reminders, machine._recoveries, machine._tries = reminders, recoveries, tries
        machine._restarts = restarts
        for delivery, receipt in deliveries:
            machine._deliveries[delivery.id] = delivery
            if receipt:
                machine._receipts[delivery.id] = receipt
        return machine

    @property
    def phase(self) -> Phase:
        return self._phase

    @property
    def over(self) -> bool:
        """It has had its last word."""
        return self._phase in (Phase.RELEASED, Phase.CLOSED)

    @property
    def takes_input(self) -> bool:
        return (self._phase is Phase.WORKING and not self._final_held) or self._paused

    @property
    def expecting(self) -> bool:
        return self._expecting

    @property
    def unseen(self) -> int:
        return len(self._inputs) - len(self._seen)

    def has_seen(self, inbox_id: int) -> bool:
        return inbox_id in self._seen

    @property
    def counts(self) -> dict[str, int]:
        """What `rebuilt` needs to be given again."""
        return {
            "reminders": self._reminders,
            "recoveries": self._recoveries,
            "tries": self._tries,
            "restarts": self._restarts,
        }

    def handle(self, event: Event) -> list[Effect]:
        if self._phase is not Phase.CLOSED:
            return [*self._on(event), *self._next_calls()]
        return [AnswerCall(event.call, False, "after_release")] if isinstance(event, Called) else []

    def abandon(self, inputs: Inputs, error: str) -> EndTurn:
        """Close the turn after a fault that may have left its state half changed."""
        failed = EndTurn(Outcome.FAILED, inputs, notice=notices.BUG, error=error)
        return self._close(self._ending or failed)

    def _on(self, event: Event) -> Effects:
        match event:
            case Given(inputs, as_answer, rest):
                self._inputs |= inputs
                self._rest |= rest
                if as_answer:
                    self._seen |= inputs.keys()
                elif self._phase is Phase.WAITING:
                    yield self._start(Reason.START)
                else:
                    yield SteerRun(tuple(inputs))
            case Expecting(rest):
                paused, self._expecting = self._paused, rest
                if paused:
                    yield from self._no_final(None)
            case Seen(inputs):
                self._seen |= self._inputs.keys() & inputs
            case Said(text, closing=True) if text.strip():
                if self._rest & self._seen.difference(self._prose_answers):
                    self._prose.clear()  # it answered half a message
                recent = self._prose[-RESTATED:]
                self._prose[-RESTATED:] = [*(each for each in recent if each not in text), text]
                self._prose_answers = self._in_view()
            case Called():
                self._calls.append((event, self._in_view()))
            case Shown(send) if self.takes_input and len(self._deliveries) < limits.SENDS_PER_TURN:
                yield from self._send(self._rules.source, send, Intent.PROGRESS)
            case Began():
                self._count_try()
            case Stepped():
                self._got_further()
            case Settled(delivery, receipt):
                if self._awaits(delivery):
                    self._got_further()
                self._receipts[delivery] = receipt
                yield from self._settled(delivery)
            case Slow(delivery) if self._awaits(delivery) and not self._final_held:
                yield self._answer(True, "queued")
            case Ended() | Died() | Stalled():
                yield from self._run_ended(event)
            case Restarted(crashed, alone):
                yield from self._restarted(crashed, alone)
            case Stop() if not self.over:
                yield from self._stop(
                    EndTurn(Outcome.STOPPED, (*self._inputs,), notice=notices.STOPPED)
                )
            case Broken() if self._ending or self._final_held:
                yield from self._run_ended(Stalled())
            case Revoked() | Broken() if self._final(State.CONFIRMED) is not None:
                yield from self._restarted(crashed=False, alone=True)  # it is answered already
            case Revoked(inputs, reason):
                yield from self._stop(
                    EndTurn(Outcome.STOPPED, inputs, error=reason, dropped=reason)
                )
            case Broken(notice, error):
                yield from self._fail(notice, error)

    # Calls, one at a time and in order

    def _next_calls(self) -> Effects:
        while self._calls and not self._awaited and self._phase is not Phase.CLOSED:
            if self._expecting and self._is_final(self._calls[0][0]) and not self.over:
                return
            called, in_view = self._calls.popleft()
            call = called.call
            self._call_count += 1
            match called.request:
                case _ if self.over:
                    yield AnswerCall(call, False, "after_release")
                case _ if self._call_count > limits.CALLS_PER_TURN:
                    yield from self._fail(notices.LOOPING, "too many calls")
                case InvalidCall(why):
                    yield AnswerCall(call, False, "invalid", {"why": why})
                case Skip() if any(self._inputs[each] for each in in_view):
                    yield AnswerCall(call, False, "skip_addressed")
                case Skip() if self._has_spoken:
                    yield AnswerCall(call, False, "skip_after_progress")
                case Skip():
                    self._phase, self._ending = Phase.RELEASED, EndTurn(Outcome.SILENT, in_view)
                    yield from (Release(None), AnswerCall(call, True, "skipped"))
                case MessageCall() as speak:
                    yield from self._speak(call, speak, in_view)

    def _speak(self, call: str, speak: MessageCall, in_view: Inputs) -> Effects:
        intent, releases = self._rules.judge(speak)
        if len(self._deliveries) >= limits.SENDS_PER_TURN + (SPARE_FINALS if releases else 0):
            yield AnswerCall(call, False, "too_many_sends")
        elif releases and self._rest.difference(in_view):
            self._rest.clear()  # once, so that a lost steer cannot hold the answer for good
            yield AnswerCall(call, False, "half_read")
        else:
            answers = in_view if releases else ()
            yield from self._send(speak.target, speak.speech, intent, answers, releases, call)

    def _send(
        self,
        target: Address,
        speech: OutboundMessage,
        intent: Intent,
        answers: Inputs = (),
        releases: ReleasedBy | None = None,
        call: str | None = None,
    ) -> Effects:
        """Nothing appears twice: a delivery that is shown or on its way stands for its twin."""
        twin = self._twin(target, speech)
        number = twin.id if twin else next(self._delivery_ids)
        if call:
            self._awaited = (call, number)
        if not twin:
            if isinstance(speech, Send) and intent is Intent.PROGRESS:
                speech = replace(speech, silent=True)
            self._deliveries[number] = Delivery(number, target, speech, intent, answers, releases)
            yield Deliver(self._deliveries[number])
            return
        if releases:
            promoted = replace(twin, intent=intent, answers=answers, releases=releases)
            self._deliveries[number] = promoted
            yield Promote(promoted)
        if number in self._receipts and (call or releases):
            yield from self._settled(number)
        elif call and not releases:
            yield self._answer(True, "queued")

    def _twin(self, target: Address, speech: OutboundMessage) -> Delivery | None:
        here = [each for each in self._deliveries.values() if each.target == target]
        edited = {each.speech.message_id for each in here if isinstance(each.speech, Edit)}
        twins = {
            self._state(each): each
            for each in here
            if _same(each.speech, speech) and edited.isdisjoint(self._message_ids(each))
        }
        return twins.get(State.CONFIRMED) or twins.get(State.PENDING)

    def _settled(self, number: int) -> Effects:
        delivery, receipt = self._deliveries[number], self._receipts[number]
        awaited = self._awaits(number)
        if not delivery.releases:
            if awaited:
                yield self._report(receipt, "delivered")
        elif receipt.state is State.CONFIRMED:
            ending = EndTurn(Outcome.ANSWERED, delivery.answers, delivery.releases)
            by_tool = delivery.releases in (ReleasedBy.EXPLICIT_FINAL, ReleasedBy.OMITTED_FINAL)
            if by_tool:
                yield Release(delivery.releases)
            if awaited:
                self._phase, self._ending = Phase.RELEASED, ending
                yield self._report(receipt, "released")
            else:
                yield self._close(replace(ending, tell="arrived" if by_tool else None))
        elif awaited and not receipt.permanent:
            yield self._report(receipt, "delivered")
        else:
            reason = receipt.error or "no reason given"
            yield from self._fail(notices.undelivered(reason), reason, tell="undelivered")

    def _report(self, receipt: Receipt, success: str) -> AnswerCall:
        ids, reason = ", ".join(filter(None, receipt.message_ids)), receipt.error
        if receipt.state is State.CONFIRMED:
            return self._answer(True, success if ids or self.over else "applied", ids=ids)
        if receipt.state is State.UNKNOWN:
            return self._answer(False, "in_doubt", reason=reason)
        if count := len(receipt.message_ids):
            return self._answer(False, "partly", arrived=count, parts=receipt.parts, reason=reason)
        return self._answer(False, "refused", reason=reason)

    def _answer(self, ok: bool, key: str, **slots: object) -> AnswerCall:
        assert self._awaited
        (call, _), self._awaited = self._awaited, None
        return AnswerCall(call, ok, key, slots)

    # Endings

    def _run_ended(self, event: Ended | Died | Stalled) -> Effects:
        self._phase, self._awaited = Phase.WAITING, None
        self._calls.clear()
        if isinstance(event, Stalled):
            yield AbortRun()
        if self._ending:
            knows = (isinstance(event, Ended) and event.intact) or not self._ending.released_by
            yield self._close(replace(self._ending, tell=None if knows else "arrived"))
        elif self._final_held:
            pass  # the outbox has the answer: the model is not needed again
        elif isinstance(event, Died):
            self._count_try()  # loading its history may be what the agent died of
            yield from self._recover(counts=True, alone=not isinstance(event, DiedAmongOthers))
        elif isinstance(event, Stalled):
            yield from self._fail(notices.STALLED, "the agent stalled")
        else:
            self._tries = 0
            yield from self._no_final(event.failure)

    def _no_final(self, failure: Failure | None) -> Effects:
        if self._expecting and not failure:
            pass  # it starts again with the rest
        elif self._rest - self._seen and not failure:
            yield self._start(Reason.START)
        elif self._prose and self._rules.mode is DeliveryMode.AUTOMATIC:
            yield from self._send_prose(ReleasedBy.AUTOMATIC)
        elif self._prose and self._reminders and self._rules.private:
            yield from self._send_prose(ReleasedBy.FALLBACK)
        elif failure:
            at_limit = failure.kind in (FailureKind.USAGE_LIMIT, FailureKind.NO_CREDIT)
            yield from self._fail(notices.failed(failure), failure.detail, at_limit=at_limit)
        elif self._reminders:
            yield from self._fail(notices.NO_ANSWER, "no answer, even after a reminder")
        else:
            self._reminders += 1
            yield self._start(Reason.REMINDER)

    def _send_prose(self, releases: ReleasedBy) -> Effects:
        speech = Send("\n\n".join(self._prose))
        return self._send(self._rules.source, speech, Intent.FINAL, self._prose_answers, releases)

    def _restarted(self, crashed: bool, alone: bool) -> Effects:
        if (confirmed := self._final(State.CONFIRMED)) is not None:
            yield from self._settled(confirmed)
        elif not self._final_held:
            self._restarts += not crashed and self._tries > 0
            if self._restarts > limits.RESTARTS:
                yield from self._fail(notices.RESTARTED, TOO_MANY_RESTARTS, tell="restarted")
            else:
                yield from self._recover(counts=crashed, alone=alone)

    def _recover(self, *, counts: bool, alone: bool) -> Effects:
        """A crash that the turn causes comes again at the same point. Others are forgiven."""
        allowed = limits.RECOVERIES if alone else limits.RECOVERIES_AMONG_OTHERS
        in_all = limits.RECOVERIES_IN_ALL if alone else limits.RECOVERIES_IN_ALL_AMONG_OTHERS
        spent = self._tries > allowed or self._recoveries >= in_all
        if counts and spent:
            yield from self._fail(notices.CRASHED, TOO_MANY_CRASHES, poisoned=True)
        else:
            self._recoveries += counts
            self._tries = self._tries if counts else 0
            yield self._start(Reason.RECOVERY)

    def _count_try(self) -> None:
        self._tries += not self._began
        self._began = True

    def _got_further(self) -> None:
        self._tries = int(self._began)

    def _start(self, reason: Reason) -> StartRun:
        self._phase, self._seen, self._began = Phase.WORKING, set(self._inputs), False
        return StartRun(reason, tuple(self._inputs))

    def _stop(self, ending: EndTurn) -> Effects:
        yield from (AbortRun(), DropUnsent(), self._close(replace(ending, tell="stopped")))

    def _fail(
        self,
        notice: str,
        error: str,
        *,
        tell: str | None = None,
        poisoned: bool = False,
        at_limit: bool = False,
    ) -> Effects:
        if self._phase is not Phase.WAITING:
            yield AbortRun()
        covers = self._in_view() or tuple(self._inputs)
        yield self._close(
            EndTurn(
                Outcome.FAILED,
                covers,
                notice=notice,
                error=error,
                tell=tell,
                poisoned=poisoned,
                at_limit=at_limit,
            )
        )

    def _close(self, ending: EndTurn) -> EndTurn:
        self._phase = Phase.CLOSED
        return ending

    # What it knows

    def _in_view(self) -> Inputs:
        return tuple(sorted(self._seen))

    def _is_final(self, called: Called) -> bool:
        return isinstance(called.request, MessageCall) and bool(
            self._rules.judge(called.request)[1]
        )

    def _awaits(self, delivery: int) -> bool:
        return self._awaited is not None and self._awaited[1] == delivery

    def _state(self, delivery: Delivery) -> State:
        receipt = self._receipts.get(delivery.id)
        return receipt.state if receipt else State.PENDING

    def _message_ids(self, delivery: Delivery) -> tuple[str, ...]:
        receipt = self._receipts.get(delivery.id)
        return receipt.message_ids if receipt else ()

    def _final(self, state: State) -> int | None:
        finals = (each for each in self._deliveries.values() if each.releases)
        return next((each.id for each in finals if self._state(each) is state), None)

    @property
    def _final_held(self) -> bool:
        return self._final(State.PENDING) is not None

    @property
    def _paused(self) -> bool:
        """The run has ended, and the rest of its input has yet to be given."""
        return self._phase is Phase.WAITING and self._expecting and not self._final_held

    @property
    def _has_spoken(self) -> bool:
        return any(
            isinstance(each.speech, Send)
            and each.target == self._rules.source
            and (self._state(each) is not State.FAILED or self._message_ids(each))
            for each in self._deliveries.values()
        )


def _same(one: OutboundMessage, other: OutboundMessage) -> bool:
    return (
        isinstance(one, Send)
        and isinstance(other, Send)
        and (one.text.strip(), one.files) == (other.text.strip(), other.files)
    )
