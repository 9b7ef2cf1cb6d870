"""The turn machine gives every input a last word, whatever the order of events and crashes.

`SimulatedTurn` plays the runner, the outbox and the agent. It keeps records of its own from the
effects alone, and rebuilds the machine from those records after a crash.
"""

import itertools
from collections import deque
from dataclasses import dataclass

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from lastword.runtime.config import DeliveryMode
from lastword.runtime.message_tool import DeliveryRules, InvalidCall, MessageCall, Skip
from lastword.runtime.turn import effects, events
from lastword.runtime.turn.machine import TurnMachine
from lastword.runtime.turn.machine_state import Attempts
from lastword.runtime.types.agent import Died, Ended, Failure, FailureKind, Said, Seen
from lastword.runtime.types.messages import Intent, React, ReleasedBy, Send, State
from lastword.runtime.utils import limits
from tests.engine.helpers import (
    CONFIRMED,
    GIVEN_UP,
    HERE,
    IN_DOUBT,
    OTHER_CHAT,
    REFUSED,
    UNREACHABLE,
)

texts = st.sampled_from(["A", "B", "C"])  # few, so that some sends are duplicates
finals = st.sampled_from([True, False, None])
receipts = st.sampled_from([CONFIRMED, CONFIRMED, REFUSED, IN_DOUBT, GIVEN_UP, UNREACHABLE])
other_requests = st.one_of(
    st.builds(MessageCall, st.just(OTHER_CHAT), st.builds(Send, texts), finals),
    st.builds(MessageCall, st.just(HERE), st.just(React("5", "👍")), finals),
    st.just(InvalidCall("No.")),
)
endings = st.sampled_from(
    [
        Ended(),
        Ended(intact=False),
        Ended(Failure(FailureKind.SERVER, "500")),
        Died(),
        events.Stalled(),
    ]
)
while_running = precondition(lambda world: world.running)


@dataclass
class RecordedDelivery:
    """A delivery, and its receipt once it has settled."""

    delivery: object
    receipt: object = None

    def __getattr__(self, name):
        return getattr(self.delivery, name)

    @property
    def state(self):
        return self.receipt.state if self.receipt else State.PENDING


class SimulatedTurn(RuleBasedStateMachine):
    @initialize(
        mode=st.sampled_from(DeliveryMode),
        strict=st.booleans(),
        private=st.booleans(),
        addressed=st.booleans(),
    )
    def begin(self, mode, strict, private, addressed):
        self.rules = DeliveryRules(HERE, mode, strict, private)
        self.ids = itertools.count(1)
        self.unanswered = {}  # input with no last word yet: whether it addressed the bot
        self.ended = None
        self.open_turn({next(self.ids): addressed})

    def open_turn(self, inputs):
        self.unanswered |= inputs
        self.delivery_ids = itertools.count()
        self.turn = TurnMachine(self.rules, self.delivery_ids)
        self.running = self.released = False
        self.given, self.seen = set(self.unanswered), set()
        self.sends = []
        self.calls = deque()  # unanswered: the id, the request, and what the model had seen
        self.prose_saw = set()
        self.rest, self.expecting = (
            set(),
            False,
        )  # `rest`: continuations that can still refuse a final
        self.reminders = self.recoveries = 0
        self.feed(events.InputAdded(dict(self.unanswered)))

    # What can happen

    @rule(addressed=st.booleans())
    def input_arrives(self, addressed):
        number = next(self.ids)
        if self.closed:
            return self.open_turn({number: addressed})
        self.unanswered[number] = addressed
        if self.turn.takes_input:
            self.given.add(number)
            self.feed(events.InputAdded({number: addressed}))
        return None

    @precondition(lambda world: not world.closed)
    @rule()
    def the_rest_of_a_message_is_held_up(self):
        self.expecting = True
        self.feed(events.ContinuationPending(True))

    @precondition(lambda world: not world.closed)
    @rule(fits=st.booleans())
    def the_rest_is_ready(self, fits):
        self.unanswered[number := next(self.ids)] = True
        if fits and self.turn.takes_input:
            self.given.add(number)
            self.rest.add(number)
            self.feed(events.InputAdded({number: True}, continuations=frozenset([number])))
        self.expecting = False
        self.feed(events.ContinuationPending(False))

    @precondition(lambda world: world.running and world.given - world.seen)
    @rule()
    def the_model_sees_a_steer(self):
        number = min(self.given - self.seen)
        self.seen.add(number)
        self.feed(Seen((number,)))

    @while_running
    @rule(text=texts, final=finals, at_once=st.booleans())
    def the_model_sends(self, text, final, at_once):
        self.call(MessageCall(HERE, Send(text), final))
        if at_once and self.unsent:
            self.a_send_settles(CONFIRMED)

    @while_running
    @rule()
    def the_model_skips(self):
        self.call(Skip())

    @while_running
    @rule(request=other_requests)
    def call(self, request):
        call = f"call {next(self.ids)}"
        self.calls.append((call, request, set(self.seen)))
        self.feed(events.MessageCalled(call, request))

    @while_running
    @rule(text=texts, closing=st.booleans())
    def the_model_writes_prose(self, text, closing):
        self.prose_saw = set(self.seen) if closing else self.prose_saw
        self.feed(Said(text, closing))

    @while_running
    @rule(event=endings)
    def the_agent_ends(self, event):
        self.running = False
        self.calls.clear()
        self.feed(event, crash=isinstance(event, Died))

    @precondition(lambda world: world.unsent)
    @rule(receipt=receipts)
    def a_send_settles(self, receipt):
        send = self.unsent[0]
        self.sends[send].receipt = receipt
        self.feed(events.DeliverySettled(send, receipt))

    @precondition(lambda world: world.unsent)
    @rule()
    def a_send_is_slow(self):
        self.feed(events.DeliveryDelayed(self.unsent[-1]))

    @precondition(lambda world: world.sends and not world.closed)
    @rule()
    def a_person_stops_it(self):
        self.feed(events.Stop())

    @precondition(lambda world: not world.closed)
    @rule(crashed=st.booleans())
    def lastword_restarts(self, crashed):
        inputs = {number: self.unanswered[number] for number in self.given}
        self.turn = TurnMachine.rebuilt(
            self.rules,
            self.delivery_ids,
            inputs=inputs,
            deliveries=[(sent.delivery, sent.receipt) for sent in self.sends],
            attempts=Attempts(**self.turn.attempts.stored()),
        )
        self.running = self.released = self.expecting = False
        self.calls.clear()
        self.rest.clear()
        self.feed(events.Restarted(crashed), crash=crashed)

    @precondition(lambda world: world.ended)
    @rule(event=endings | st.just(events.Stop()), final=finals)
    def a_closed_turn_gets_a_late_event(self, event, final):
        assert self.ended.handle(event) == []
        late = events.MessageCalled("late", MessageCall(HERE, Send("Late"), final))
        assert self.ended.handle(late) == [effects.AnswerCall("late", False, "after_release")]

    # What must hold

    @invariant()
    def an_open_turn_waits_for_something_that_will_come(self):
        if self.closed:
            assert not self.unanswered
        else:
            assert self.running or self.finals(State.PENDING) or self.expecting
            assert not self.calls or self.unsent or self.expecting

    @invariant()
    def there_is_one_answer_at_most(self):
        assert len(self.finals(State.PENDING) + self.finals(State.CONFIRMED)) <= 1

    def teardown(self):
        """Once the faults stop, all input gets its last word, even from a model that is mute."""
        for _ in range(100):
            if not getattr(self, "owed", None):
                return
            if self.expecting:
                self.the_rest_is_ready(fits=False)
            elif self.unsent:
                self.a_send_settles(CONFIRMED)
            else:
                self.the_agent_ends(Ended())
        raise AssertionError(f"No last word for {self.owed}")

    def feed(self, event, *, crash=False):
        results = self.turn.handle(event)
        self.failing = isinstance(event, Ended) and event.failure
        for effect in results:
            self.perform(effect, crash)
        if results and isinstance(results[-1], effects.EndTurn):
            self.ended, self.running, self.sends = self.turn, False, []
            if self.unanswered:
                self.open_turn({})
        else:
            assert not self.closed and not any(isinstance(e, effects.EndTurn) for e in results)

    def perform(self, effect, crash):
        if isinstance(
            effect, effects.StartRun | effects.SteerRun | effects.Deliver | effects.Promote
        ):
            assert not (self.released or self.finals(State.CONFIRMED) or self.finals(State.PENDING))
        match effect:
            case effects.StartRun(reason, inputs):
                assert not self.running and set(inputs) == self.given
                self.running, self.seen = True, set(inputs)
                self.reminders += reason is effects.RunReason.REMINDER
                self.recoveries += crash
                assert self.reminders <= 1 and self.recoveries <= limits.TOTAL_RECOVERIES
            case effects.Deliver(new):
                duplicates = {e.state for e in self.sends if _shows_as(e, new.target, new.outbound)}
                assert not duplicates & {State.PENDING, State.CONFIRMED}
                assert new.id == len(self.sends)
                assert (new.intent is Intent.FINAL) == bool(new.releases)
                self.sends.append(RecordedDelivery(new))
                self.check_final(new)
            case effects.Promote(final):
                self.sends[final.id].delivery = final
                self.check_final(final)
            case effects.AnswerCall(call, ok, key):
                oldest, request, saw = self.calls.popleft()
                assert call == oldest
                assert not self.finals(State.PENDING), "a held final holds the model"
                assert (key in ("released", "skipped")) == (ok and self.released)
                assert key != "skipped" or request == Skip()
                if key == "half_read":
                    assert self.rest - saw
                    self.rest.clear()
            case effects.Release(by):
                assert bool(by) == bool(self.finals(State.CONFIRMED))
                self.released = True
            case effects.EndTurn():
                self.check_last_word(effect)
                for number in effect.input_ids:
                    del self.unanswered[number]

    def check_final(self, send):
        if send.releases and not self.failing:  # then, half an answer is better than none
            assert not self.expecting and self.rest <= self.seen
        if send.releases in (ReleasedBy.AUTOMATIC, ReleasedBy.FALLBACK):
            assert self.rules.mode is DeliveryMode.AUTOMATIC or (
                self.rules.private and self.reminders
            )
            assert set(send.answers) == self.prose_saw
        elif send.releases:
            _, request, saw = self.calls[0]
            assert self.rules.mode is DeliveryMode.MESSAGE_TOOL_ONLY
            assert request.final or (request.final is None and not self.rules.strict)
            assert set(send.answers) == saw >= self.rest
        assert not send.releases or (send.target == HERE and isinstance(send.outbound, Send))

    def check_last_word(self, close):
        assert close.input_ids and set(close.input_ids) <= self.given
        answers = self.finals(State.CONFIRMED)
        assert bool(close.notice) == (
            close.outcome in (effects.Outcome.FAILED, effects.Outcome.STOPPED)
        )
        if close.outcome is effects.Outcome.ANSWERED:
            assert [(sent.answers, sent.releases) for sent in answers] == [
                (close.input_ids, close.released_by)
            ]
        else:
            assert not answers
            assert close.outcome is effects.Outcome.STOPPED or not self.finals(State.PENDING)
        if close.outcome is effects.Outcome.SILENT:
            assert not any(self.unanswered[number] for number in close.input_ids)
            spoken = (e for e in self.sends if e.target == HERE and isinstance(e.outbound, Send))
            assert all(sent.state is State.FAILED for sent in spoken)

    @property
    def closed(self):
        return self.turn.closed

    def finals(self, state):
        return [sent for sent in self.sends if sent.releases and sent.state is state]

    @property
    def unsent(self):
        return [number for number, sent in enumerate(self.sends) if not sent.receipt]


def _shows_as(send, target, outbound):
    both_sends = isinstance(outbound, Send) and isinstance(send.outbound, Send)
    return both_sends and (send.target, send.outbound.text) == (target, outbound.text)


TestAnyOrder = SimulatedTurn.TestCase
TestAnyOrder.settings = settings(
    max_examples=400, stateful_step_count=40, derandomize=True, database=None, deadline=None
)
