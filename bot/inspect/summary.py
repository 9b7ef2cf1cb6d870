"""Summarizes in plain sentences how a turn ended and what delayed it."""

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
_SEND_PROBLEMS = {
    "lost": ("lost response", "lost responses"),
    "server_error": ("server error", "server errors"),
    "never_left": ("request that never left", "requests that never left"),
    "crash": ("send cut off by a crash", "sends cut off by a crash"),
    "refused": ("refusal", "refusals"),
}


def verdict(detail: TurnDetail) -> str:
    """Return a paragraph that says how the turn ended, or what it is still waiting for."""
    return " ".join(
        [
            *_refused_final(detail),
            _ending(detail),
            *_reminders_and_recoveries(detail),
            *_send_problems(detail),
        ]
    )


def _ending(detail: TurnDetail) -> str:
    turn = detail.turn
    match turn.outcome:
        case None:
            return _still_open(detail)
        case "answered":
            release = _RELEASES.get(turn.released_by or "", "The turn was answered.")
            return release.format(channel=channel_name(turn.conversation))
        case "silent":
            return "Nobody had addressed the bot and the model had nothing to say, so it skipped."
        case "stopped" if why := next(filter(None, (row.dropped for row in detail.inputs)), None):
            return f"The turn was ended with no notice: {one_line(why)}."
        case "stopped":
            return f"A person stopped the turn. {_notice(detail)}"
    cause = one_line(turn.error or "no cause was recorded", 400).rstrip(".")
    if detail.inputs and all(row.dropped for row in detail.inputs):
        why = one_line(detail.inputs[0].dropped or "")
        return f"The turn failed: {cause}. It needed no notice: {why}."
    return f"The turn failed: {cause}. {_notice(detail)}"


def _notice(detail: TurnDetail) -> str:
    """Return a sentence that says whether the turn's closing notice reached the chat."""
    notices = [
        row
        for row in detail.deliveries
        if row.intent == "notice" and row.action == "send"
        if all(
            button["data"].startswith(COMMAND_BUTTON_PREFIX)
            for button in row.details.get("buttons", ())
        )
    ]
    if not notices:
        return "No notice was sent."
    notice = notices[-1]
    if notice.state == "confirmed":
        return "The chat got a notice."
    if not notice.settled_at:
        return "Its notice is still in the outbox."
    problem = "may not have arrived" if notice.state == "unknown" else "could not be delivered"
    return f"Its notice {problem}: {one_line(notice.error or 'no cause was recorded').rstrip('.')}."


def _still_open(detail: TurnDetail) -> str:
    wait = waits_for(detail)
    if not detail.bot_runs:
        return (
            f"The bot is not running. The turn was waiting for {wait.what}. "
            "It is taken up again when you start `lastword run`."
        )
    sentence = f"The turn is still open: it waits for {wait.what}, {duration(wait.seconds)} so far."
    return " ".join([sentence, *(f"{step} runs in the background." for step in wait.background)])


def _refused_final(detail: TurnDetail) -> Iterator[str]:
    finals = [row for row in detail.deliveries if row.intent == "final"]
    if len(finals) > 1 and finals[0].id in _refused(detail):
        cause = one_line(finals[0].error or "no cause was recorded").rstrip(".")
        channel = channel_name(finals[0].target)
        what = "the first final"
        if done := len(finals[0].message_ids):
            what = f"part {done + 1} of {what}"
        yield f"{channel} refused {what} ({cause}), and the model answered again."


def _refused(detail: TurnDetail) -> list[int]:
    """Return the ids of the deliveries that the channel refused."""
    attempts = detail.attempts
    return [attempt["delivery_id"] for attempt in attempts if attempt["result"] == "refused"]


def _reminders_and_recoveries(detail: TurnDetail) -> Iterator[str]:
    turn = detail.turn
    if turn.reminders and turn.released_by != "fallback":
        yield "The model had to be reminded to answer."
    if turn.recoveries:
        times = {1: "once", 2: "twice"}.get(turn.recoveries, f"{turn.recoveries} times")
        yield f"It was taken up again {times} after a crash."


def _send_problems(detail: TurnDetail) -> Iterator[str]:
    attempts = detail.attempts
    waits = [attempt.get("wait_s", 0) for attempt in attempts if attempt["result"] == "flood_wait"]
    problems = []
    if len(waits) == 1:
        problems.append(f"a flood wait of {duration(waits[0])}")
    elif waits:
        problems.append(f"{len(waits)} flood waits of {duration(sum(waits))} in all")
    results = Counter(attempt["result"] for attempt in attempts)
    results["refused"] -= any(_refused_final(detail))  # it has its own sentence
    for result, (one, many) in _SEND_PROBLEMS.items():
        if number := results[result]:
            problems.append(f"a {one}" if number == 1 else f"{number} {many}")
    if not problems:
        return
    *others, last = problems
    met = f"{', '.join(others)} and {last}" if others else last
    marked = sum(attempt["repeat"] and attempt["result"] == "confirmed" for attempt in attempts)
    repeats = f", so {count(marked, 'message')} went out marked as a possible repeat"
    yield f"Sending met {met}{repeats if marked else ''}."
