"""The delivery rule, and how a turn ends: a state machine with no clock and no I/O.

An event goes in and effects come out. docs/delivery.md has the same rules as tables.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from runtime.protocols.agent import Died, Ended, Failure, Said, Seen, Stalled
from runtime.protocols.messages import Address, Edit, Intent, Receipt, Send, State
from runtime.store.records import Speech
from runtime.support import limits
from runtime.support.options import DeliveryMode
from runtime.turn import notices
from runtime.turn.message_tool import Invalid, Skip, Speak
from runtime.turn.turn_io import (
    Abort,
    Called,
    Close,
    Deliver,
    DropUnsent,
    Effect,
    Event,
    Given,
    Outcome,
    Promote,
    Reason,
    Release,
    ReleasedBy,
    Reply,
    Restarted,
    Settled,
    Slow,
    Start,
    Steer,
    Stop,
)

Effects = Iterator[Effect]
Inputs = tuple[int, ...]

SPARE_FINALS = 3  # tries at a final that are left once the other sends are used up


@dataclass(frozen=True, slots=True)
class Rules:
    source: Address
    mode: DeliveryMode = DeliveryMode.MESSAGE_TOOL_ONLY
    strict: bool = False  # an omitted `final` is progress
    private: bool = True

    def judge(self, call: Speak) -> tuple[Intent, ReleasedBy | None]:
        """What a call is, and what releases the turn once it is confirmed."""
        if call.target != self.source:
            return Intent.CROSS_CHAT, None
        if not isinstance(call.speech, Send) or self.mode is DeliveryMode.AUTOMATIC:
            return Intent.PROGRESS, None
        if call.final is True:
            return Intent.FINAL, ReleasedBy.EXPLICIT_FINAL
        if call.final is None and not self.strict:
            return Intent.FINAL, ReleasedBy.OMITTED_FINAL
        return Intent.PROGRESS, None


@dataclass(slots=True)
class Sending:
    target: Address
    speech: Speech
    intent: Intent
    answers: Inputs = ()
    releases: ReleasedBy | None = None
    receipt: Receipt | None = None  # None while the outbox is trying

    @property
    def state(self) -> State:
        return self.receipt.state if self.receipt else State.PENDING


@dataclass
class Turn:
    """After a restart it is built again from its stored fields, and told `Restarted`."""

    rules: Rules
    inputs: dict[int, bool] = field(default_factory=dict)
    sends: list[Sending] = field(default_factory=list)
    reminders: int = 0
    recoveries: int = 0

    def __post_init__(self) -> None:
        self.closed = False
        self._running = False  # the agent is at work
        self._seen: set[int] = set()
        self._calls: deque[tuple[Called, Inputs]] = deque()  # each with what the model had seen
        self._call_count = 0
        self._waiting: tuple[str, int] | None = None  # a call, and the send that it waits for
        self._prose: list[str] = []
        self._prose_answers: Inputs = ()
        self._released: Close | None = None  # it closes when the agent has wound down

    @property
    def takes_input(self) -> bool:
        return self._running and not self._released and not self._final_held

    @property
    def released(self) -> bool:
        return self._released is not None

    @property
    def unseen(self) -> int:
        return len(self.inputs) - len(self._seen)

    def handle(self, event: Event) -> list[Effect]:
        if self.closed:
            return [Reply(event.call, False, "after_release")] if isinstance(event, Called) else []
        return [*self._on(event), *self._next_calls()]

    def _on(self, event: Event) -> Effects:
        match event:
            case Given(inputs, as_answer):
                self.inputs |= inputs
                if as_answer:
                    self._seen |= inputs.keys()
                else:
                    yield Steer(tuple(inputs)) if self._running else self._start(Reason.START)
            case Seen(inputs):
                self._seen |= self.inputs.keys() & inputs
            case Said(text, closing=True) if text.strip():
                self._prose = [each for each in self._prose if each not in text] + [text]
                self._prose_answers = self._in_view()
            case Called():
                self._calls.append((event, self._in_view()))
            case Settled(send, receipt):
                self.sends[send].receipt = receipt
                yield from self._settled(send)
            case Slow(send) if self._waiting and self._waiting[1] == send and not self._final_held:
                yield self._reply(True, "queued")
            case Ended() | Died() | Stalled():
                yield from self._agent_ended(event)
            case Restarted(crashed):
                yield from self._restarted(crashed)
            case Stop() if not self._released:
                yield from (Abort(), DropUnsent())
                yield self._close(
                    Close(
                        Outcome.STOPPED, tuple(self.inputs), None, notices.STOPPED, tell="stopped"
                    )
                )

    # Calls, one at a time and in order

    def _next_calls(self) -> Effects:
        while self._calls and not self._waiting and not self.closed:
            called, in_view = self._calls.popleft()
            call = called.call
            self._call_count += 1
            match called.request:
                case _ if self._released:
                    yield Reply(call, False, "after_release")
                case _ if self._call_count > limits.CALLS_PER_TURN:
                    yield from self._fail(notices.LOOPING, "too many calls")
                case Invalid(why):
                    yield Reply(call, False, "invalid", {"why": why})
                case Skip() if any(self.inputs[each] for each in in_view):
                    yield Reply(call, False, "skip_addressed")
                case Skip() if self._has_spoken:
                    yield Reply(call, False, "skip_after_progress")
                case Skip():
                    self._released = Close(Outcome.SILENT, in_view)
                    yield from (Release(None), Reply(call, True, "skipped"))
                case Speak() as speak:
                    intent, releases = self.rules.judge(speak)
                    if len(self.sends) >= limits.SENDS_PER_TURN + (SPARE_FINALS if releases else 0):
                        yield Reply(call, False, "too_many_sends")
                    else:
                        answers = in_view if releases else ()
                        wanted = Sending(speak.target, speak.speech, intent, answers, releases)
                        yield from self._send(wanted, call)

    def _send(self, wanted: Sending, call: str | None = None) -> Effects:
        """Nothing appears twice: a send that is shown or on its way stands for its twin."""
        twins = {each.state: n for n, each in enumerate(self.sends) if self._shows(each, wanted)}
        send = twins.get(State.CONFIRMED, twins.get(State.PENDING, len(self.sends)))
        self._waiting = (call, send) if call else None
        if send == len(self.sends):
            self.sends.append(wanted)
            speech = wanted.speech
            if isinstance(speech, Send) and wanted.intent is Intent.PROGRESS:
                speech = replace(speech, silent=True)
            repeat = State.UNKNOWN in twins
            yield Deliver(
                send, wanted.target, speech, wanted.intent, wanted.answers, wanted.releases, repeat
            )
            return
        receipt = self.sends[send].receipt
        if wanted.releases:
            self.sends[send] = replace(wanted, receipt=receipt)
            yield Promote(send, wanted.answers, wanted.releases)
        if receipt:
            yield from self._settled(send)
        elif call and not wanted.releases:
            yield self._reply(True, "queued")

    def _shows(self, earlier: Sending, wanted: Sending) -> bool:
        ids = earlier.receipt.message_ids if earlier.receipt else ()
        edits = (each.speech for each in self.sends if each.target == earlier.target)
        return _same(earlier, wanted) and not any(
            isinstance(edit, Edit) and edit.message_id in ids for edit in edits
        )

    def _settled(self, send: int) -> Effects:
        sending = self.sends[send]
        receipt = sending.receipt
        assert receipt
        awaited = self._waiting is not None and self._waiting[1] == send
        if not sending.releases:
            if awaited:
                yield self._report(receipt, "delivered")
        elif receipt.state is State.CONFIRMED:
            self._released = Close(Outcome.ANSWERED, sending.answers, sending.releases)
            by_tool = sending.releases in (ReleasedBy.EXPLICIT_FINAL, ReleasedBy.OMITTED_FINAL)
            if by_tool:
                yield Release(sending.releases)  # before the reply, which lets the agent go on
            if awaited:
                yield self._report(receipt, "released")
            else:
                yield self._close(replace(self._released, tell="arrived" if by_tool else None))
        elif awaited and not receipt.hopeless:
            yield self._report(receipt, "delivered")
        else:
            reason = receipt.error or "no reason given"
            yield from self._fail(notices.undelivered(reason), reason, tell="undelivered")

    def _report(self, receipt: Receipt, success: str) -> Reply:
        ids, reason = ", ".join(filter(None, receipt.message_ids)), receipt.error
        if receipt.state is State.CONFIRMED:
            return self._reply(True, success if ids else "applied", ids=ids)
        if receipt.state is State.UNKNOWN:
            return self._reply(False, "in_doubt", reason=reason)
        if arrived := len(receipt.message_ids):
            return self._reply(False, "partly", arrived=arrived, parts=receipt.parts, reason=reason)
        return self._reply(False, "refused", reason=reason)

    def _reply(self, ok: bool, key: str, **slots: object) -> Reply:
        assert self._waiting
        (call, _), self._waiting = self._waiting, None
        return Reply(call, ok, key, slots)

    # Endings

    def _agent_ended(self, event: Ended | Died | Stalled) -> Effects:
        self._running, self._waiting = False, None
        self._calls.clear()
        if isinstance(event, Stalled):
            yield Abort()
        if self._released:
            knows = (isinstance(event, Ended) and event.intact) or not self._released.released_by
            yield self._close(replace(self._released, tell=None if knows else "arrived"))
        elif self._final_held:
            pass  # the outbox has the answer: the model is not needed again
        elif isinstance(event, Died):
            yield from self._recover(counts=True)
        elif isinstance(event, Stalled):
            yield from self._fail(notices.STALLED, "the agent stalled")
        else:
            yield from self._no_final(event.failure)

    def _no_final(self, failure: Failure | None) -> Effects:
        if self._prose and self.rules.mode is DeliveryMode.AUTOMATIC:
            yield from self._send_prose(ReleasedBy.AUTOMATIC)
        elif self._prose and self.reminders and self.rules.private:
            yield from self._send_prose(ReleasedBy.FALLBACK)
        elif failure:
            yield from self._fail(notices.failed(failure), failure.detail)
        elif self.reminders:
            yield from self._fail(notices.NO_ANSWER, "no answer, even after a reminder")
        else:
            self.reminders += 1
            yield self._start(Reason.REMINDER)

    def _send_prose(self, releases: ReleasedBy) -> Effects:
        speech = Send("\n\n".join(self._prose))
        return self._send(
            Sending(self.rules.source, speech, Intent.FINAL, self._prose_answers, releases)
        )

    def _restarted(self, crashed: bool) -> Effects:
        finals = {each.state: n for n, each in enumerate(self.sends) if each.releases}
        if State.CONFIRMED in finals:
            yield from self._settled(finals[State.CONFIRMED])
        elif State.PENDING not in finals:
            yield from self._recover(counts=crashed)

    def _recover(self, *, counts: bool) -> Effects:
        if counts and self.recoveries >= limits.RECOVERIES:
            yield from self._fail(notices.CRASHED, "cut off by too many crashes", poisoned=True)
        else:
            self.recoveries += counts
            yield self._start(Reason.RECOVERY)

    def _start(self, reason: Reason) -> Start:
        self._running, self._seen = True, set(self.inputs)
        return Start(reason, tuple(self.inputs))

    def _fail(
        self, notice: str, error: str, *, tell: str | None = None, poisoned: bool = False
    ) -> Effects:
        if self._running:
            yield Abort()
        covers = self._in_view() or tuple(self.inputs)
        yield self._close(Close(Outcome.FAILED, covers, None, notice, error, tell, poisoned))

    def _close(self, close: Close) -> Close:
        self.closed, self._running = True, False
        return close

    def _in_view(self) -> Inputs:
        return tuple(sorted(self._seen))

    @property
    def _final_held(self) -> bool:
        return any(each.releases and not each.receipt for each in self.sends)

    @property
    def _has_spoken(self) -> bool:
        return any(
            isinstance(each.speech, Send)
            and each.target == self.rules.source
            and (not each.receipt or each.state is not State.FAILED or each.receipt.message_ids)
            for each in self.sends
        )


def _same(one: Sending, other: Sending) -> bool:
    a, b = one.speech, other.speech
    return (
        isinstance(a, Send)
        and isinstance(b, Send)
        and (one.target, a.text.strip(), a.files) == (other.target, b.text.strip(), b.files)
    )
