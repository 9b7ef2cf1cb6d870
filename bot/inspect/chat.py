"""A turn as its chat: what people said, and what the bot sent or tried to send."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from markupsafe import Markup

from ..channels.telegram import formatting
from ..formatting import prose
from ..runtime.approvals.manager import VERDICTS
from ..runtime.store.reports.history import History, TurnDetail
from ..runtime.store.reports.unassigned import UnassignedInput
from ..runtime.store.tables import DeliveryRow, InboxRow
from ..runtime.store.timeline import TurnEventKind
from .html import as_html
from .photos import is_photo
from .timeline import file_names, send_title, typed

_FATES = {
    "pending": ("warn", "Waiting in the outbox"),
    "sending": ("warn", "Being sent"),
    "unknown": ("warn", "May not have arrived"),
    "failed": ("bad", "Not delivered"),
}


@dataclass(frozen=True, slots=True)
class File:
    name: str
    caption: str = ""
    photo: str | None = None  # its path on the page's server
    content: str = ""  # if the channel made it out of the message


@dataclass(slots=True)
class Bubble:
    key: str
    ours: bool
    at: str
    title: str
    body: Markup
    message_ids: Sequence[str | None]
    quote: str | None = None
    files: list[File] = field(default_factory=list)
    buttons: list[str] = field(default_factory=list)
    result: str | None = None  # of an approval or a question
    edited: bool = False
    earlier_versions: list[Markup] = field(default_factory=list)
    reaction: str = ""
    remark: str = ""
    tone: str = "plain"
    job: int | None = None
    earlier_turn: int | None = None  # whose message it is, if this turn only changed it


@dataclass(frozen=True, slots=True)
class _Request:
    """An approval or a question that a turn put to a person."""

    kind: str
    result: str | None  # None while it can still be answered


def bubbles(story: TurnDetail, history: History) -> list[Bubble]:
    changes = [row for row in story.deliveries if row.action != "send"]
    changed = {row.details["message_id"] for row in changes if _can_sit(row, story)}
    shown: list[Bubble] = []
    for row in story.inputs:
        new = _heard(row)
        if new.edited and (old := _holder(shown, row.details.get("message_id"))):
            _edit(old, new.body)
        else:
            shown.append(new)
    shown += _sends(story)
    changed -= {each for bubble in shown for each in bubble.message_ids}
    for earlier in history.earlier_messages(story.turn, changed):
        shown.append(_heard(earlier) if isinstance(earlier, InboxRow) else _said(earlier, "Sent"))
        shown[-1].earlier_turn = earlier.turn_id
    for change in changes:
        old = _holder(shown, change.details["message_id"]) if _can_sit(change, story) else None
        if old and change.action == "react":
            old.reaction = change.text
        elif old and len(old.message_ids) == 1:
            _edit(old, as_html(change.text))
        else:
            title = f"{send_title(change, story)}, message {change.details['message_id']}"
            shown.append(_said(change, title))
    return sorted(shown, key=lambda bubble: bubble.at)


def loose_bubbles(loose: UnassignedInput) -> list[Bubble]:
    return [_heard(loose.input), *([_said(loose.reply, "Reply")] if loose.reply else [])]


def _can_sit(change: DeliveryRow, story: TurnDetail) -> bool:
    """Whether this edit or reaction changed a message of the turn's own chat."""
    return change.state == "confirmed" and change.target == story.turn.conversation


def _holder(shown: Sequence[Bubble], message_id: str | None) -> Bubble | None:
    return next(
        (each for each in shown[::-1] if message_id and message_id in each.message_ids), None
    )


def _edit(bubble: Bubble, body: Markup) -> None:
    bubble.earlier_versions.append(bubble.body)
    bubble.body, bubble.edited = body, True


def _sends(story: TurnDetail) -> Iterator[Bubble]:
    asked = _requests_by_delivery(story)
    attempts = story.attempts
    repeated = {each["delivery_id"] for each in attempts if each["repeat"]}
    for row in (each for each in story.deliveries if each.action == "send"):
        bubble = _said(row, send_title(row, story))
        if row.target != story.turn.conversation:
            bubble.message_ids = ()  # another chat has its own numbers
        if row.id in repeated:
            bubble.remark = bubble.remark or "Marked as a possible repeat"
        if ask := asked.get(row.id):
            bubble.title = bubble.title.replace("Notice", ask.kind.capitalize(), 1)
            if ask.result:
                bubble.result, bubble.buttons = ask.result, []
        yield bubble


def _heard(row: InboxRow) -> Bubble:
    details = row.details
    files = [
        File(
            each["name"],
            each.get("transcript") or each.get("problem") or "",
            f"inputs/{row.id}/photos/{number}" if is_photo(row, number) else None,
        )
        for number, each in enumerate(details.get("attachments", ()))
    ]
    spoken = row.kind not in ("event", "job")
    return Bubble(
        key=f"input-{row.id}",
        ours=False,
        at=row.received_at,
        title=(spoken and row.sender) or f"{row.kind.capitalize()} from {row.sender or row.source}",
        body=Markup("<p>{}</p>").format(prose(typed(row))) if row.text else Markup(),
        message_ids=[details.get("message_id")],
        quote=details.get("quote"),
        files=files,
        edited=bool(details.get("edited")),
        job=row.job,
    )


def _said(row: DeliveryRow, title: str) -> Bubble:
    tone, remark = _FATES.get(row.state, ("plain", ""))
    if remark and row.error:
        remark += f": {row.error}"
    text, made = formatting.as_shown(
        row.text, row.parts if row.target.startswith("telegram:") else ()
    )
    files = [File(each["name"], each["text"], content=each["content"]) for each in made]
    files += [
        File(name, photo=f"sends/{row.id}/photos/{number}" if is_photo(row, number) else None)
        for number, name in enumerate(file_names(row))
    ]
    return Bubble(
        key=f"said-{row.id}",
        ours=True,
        at=row.confirmed_at or row.created_at,
        title=title,
        body=as_html(text) if text else Markup(),
        message_ids=row.message_ids,
        files=files,
        buttons=[each["label"] for each in row.details.get("buttons", ())],
        remark=remark,
        tone=tone,
    )


def _requests_by_delivery(story: TurnDetail) -> dict[int, _Request]:
    """Return the turn's approvals and questions, by the id of the notice that asked each one.

    No record links the two, so each is matched to the next notice that starts with its text.
    """
    answers = {event.data["id"]: event.data for event in story.events_of(TurnEventKind.ANSWERED)}
    endings = story.events_of(TurnEventKind.RESTARTED, TurnEventKind.ENDED)
    last_ending = max((event.id for event in endings), default=0)
    notices = [row for row in story.deliveries if row.intent == "notice"]
    requests: dict[int, _Request] = {}
    for event in story.events_of(TurnEventKind.ASKED):
        asked, is_approval = event.data, event.data["kind"] == "approval"
        result: str | None
        if asked["id"] in answers:
            result = _describe_answer(answers[asked["id"]], is_approval)
        else:  # A crash ends an approval without a record.
            result = "Expired" if is_approval and last_ending > event.id else None
        for row in notices:
            if row.id > max(requests, default=0) and row.text.startswith(asked["text"]):
                requests[row.id] = _Request(asked["kind"], result)
                break
    return requests


def _describe_answer(closed: dict[str, Any], is_approval: bool) -> str:
    if (answer := closed["answer"]) is None:
        return closed.get("verdict") or "Nobody answered"
    result = VERDICTS.get(answer, answer) if is_approval else f"✓ {answer}"
    return f"{result} · {closed['by']}" if closed.get("by") else result
