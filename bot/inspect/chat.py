"""Rebuilds a turn's messages as chat bubbles for the inspection page."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from markupsafe import Markup

from ..formatting import prose
from ..registry import channel_descriptors
from ..runtime.approvals.card import VERDICTS
from ..runtime.store.reports.history import History, TurnDetail
from ..runtime.store.reports.unassigned import UnassignedInput
from ..runtime.store.tables import DeliveryRow, InboxRow
from ..runtime.store.timeline import TurnEventKind
from .html import as_html
from .photos import is_photo
from .timeline import file_names, send_title, typed

_DELIVERY_REMARKS = {
    "pending": ("warn", "Waiting in the outbox"),
    "sending": ("warn", "Being sent"),
    "unknown": ("warn", "May not have arrived"),
    "failed": ("bad", "Not delivered"),
}


@dataclass(frozen=True, slots=True)
class ShownFile:
    name: str
    caption: str = ""
    photo: str | None = None  # the picture's path on the page's server
    content: str = ""  # set if the channel turned part of the message into this file


@dataclass(slots=True)
class Bubble:
    """One message as the page shows it, with its later edits and reactions applied."""

    key: str
    ours: bool  # whether the bot sent it
    at: str
    title: str
    body: Markup
    message_ids: Sequence[str | None]
    quote: str | None = None
    files: list[ShownFile] = field(default_factory=list)
    buttons: list[str] = field(default_factory=list)
    result: str | None = None  # of an approval or a question
    edited: bool = False
    earlier_versions: list[Markup] = field(default_factory=list)
    reaction: str = ""
    remark: str = ""
    tone: str = "plain"
    job: int | None = None
    earlier_turn: int | None = None  # the turn that owns the message, if this one only changed it


@dataclass(frozen=True, slots=True)
class _Request:
    """An approval or a question that a turn put to a person."""

    kind: str
    result: str | None  # None while it can still be answered


def bubbles(detail: TurnDetail, history: History) -> list[Bubble]:
    """Return what people said in the turn and what the bot sent or tried to send, in order."""
    changes = [row for row in detail.deliveries if row.action != "send"]
    changed = {row.details["message_id"] for row in changes if _changes_own_chat(row, detail)}
    shown: list[Bubble] = []
    for row in detail.inputs:
        new = _input_bubble(row)
        if new.edited and (old := _bubble_with(shown, row.details.get("message_id"))):
            _edit(old, new.body)
        else:
            shown.append(new)
    shown += _send_bubbles(detail)
    changed -= {message_id for bubble in shown for message_id in bubble.message_ids}
    for earlier in history.earlier_messages(detail.turn, changed):
        shown.append(
            _input_bubble(earlier)
            if isinstance(earlier, InboxRow)
            else _delivery_bubble(earlier, "Sent")
        )
        shown[-1].earlier_turn = earlier.turn_id
    for change in changes:
        old = (
            _bubble_with(shown, change.details["message_id"])
            if _changes_own_chat(change, detail)
            else None
        )
        if old and change.action == "react":
            old.reaction = change.text
        elif old and len(old.message_ids) == 1:
            _edit(old, as_html(change.text))
        else:
            title = f"{send_title(change, detail)}, message {change.details['message_id']}"
            shown.append(_delivery_bubble(change, title))
    return sorted(shown, key=lambda bubble: bubble.at)


def unassigned_bubbles(unassigned: UnassignedInput) -> list[Bubble]:
    """Return an input that had no turn, and the bot's reply if there was one."""
    return [
        _input_bubble(unassigned.input),
        *([_delivery_bubble(unassigned.reply, "Reply")] if unassigned.reply else []),
    ]


def _changes_own_chat(change: DeliveryRow, detail: TurnDetail) -> bool:
    """Return whether this edit or reaction changed a message in the turn's own chat."""
    return change.state == "confirmed" and change.target == detail.turn.conversation


def _bubble_with(shown: Sequence[Bubble], message_id: str | None) -> Bubble | None:
    return next(
        (bubble for bubble in shown[::-1] if message_id and message_id in bubble.message_ids), None
    )


def _edit(bubble: Bubble, body: Markup) -> None:
    bubble.earlier_versions.append(bubble.body)
    bubble.body, bubble.edited = body, True


def _send_bubbles(detail: TurnDetail) -> Iterator[Bubble]:
    asked = _requests_by_delivery(detail)
    repeated = {attempt["delivery_id"] for attempt in detail.attempts if attempt["repeat"]}
    for row in detail.deliveries:
        if row.action != "send":
            continue
        bubble = _delivery_bubble(row, send_title(row, detail))
        if row.target != detail.turn.conversation:
            bubble.message_ids = ()  # Another chat has its own message ids.
        if row.id in repeated:
            bubble.remark = bubble.remark or "Marked as a possible repeat"
        if ask := asked.get(row.id):
            bubble.title = bubble.title.replace("Notice", ask.kind.capitalize(), 1)
            if ask.result:
                bubble.result, bubble.buttons = ask.result, []
        yield bubble


def _input_bubble(row: InboxRow) -> Bubble:
    details = row.details
    files = [
        ShownFile(
            attachment["name"],
            attachment.get("transcript") or attachment.get("problem") or "",
            f"inputs/{row.id}/photos/{number}" if is_photo(row, number) else None,
        )
        for number, attachment in enumerate(details.get("attachments", ()))
    ]
    from_person = row.kind not in ("event", "job")
    return Bubble(
        key=f"input-{row.id}",
        ours=False,
        at=row.received_at,
        title=(from_person and row.sender)
        or f"{row.kind.capitalize()} from {row.sender or row.source}",
        body=Markup("<p>{}</p>").format(prose(typed(row))) if row.text else Markup(),
        message_ids=[details.get("message_id")],
        quote=details.get("quote"),
        files=files,
        edited=bool(details.get("edited")),
        job=row.job,
    )


def _delivery_bubble(row: DeliveryRow, title: str) -> Bubble:
    tone, remark = _DELIVERY_REMARKS.get(row.state, ("plain", ""))
    if remark and row.error:
        remark += f": {row.error}"
    channel = channel_descriptors().get(row.target.partition(":")[0])
    text, generated = channel.as_shown(row.text, row.parts) if channel else (row.text, ())
    files = [ShownFile(file.name, file.caption, content=file.content) for file in generated]
    files += [
        ShownFile(name, photo=f"sends/{row.id}/photos/{number}" if is_photo(row, number) else None)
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
        buttons=[item["label"] for item in row.details.get("buttons", ())],
        remark=remark,
        tone=tone,
    )


def _requests_by_delivery(detail: TurnDetail) -> dict[int, _Request]:
    """Return the turn's approvals and questions, by the id of the notice that asked each one.

    No record links the two, so each is matched to the next notice that starts with its text.
    """
    answers = {event.data["id"]: event.data for event in detail.events_of(TurnEventKind.ANSWERED)}
    endings = detail.events_of(TurnEventKind.RESTARTED, TurnEventKind.ENDED)
    last_ending = max((event.id for event in endings), default=0)
    notices = [row for row in detail.deliveries if row.intent == "notice"]
    requests: dict[int, _Request] = {}
    for event in detail.events_of(TurnEventKind.ASKED):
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
