"""A topic is offered a name from its own messages, and a guest gets no button in vain."""

import re

from tests.simulation.ledger import Origin
from tests.simulation.people import TOPIC


def check(world):
    topic = world.chats[TOPIC]
    for title in topic.titles:
        if any(request.chat != TOPIC for request in world.ledger.named_in(title)):
            world.ledger.fault(f"The topic was named after another chat's message: {title!r}.")
    for request in (effect.request for effect in world.ledger.effects if effect.what == "read"):
        if (request.chat, request.origin) == (TOPIC, Origin.MESSAGE) and not topic.titles:
            world.ledger.fault(f"The topic has no name after {request}.")


def check_guests_jobs(world, guest, reply):
    """Check the answer to a guest's /jobs, which lists other people's jobs too."""
    for number, person in re.findall(r"\*\*Job (\d+)\*\*, for (\w+)", reply.text):
        if person != guest and f"Cancel job {number}" in dict(reply.buttons):
            world.ledger.fault(f"The guest {guest} got a button to cancel a job of {person}.")
