"""Builds faulty turn machines, to prove that the test of each delivery rule can fail.

A mutant is the real machine with its settings, events or effects altered. No source is patched.
"""

from dataclasses import replace

from lastword.runtime.message_tool import MessageCall
from lastword.runtime.turn.effects import AnswerCall, Deliver
from lastword.runtime.turn.events import MessageCalled
from lastword.runtime.turn.machine import TurnMachine


def machine(*, rules=None, on_event=lambda event: event, on_effect=lambda effect: effect):
    class Mutant(TurnMachine):
        def __init__(self, real_rules, ids):
            super().__init__(replace(real_rules, **rules or {}), ids)

        def handle(self, event):
            return [on_effect(effect) for effect in super().handle(on_event(event))]

    return Mutant


def changing_events(kind, change):
    return machine(on_event=lambda event: change(event) if isinstance(event, kind) else event)


def changing_effects(kind, change):
    return machine(on_effect=lambda effect: change(effect) if isinstance(effect, kind) else effect)


def changing_calls(applies, **changes):
    """Return a mutant that alters the calls of the `message` tool that `applies` selects."""

    def change(called):
        fits = isinstance(called.request, MessageCall) and applies(called.request)
        return replace(called, request=replace(called.request, **changes)) if fits else called

    return changing_events(MessageCalled, change)


def with_sound(deliver):
    outbound = replace(deliver.delivery.outbound, silent=False)
    return Deliver(replace(deliver.delivery, outbound=outbound))


def reporting_success_for(*keys):
    return changing_effects(
        AnswerCall, lambda e: replace(e, ok=True, key="delivered") if e.key in keys else e
    )
