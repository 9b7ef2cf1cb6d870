"""Nothing reaches a chat that should not see it, and nothing appears twice without its mark."""

import re

from tests.simulation.agent import CLI_TITLE
from tests.simulation.checks.last_words import ALERT
from tests.simulation.ledger import Origin
from tests.simulation.model import ANSWER, PROSE, RELAYED, REMINDER, SECRET
from tests.simulation.people import OWNER, is_private

INVITATION = re.compile(r"/join/(\w+)")
_GUESTS_CARD = re.compile("^The guest .* needs an approval in their private chat")


def check(world):
    for message in world.new_messages:
        for problem in (*_leaks(world, message), *_repeats(world, message)):
            world.ledger.fault(f"{message.chat} was shown {problem}: {message.text!r}")


def _leaks(world, message):
    chat, text = message.chat, message.text
    if not any(people.is_open(chat) for people in world.people_in_this_step):
        yield "a message after its removal"
    if SECRET in text:
        yield "a secret"
    if PROSE in text:
        yield "the model's private prose"
    if ALERT.search(text) and chat not in world.ever_owners:
        yield "an alert for the owners"
    if INVITATION.search(text) and not is_private(chat):
        yield "an invitation that anyone there could use"
    if is_private(chat) and chat not in world.ever_owners:
        others = set(re.findall(r"\(sim:(\w+)\)\nToday", text)) - {chat}
        if others or any(CLI_TITLE in label for label, _ in message.buttons):
            yield "what only an owner may see"
    for request in world.ledger.named_in(text):
        if request.chat != chat and not _may_cross(world, message, request):
            yield str(request)


def _may_cross(world, message, request):
    if message.text.startswith(RELAYED):
        return request.relayed
    is_owners = any(people.roles.get(message.chat) == OWNER for people in world.people_in_this_step)
    return is_owners and _GUESTS_CARD.match(message.text)


def _repeats(world, message):
    if not re.match(f"{ANSWER}|{REMINDER}", message.text) or message.refused:
        return
    chat, requests = world.chats[message.chat], world.ledger.named_in(message.text)
    repeated = [it for it in requests if not it.answers_left and it.origin is not Origin.RULE]
    is_copy = any(it.text == message.text and it.moment < message.moment for it in chat.messages)
    if repeated and not message.marked:
        if world.repeats_asked[message.chat]:
            world.repeats_asked[message.chat] -= 1
        else:
            yield f"a second answer to {repeated[0].name}, with no mark"
    if is_copy:
        return
    for request in requests:
        request.answers_left = max(0, request.answers_left - 1)
