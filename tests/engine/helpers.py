"""Helpers that drive the turn machine directly, with no runner, agent or outbox."""

import itertools
import json

from lastword.runtime.message_tool import DeliveryRules, MessageCall
from lastword.runtime.turn.effects import AnswerCall, Deliver, Promote
from lastword.runtime.turn.events import DeliverySettled, InputAdded, MessageCalled, Restarted
from lastword.runtime.turn.machine import TurnMachine
from lastword.runtime.turn.machine_state import Attempts
from lastword.runtime.types.messages import Address, Delivery, Receipt, Send, State

HERE = Address("telegram", "1001")
OTHER_CHAT = Address("telegram", "1002")
OTHER_TOPIC = Address("telegram", "1001", "7")

CONFIRMED = Receipt(State.CONFIRMED, ("55",))
REFUSED = Receipt(State.FAILED, error="too long")
IN_DOUBT = Receipt(State.UNKNOWN, error="no answer")
GIVEN_UP = Receipt(State.UNKNOWN, error="no answer", permanent=True)
UNREACHABLE = Receipt(State.FAILED, error="blocked", permanent=True)


class ScriptedTurn:
    """A turn that has been given input 1. Each method sends events, and returns the effects."""

    def __init__(self, machine=TurnMachine, *, addressed=True, **rules):
        self._rules, self._ids = DeliveryRules(HERE, **rules), itertools.count()
        self.turn = machine(self._rules, self._ids)
        self._calls = itertools.count(1)
        self._inputs, self._deliveries, self._receipts = {}, {}, {}  # what the store would hold
        self(InputAdded({1: addressed}))

    def __call__(self, event):
        if isinstance(event, InputAdded):
            self._inputs |= event.inputs
        elif isinstance(event, DeliverySettled):
            self._receipts[event.delivery] = event.receipt
        effects = self.turn.handle(event)
        for effect in effects:
            if isinstance(effect, Deliver | Promote):
                self._deliveries[effect.delivery.id] = effect.delivery
        return effects

    def call(self, request):
        return self(MessageCalled(f"c{next(self._calls)}", request))

    def say(self, text, final=None, to=HERE):
        return self.call(MessageCall(to, Send(text), final))

    def settle(self, receipt=CONFIRMED):
        """Settle the newest delivery with that receipt."""
        return self(DeliverySettled(max(self._deliveries), receipt))

    def say_and_settle(self, text, final=None, to=HERE, receipt=CONFIRMED):
        self.say(text, final, to)
        return self.settle(receipt)

    def restart(self, *, crashed=True, only_turn=True):
        self.turn = TurnMachine.rebuilt(
            self._rules,
            self._ids,
            inputs=self._inputs,
            deliveries=[(effect, self._receipts.get(n)) for n, effect in self._deliveries.items()],
            attempts=Attempts(**self.turn.attempts.stored()),
        )
        return self(Restarted(crashed, only_turn))

    @property
    def goes_on(self):
        return self.turn.takes_input


def replies(effects):
    """Return the effects, which must all answer calls, as (ok, key) pairs."""
    assert all(isinstance(effect, AnswerCall) for effect in effects), effects
    return [(effect.ok, effect.key) for effect in effects]


def deliver(*fields):
    return Deliver(Delivery(*fields))


PROMPT_BUDGET_BYTES = 6600  # the most that Lastword may add to a model request


def lastwords_part_of(request):
    """Return Lastword's part of a request as JSON: the prompt, tools and last envelope."""
    parts = [part["text"] for item in request.items for part in item.get("content", ())]
    [prompt] = [text for text in parts if "read this chat on a phone" in text]
    [tool] = [tool for tool in request.body["tools"] if tool.get("name") == "chat"]
    envelope = [text for text in parts if "<received>" in text][-1]
    return json.dumps([prompt, tool, envelope], ensure_ascii=False)
