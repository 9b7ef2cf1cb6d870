"""Says in plain sentences what released or ended a turn, and what held it up."""

from collections import Counter
from collections.abc import Iterator

from ..formatting import channel_name, count, duration, one_line
from ..runtime.store.reports.history import TurnDetail
from ..runtime.types.messages import COMMAND_BUTTON_PREFIX
from .blockers import waits_for

_RELEASES = {
    "explicit_final": "The model sent its answer with final=true, and {channel}'s receipt "
    "released the turn.",
    "omitted_final": "The model sent a message without saying whether it was final, so it counted "
    "as the answer, and {channel}'s receipt released the turn.",
    "automatic": "The agent ended the turn, and its closing prose was delivered as the answer.",
    "fallback": "The model sent no final, even after a reminder, so its closing prose was "
    "delivered as the answer.",
}
_SEND_TROUBLES = {
    "lost": ("lost response", "lost responses"),
    "server_error": ("server error", "server errors"),
    "never_left": ("request that never left", "requests that never left"),
    "crash": ("send cut off by a crash", "sends cut off by a crash"),
    "refused": ("refusal", "refusals"),
}


def verdict(story: TurnDetail) -> str:
    return " ".join(
        [*_refused_final(story), _ending(story), *_detours(story), *_send_troubles(story)]
    )


def _ending(story: TurnDetail) -> str:
    turn = story.turn
    match turn.outcome:
        case None:
            return _still_open(story)
        case "answered":
            release = _RELEASES.get(turn.released_by or "", "The turn was answered.")
            return release.format(channel=channel_name(turn.conversation))
        case "silent":
            return "Nobody had addressed the bot and the model had nothing to say, so it skipped."
        case "stopped" if why := next(filter(None, (it.dropped for it in story.inputs)), None):
            return f"The turn was ended with no notice: {one_line(why)}."
        case "stopped":
            return f"A person stopped the turn. {_notice(story)}"
    cause = one_line(turn.error or "no cause was recorded", 400).rstrip(".")
    return f"The turn failed: {cause}. {_notice(story)}"


def _notice(story: TurnDetail) -> str:
    notices = [
        each
        for each in story.deliveries
        if each.intent == "notice" and each.action == "send"
        if all(
            key["data"].startswith(COMMAND_BUTTON_PREFIX) for key in each.details.get("buttons", ())
        )
    ]
    if not notices:
        return "No notice was sent."
    notice = notices[-1]
    if notice.state == "confirmed":
        return "The chat got a notice."
    if not notice.settled_at:
        return "Its notice is still in the outbox."
    fate = "may not have arrived" if notice.state == "unknown" else "could not be delivered"
    return f"Its notice {fate}: {one_line(notice.error or 'no cause was recorded').rstrip('.')}."


def _still_open(story: TurnDetail) -> str:
    wait = waits_for(story)
    if not story.bot_runs:
        return (
            f"The bot is not running. The turn was waiting for {wait.what}. "
            "It is taken up again when you start `lastword run`."
        )
    sentence = f"The turn is still open: it waits for {wait.what}, {duration(wait.seconds)} so far."
    return " ".join([sentence, *(f"{each} runs in the background." for each in wait.background)])


def _refused_final(story: TurnDetail) -> Iterator[str]:
    finals = [each for each in story.deliveries if each.intent == "final"]
    if len(finals) > 1 and finals[0].id in _refused(story):
        cause = one_line(finals[0].error or "no cause was recorded").rstrip(".")
        channel = channel_name(finals[0].target)
        yield f"{channel} refused the first final ({cause}), and the model answered again."


def _refused(story: TurnDetail) -> list[int]:
    attempts = story.attempts
    return [each["delivery_id"] for each in attempts if each["result"] == "refused"]


def _detours(story: TurnDetail) -> Iterator[str]:
    turn = story.turn
    if turn.reminders and turn.released_by != "fallback":
        yield "The model had to be reminded to answer."
    if turn.recoveries:
        times = {1: "once", 2: "twice"}.get(turn.recoveries, f"{turn.recoveries} times")
        yield f"It was taken up again {times} after a crash."


def _send_troubles(story: TurnDetail) -> Iterator[str]:
    attempts = story.attempts
    waits = [each.get("wait_s", 0) for each in attempts if each["result"] == "flood_wait"]
    troubles = []
    if len(waits) == 1:
        troubles.append(f"a flood wait of {duration(waits[0])}")
    elif waits:
        troubles.append(f"{len(waits)} flood waits of {duration(sum(waits))} in all")
    results = Counter(each["result"] for each in attempts)
    results["refused"] -= any(_refused_final(story))  # it has its own sentence
    for result, (one, many) in _SEND_TROUBLES.items():
        if number := results[result]:
            troubles.append(f"a {one}" if number == 1 else f"{number} {many}")
    if not troubles:
        return
    *others, last = troubles
    met = f"{', '.join(others)} and {last}" if others else last
    marked = sum(each["repeat"] and each["result"] == "confirmed" for each in attempts)
    repeats = f", so {count(marked, 'message')} went out marked as a possible repeat"
    yield f"Sending met {met}{repeats if marked else ''}."
