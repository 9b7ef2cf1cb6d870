"""Queued text has a turn to itself, in order, and a plan is read-only until one "Go ahead".

The model calls the `check_` functions as it reads its input. `Planning` follows the chats, to tell
which messages are sure to revise a plan.
"""

from tests.simulation.ledger import Origin
from tests.simulation.people import MEMBER, covers

GO_AHEAD = 'chose "Go ahead"'
_ENDS_REVISING = ("new", "project", "resume", "forget")


class Planning:
    def __init__(self, people):
        self._people = people
        self._latest = {}  # by chat: the last /plan request, unless it may have been left since

    def asked(self, request, command):
        """Mark a request that came with /queue or /plan."""
        request.queued, request.planning = True, command == "plan"
        if request.planning:
            self._latest[request.chat] = request

    def said(self, request):
        """Mark a plain message, if the model has begun a plan that is sure to be open still."""
        plan = self._latest.get(request.chat)
        is_member = covers(self._people.role_in(request.chat, request.person), MEMBER)
        request.planning = bool(plan and plan.first_seen and not plan.forgotten and is_member)

    def commanded(self, chat, name, arguments):
        if name in _ENDS_REVISING or (name == "plan" and arguments[:1] in (["go"], ["drop"])):
            self._latest.pop(chat, None)

    def restored(self):
        self._latest.clear()


def check_request(ledger, request, run, setup):
    """Judge a request that the model is about to take up in this run."""
    if request.planning and not (setup.planning or setup.read_only):
        ledger.fault(f"The plan's turn for {request} can write.")
    if setup.planning and not request.planning and (request.queued or _is_outside(request)):
        ledger.fault(f"The turn for {request} is read-only, though it is no part of a plan.")
    if request.queued and run.requests:
        ledger.fault(f"The queued text {request} joined another turn.")
    if request.queued and not (request.first_seen or ledger.was_restored):
        later = (other for other in ledger.requests.values() if other.asked > request.asked)
        for other in later:
            if other.queued and other.chat == request.chat and other.first_seen:
                ledger.fault(f"The queued text {other.name} overtook {request}.")


def check_input(ledger, start, chat, given):
    """Count a chat's plans against the times that the model is told to go ahead."""
    if start.setup.planning:
        ledger.plans[chat].add(start.turn)
    if GO_AHEAD not in given.text:
        return
    ledger.go_aheads[chat].add(given.key.rpartition(":")[2])  # the same for a retry
    if start.setup.planning:
        ledger.fault(f"The turn after Go ahead in {chat} is still read-only.")
    too_many = len(ledger.go_aheads[chat]) > len(ledger.plans[chat])
    if too_many and not ledger.was_restored:
        ledger.fault(f"The model in {chat} went ahead with one plan twice.")


def check(world):
    """Text that was withdrawn never runs."""
    for message in world.new_messages:
        if message.text.startswith("Withdrawn") and "Go ahead" not in message.text:
            for request in world.ledger.named_in(message.text):
                request.withdrawn = True
    for effect in world.ledger.effects:
        if effect.request.withdrawn and not world.ledger.was_restored:
            world.ledger.fault(f"The model was given {effect.request}, which was withdrawn.")


def _is_outside(request):
    return request.origin in (Origin.EVENT, Origin.JOB, Origin.RULE)
