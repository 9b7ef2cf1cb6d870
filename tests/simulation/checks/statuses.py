"""A status shows the work to those who may see it, and is gone soon after the work."""

from tests.simulation.model import OUTPUT, PROSE, SECRET
from tests.simulation.people import MEMBER, covers, is_private

UPDATE_S = 40  # the longest pause between two versions of a status
REACTION_S = 10
COMMIT_S = 0.01
REMOVAL_S = 70  # after a fault, the bot rests this long at most before it tries again


def check(world):
    for chat in world.chats.values():
        for problem in (*_leaks(world, chat), *_leftovers(world, chat), *_omissions(world, chat)):
            world.ledger.fault(f"The status in {chat.name} {problem}.")
        chat.status_texts.clear()


def excuse_unrecorded(world):
    """Excuse the statuses whose ids a kill has just taken from the bot: new, and only a headline.

    This channel cannot search for such a message, as Telegram's and Matrix's can.
    """
    for chat in world.chats.values():
        for status in chat.statuses.values():
            status.is_lost |= world.ledger.now() - status.at < COMMIT_S and "\n" not in status.text


def _is_members(people, chat):
    return is_private(chat.name) and covers(people.roles[chat.name], MEMBER)


def _leaks(world, chat):
    may_see = any(_is_members(people, chat) for people in world.people_in_this_step)
    for text in chat.status_texts:
        if SECRET[:8] in text:
            yield f"showed a secret: {text!r}"
        if (PROSE in text or OUTPUT in text) and not may_see:
            yield f"showed what only a member may see, and only in private: {text!r}"
        if any(request.chat != chat.name for request in world.ledger.named_in(text)):
            yield f"showed another chat's work: {text!r}"


def _leftovers(world, chat):
    now = world.ledger.now()
    is_at_work = any(run.chat == chat.name for run in world.ledger.runs)
    if is_at_work or not chat.is_calm:
        chat.busy_at = now
    shown = [it for it in chat.statuses.values() if not (it.is_lost or it.is_stranded)]
    for status in shown:
        if now > max(chat.busy_at, chat.troubled_until, status.updated_at) + REMOVAL_S:
            yield f"was left behind: {status.text!r}"


def _omissions(world, chat):
    if not _is_members(world.people, chat):
        chat.no_member_at = world.ledger.now()
    for run in (run for run in world.ledger.runs if run.chat == chat.name and chat.is_calm):
        if run.joined and run.joined[0].message_id not in chat.reactions:
            request, at = run.joined
            if chat.troubled_until < at < world.ledger.now() - REACTION_S:
                yield f"gave no sign that {request} had joined the turn"
        if run.building_since and _is_members(world.people, chat):
            since = max(run.building_since, chat.troubled_until, chat.no_member_at)
            texts = (status.text for status in chat.statuses.values())
            is_shown = any(OUTPUT in text and PROSE in text for text in texts)
            if not is_shown and world.ledger.now() > since + UPDATE_S:
                yield "lacks the command's output and the commentary"
