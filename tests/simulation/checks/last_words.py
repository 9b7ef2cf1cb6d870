"""Every accepted input, job and background command gets its last word, and no wait is a secret.

After each step, a request that is owed a last word must have had it, or must be waiting for a
reason that its chat can see. A chat is judged only while the network lets the bot reach it.
"""

import re

from tests.simulation.ledger import Origin
from tests.simulation.model import ANSWER, HOUR_S, REMINDER, ROUNDING_S
from tests.simulation.people import GUEST, MEMBER, covers

ON_TIME_S = 2
SIGN_OF_LIFE_S = 7

# The notices that end the work on an input. They do not say which input that was.
ENDING = re.compile(
    "|".join(
        [
            r"Stopped\.",
            "I also dropped",
            "Stopped what was running",
            "finished without giving an answer",
            "stopped responding",
            "given up on it",
            "is a guest from now on",
            "reached its usage limit",
            "had a server error",
            "could not answer",
            "could not confirm that the answer arrived",
            "tokens that each person has for a day",
            "so I did nothing",
            "so I went no further",
        ]
    )
)
_WILL_RETRY = re.compile("I will try (again )?(at|on) ")  # such a notice ends nothing
_CANCELLED = re.compile("Cancelled job|You have gone on with this conversation")
_NAMED_ENDING = re.compile(
    f"^({ANSWER}|{REMINDER}|{_CANCELLED.pattern}|Withdrawn|Stopped command"
    "|I ended a background command)"
)
_CAPPED = "hourly limit of turns"


# An alert to the owners is nobody's last word, although it may have the same phrases.
ALERT = re.compile("will tell you when it is over|It may come and go")


def check(world):
    _check_replies(world)
    now = world.ledger.now()
    for message in world.new_messages:
        for job in world.ledger.named_in(message.text) if _CANCELLED.match(message.text) else ():
            job.cancelled = True
    for request in world.ledger.owed():
        chat = world.chats[request.chat]
        if word := _last_word(request, chat):
            _close(world, request, word)
            continue
        due_at = max(request.due_at, request.retry_by)
        is_due = chat.is_calm and now >= due_at + ON_TIME_S * bool(due_at)
        if is_due and (problem := _why_not_waiting(world, request, chat)):
            world.ledger.fault(f"No last word for {request}: {problem}.")
    _check_order_of_jobs(world)


def check_nothing_is_left(world):
    """For the end, when every timeout has passed."""
    for request in world.ledger.owed():
        due_at = max(request.due_at, request.retry_by)
        if request.origin is not Origin.RULE and due_at < world.ledger.now() - HOUR_S:
            world.ledger.fault(f"In the end, there is no last word for {request}.")


def _check_replies(world):
    """Each command needs a reply of its own."""
    for sent in [*world.commands]:
        chat = world.chats[sent.chat]
        if sent.find_reply(chat) or not world.people.is_open(sent.chat):
            world.commands.remove(sent)
        elif chat.is_calm:
            world.ledger.fault(f"No fitting reply to {sent.text} in {sent.chat}.")


def _last_word(request, chat):
    for message in reversed(chat.messages):
        if message.moment < request.owed_from:
            return None
        if message.at < request.earliest_at and not _CANCELLED.match(message.text):
            continue
        if _NAMED_ENDING.match(message.text) and request.name in message.names:
            return message
        if _WILL_RETRY.search(message.text):
            continue
        if ALERT.search(message.text):
            continue
        if ENDING.search(message.text) and _may_be_about(message, request):
            return message
    return None


def _may_be_about(notice, request):
    """The notice about a job must quote it, so that a reminder still reminds."""
    return request.name in notice.names or request.origin not in (Origin.JOB, Origin.RULE)


def _close(world, request, word):
    if request in world.ledger.running or _run_of(world, request):
        return  # the word was about something else, or the run has yet to end
    request.owed_from = None
    request.was_delivered = request.plain and bool(re.match(REMINDER, word.text))
    goes_on = not (request.cancelled or "tokens that each person has" in word.text)
    if request.origin is Origin.RULE and goes_on:
        request.due_at = ((word.at + ROUNDING_S) // HOUR_S + 1) * HOUR_S
        request.earliest_at = request.due_at - ROUNDING_S
        request.owed_from = word.moment + 1


def _run_of(world, request):
    return next((run for run in world.ledger.runs if request in run.requests), None)


def _why_not_waiting(world, request, chat):
    """Return None if the request waits for a reason that the chat can see."""
    ledger = world.ledger
    if request.plain:
        return "a plain reminder waits for nothing"
    if request in ledger.running or chat.name in ledger.compacting:
        return None
    may_be_capped = request.origin in (Origin.EVENT, Origin.BACKGROUND, Origin.RULE)
    if may_be_capped and any(_CAPPED in message.text for message in chat.messages):
        return None
    if run := _run_of(world, request):
        return _why_not_told(world, run, chat)
    problems = [
        _why_not_told(world, run, chat) or _why_not_behind(world, request, run)
        for run in ledger.runs
        if run.chat == chat.name
    ]
    return None if None in problems else next(iter(problems), "nothing is at work on it")


def _waits_for_a_person(world, run):
    return run.waits_for and run.waits_for not in world.ledger.tools_at_work


def _why_not_told(world, run, chat):
    if _waits_for_a_person(world, run):
        return None if _is_asked(world, run) else "it waits for an answer that nobody can give"
    since = max(run.began_at, run.resumed_at, chat.troubled_until, chat.typed_at)
    if chat.statuses or world.ledger.now() < since + SIGN_OF_LIFE_S:
        return None
    return "the chat shows no sign of the work"


def _is_asked(world, run):
    """Whether a card for it is open, in a chat where somebody may answer it."""
    people = world.people
    for chat in world.chats.values():
        if not chat.is_calm:
            return True  # it may be on its way there
        for card in chat.messages:
            if len(card.buttons) > 1 and run.waits_for.name in card.names:
                needed = GUEST if chat.name == run.chat else MEMBER
                if covers(people.role_in(chat.name, None), needed):
                    return True
    return False


def _why_not_behind(world, request, run):
    """Work may hold up other work. A card that nobody answers may hold up much less."""
    if not _waits_for_a_person(world, run):
        return None
    if request.origin is Origin.JOB:
        chat = world.chats[request.chat]
        shown = (message for message in chat.messages if message.at >= request.earliest_at)
        if not any(request.name in message.names for message in shown):
            return "it is due, and waits unseen behind an open card"
    is_jobs_turn = all(held.origin in (Origin.JOB, Origin.RULE) for held in run.requests)
    if request.origin is Origin.MESSAGE and is_jobs_turn:
        return "it waits behind a job's own card"
    return None


def _check_order_of_jobs(world):
    """A job that opens a turn must not overtake one that was due before it."""
    read = (effect.request for effect in world.ledger.effects if effect.what == "read")
    for late in (job for job in read if job.origin is Origin.JOB and job.first_seen):
        for early in world.ledger.requests.values():
            if (
                (early.origin, early.chat) == (Origin.JOB, late.chat)
                and early.opened_turn
                and (early.first_seen or late.first_seen) < late.first_seen
                and early.earliest_at > late.due_at
            ):
                world.ledger.fault(f"The job {early.name} came before {late}, though due later.")
