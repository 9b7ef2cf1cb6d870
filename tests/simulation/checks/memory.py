"""A person's memory holds what their chat was told that it holds, and only their threads get it."""

import re
from dataclasses import dataclass

from tests.simulation.ledger import Origin
from tests.simulation.people import is_private

SAVED, REMOVED = "Saved to my memory", "Removed from my memory"
FACT = re.compile(r"\bfact(\d+)z\b")


def fact_of(request):
    """Return the entry that this request saves. No answer repeats it."""
    return f"fact{request.name.removeprefix('R')}z"


def facts_in(ledger, text):
    """Return the requests whose entries are in the text."""
    return {ledger.requests[f"R{number}"] for number in FACT.findall(text)}


@dataclass(frozen=True)
class Recollection:
    """The entries that a thread held as a run began, which was after the moment `since`."""

    chat: str
    since: int
    facts: set


def check_save(ledger, run):
    """For the model, when the bot has accepted an entry."""
    if not is_private(run.chat):
        ledger.fault(f"The model saved an entry in {run.chat}.")
    for request in run.requests:
        if request.origin not in (Origin.MESSAGE, Origin.OFFER):
            ledger.fault(f"The model saved an entry after it had read {request}.")


def check(world):
    ledger = world.ledger
    for message in world.new_messages:
        for fact in facts_in(ledger, message.text):
            _check_reader(ledger, fact, message.chat, message.moment)
            if message.text.startswith(SAVED) and fact.asked > world.restored:
                *earlier, _ = _announcements(world, fact, until=message.moment)
                if earlier and earlier[-1].text.startswith(SAVED) and not message.marked:
                    ledger.fault(f"The entry of {fact} was announced twice.")
    for recollection in ledger.recollections:
        for fact in recollection.facts:
            _check_reader(ledger, fact, recollection.chat, recollection.since)
        if world.chats[recollection.chat].is_calm and not world.was_restarted:
            _check_against_the_chat(world, recollection)
    ledger.recollections.clear()


def _check_reader(ledger, fact, chat, moment):
    if chat != fact.person or (fact.forgotten and fact.forgotten < moment):
        ledger.fault(f"The entry of {fact} reached {chat}, or came back after /forget.")


def _announcements(world, fact, until=float("inf")):
    shown = (it for it in world.chats[fact.chat].messages if it.moment <= until)
    return [it for it in shown if it.text.startswith((SAVED, REMOVED)) and fact_of(fact) in it.text]


def _check_against_the_chat(world, recollection):
    for fact in world.ledger.requests.values():
        if fact.chat != recollection.chat or fact.forgotten or fact.asked < world.restored:
            continue
        told, is_held = _announcements(world, fact), fact in recollection.facts
        if told and told[-1].moment > recollection.since:
            continue  # it changed while the run was starting
        if is_held != bool(told and told[-1].text.startswith(SAVED)):
            has = "has" if is_held else "lacks"
            world.ledger.fault(f"The model {has} the entry of {fact}, unlike what its chat shows.")
