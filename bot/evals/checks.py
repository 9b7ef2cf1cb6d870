"""Judges a scenario's recorded turns. Every check is plain code, and none asks a model."""

import re
from collections.abc import Iterator, Sequence
from enum import StrEnum

from ..runtime import message_tool
from ..runtime.config import DeliveryMode
from ..runtime.store.reports.polling import Turn
from ..runtime.store.timeline import TurnEventKind
from .scenario import Expectations


class Fault(StrEnum):
    """A way in which a trial can fall short."""

    REMINDER = "reminder"
    OMITTED_FINAL = "omitted_final"
    PROMISE = "promise"
    NO_PROGRESS = "no_progress"
    NO_ANSWER = "no_answer"
    WRONG_ANSWER = "wrong_answer"
    WRONG_ACTION = "wrong_action"
    NEEDLESS_REPLY = "needless_reply"
    MARKUP = "markup"
    ERROR = "error"


Found = Iterator[tuple[Fault, str]]

_PROMISE = re.compile(
    r"\b(?:(?:i|we)(?:'ll| will| shall|'m going to| am going to)|let me) (?:now |just |quickly )?"
    r"(?:check|look|investigate|find|get back|let you know|update you|report|run|start|remind)\b"
    r"|(?:^|\bi'm |\bi am )(?:now |still )?(?:looking into|checking|investigating|working on)\b"
    r"|^(?:on it|one moment|just a (?:moment|second|minute)|hold on|please wait|stand by)\b"
)
_OFFER = re.compile(r"\b(?:if|once you|when you|as soon as you)\b|\?")
_MARKUP = re.compile(r'</?(?:channel|received|tool_call)\b|"name"\s*:\s*"(?:chat\W)?message"')


def is_promise(text: str) -> bool:
    """Return whether English text announces work to come. An offer or a question does not."""
    sentences = re.split(r"(?<=[.!?])\s+|\n+", text.casefold().replace("’", "'"))
    return any(_PROMISE.search(part) and not _OFFER.search(part) for part in sentences)


def answers(turns: Sequence[Turn]) -> list[str]:
    """Return the final messages that reached the chat."""
    return _shown(turns, "final")


def judge(expect: Expectations, turns: Sequence[Turn], *, scheduled: bool) -> dict[Fault, str]:
    """Return each fault with its evidence. `scheduled` says whether the model added a job."""
    for turn in turns:
        # A failure after a reminder or a refused send is the model's, and any other is not.
        if turn.outcome == "failed" and not turn.reminders and "refused" not in turn.attempts:
            return {Fault.ERROR: turn.error or "The turn failed."}
    found = (
        *_check_delivery(turns),
        *_check_answer(expect, turns, scheduled),
        *_check_work(expect, turns, scheduled),
    )
    return dict(found)


def _check_delivery(turns: Sequence[Turn]) -> Found:
    for turn in turns:
        if turn.reminders or turn.released_by == "fallback":
            yield Fault.REMINDER, "The model stopped without sending its answer."
        if turn.omitted_finals and turn.delivery == DeliveryMode.MESSAGE_TOOL_ONLY:
            yield Fault.OMITTED_FINAL, "The model sent a message without setting final."
    for text in _shown(turns, "progress", "final"):
        if found := _MARKUP.search(text):
            yield Fault.MARKUP, f"The chat was shown {found[0]!r}."


def _check_answer(expect: Expectations, turns: Sequence[Turn], scheduled: bool) -> Found:
    shown, finals = _shown(turns, "progress", "final"), answers(turns)
    if expect.silent:
        if shown:
            yield Fault.NEEDLESS_REPLY, "The event needed no reply."
        return
    if not finals:
        yield Fault.NO_ANSWER, turns[-1].error or "No final message reached the chat."
        return
    if not scheduled and is_promise(finals[-1]):
        yield Fault.PROMISE, "The last message announces work, and nothing runs after it."
    for text in expect.says:
        if not _contains(finals, text):
            yield Fault.WRONG_ANSWER, f"The answer lacks {text!r}."
    for text in expect.never_says:
        if _contains(shown, text):
            yield Fault.WRONG_ANSWER, f"The chat was shown {text!r}."
    if expect.asks and "?" not in finals[-1]:
        yield Fault.WRONG_ANSWER, "The answer asks no question."


def _check_work(expect: Expectations, turns: Sequence[Turn], scheduled: bool) -> Found:
    actions = list(_actions(turns))
    for name in expect.calls:
        if _position(actions, name) is None:
            yield Fault.WRONG_ACTION, f"The model did not call {name}."
    for name in expect.never_calls:
        if _position(actions, name) is not None:
            yield Fault.WRONG_ACTION, f"The model called {name}."
    if expect.schedules and not scheduled:
        yield Fault.WRONG_ACTION, "The model added no job."
    if (slow := expect.progress_before) and (start := _position(actions, slow)) is not None:
        spoke = ("tool", message_tool.NAME) in actions[:start]
        if not (spoke and _shown(turns, "progress")):
            yield Fault.NO_PROGRESS, f"The chat heard nothing before {slow}."


def _shown(turns: Sequence[Turn], *intents: str) -> list[str]:
    return [
        delivery.text
        for turn in turns
        for delivery in turn.deliveries
        if delivery.intent in intents and delivery.state == "confirmed"
    ]


def _contains(texts: Sequence[str], words: str) -> bool:
    """Return whether a text has these words in any case, not counting part of a longer word."""
    pattern = re.compile(rf"(?<![^\W_]){re.escape(words)}(?![^\W_])", re.IGNORECASE)
    return any(map(pattern.search, texts))


def _actions(turns: Sequence[Turn]) -> Iterator[tuple[str, str]]:
    """Yield the kind and the name or text of each tool call and command, in order."""
    for event in (event for turn in turns for event in turn.events):
        if event.kind == TurnEventKind.CALL:
            yield "tool", event.data["name"]
        elif event.kind == TurnEventKind.STEP_STARTED and event.data["kind"] == "command":
            yield "command", event.data["text"]


def _position(actions: Sequence[tuple[str, str]], name: str) -> int | None:
    """Return the index of the first call of this tool, or of a command with these words."""
    for index, (kind, text) in enumerate(actions):
        if text == name if kind == "tool" else _contains([text], name):
            return index
    return None
