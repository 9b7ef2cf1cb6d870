"""A few words for playing a turn against the machine."""

import itertools

from runtime.protocols.messages import Address, Receipt, Send, State
from runtime.turn import machine as turn
from runtime.turn.message_tool import Speak
from runtime.turn.turn_io import Called, Given, Reply, Restarted, Settled

HERE = Address("telegram", "1001")
OTHER_CHAT = Address("telegram", "1002")
OTHER_TOPIC = Address("telegram", "1001", "7")

CONFIRMED = Receipt(State.CONFIRMED, ("55",))
REFUSED = Receipt(State.FAILED, error="too long")
IN_DOUBT = Receipt(State.UNKNOWN, error="no answer")
GIVEN_UP = Receipt(State.UNKNOWN, error="no answer", hopeless=True)
UNREACHABLE = Receipt(State.FAILED, error="blocked", hopeless=True)


class Play:
    """A turn that has been given input 1. Each method returns the effects."""

    def __init__(self, machine=turn, *, addressed=True, **rules):
        self.turn = machine.Turn(machine.Rules(HERE, **rules))
        self._calls = itertools.count(1)
        self(Given({1: addressed}))

    def __call__(self, event):
        return self.turn.handle(event)

    def call(self, request):
        return self(Called(f"c{next(self._calls)}", request))

    def say(self, text, final=None, to=HERE):
        return self.call(Speak(to, Send(text), final))

    def settle(self, receipt=CONFIRMED):
        """The newest send."""
        return self(Settled(len(self.turn.sends) - 1, receipt))

    def said(self, text, final=None, to=HERE, receipt=CONFIRMED):
        self.say(text, final, to)
        return self.settle(receipt)

    def restart(self, *, crashed=True):
        old = self.turn
        self.turn = type(old)(old.rules, old.inputs, old.sends, old.reminders, old.recoveries)
        return self(Restarted(crashed))

    @property
    def goes_on(self):
        return self.turn.takes_input and not self.turn.closed


def replies(effects):
    """Each effect, which must be a reply, as (ok, key)."""
    assert all(isinstance(each, Reply) for each in effects), effects
    return [(each.ok, each.key) for each in effects]
