"""Rebuilds a turn's messages as chat bubbles for the inspection page."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from markupsafe import Markup

from ..registry import channel_descriptors
from ..runtime.approvals.card import VERDICTS
from ..runtime.store.reports.history import History, TurnDetail
from ..runtime.store.reports.unassigned import UnassignedInput
from ..runtime.store.tables import DeliveryRow, InboxRow
from ..runtime.store.timeline import TurnEventKind
from .html import as_html, as_paragraph
from .photos import is_photo
from .timeline import file_names, kind_of_send, typed

_DELIVERY_REMARKS = {
    "pending": ("warn", "Waiting in the outbox"),
    "sending": ("warn", "Being sent"),
    "unknown": ("warn", "May not have arrived"),
    "failed": ("bad", "Not delivered"),
}
_INPUT_MODES = {"goes_ahead": "go ahead", "planning": "plan only", "queued": "queued"}
_ARRIVED = ("good", "Arrived")
_CUT_OFF = "Cut off when the bot stopped. It can no longer be answered."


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
    chat: str
    ours: bool  # whether the bot sent it
    at: str
    title: str
    body: Markup
    message_ids: Sequence[str | None]
    quote: Markup | None = None
    quoted_sender: str | None = None
    forwarded_from: str | None = None
    files: list[ShownFile] = field(default_factory=list)
    buttons: list[str] = field(default_factory=list)
    dead_buttons: bool = False  # the chat still shows them, but a press does nothing
    result: str | None = None  # of an approval or a question
    edited: bool = False
    earlier_versions: list[Markup] = field(default_factory=list)
    reaction: str = ""
    remark: str = ""
    tone: str = "plain"
    job: int | None = None
    mode: str = ""  # how the person asked for it to be run
    earlier_turn: int | None = None  # the turn that owns the message, if this one only changed it


@dataclass(frozen=True, slots=True)
class _Request:
    """An approval or a question that a turn put to a person."""

    kind: str
    result: str | None  # None unless it was closed
    cut_off: bool  # the bot has stopped since, and so forgotten it


def chats(detail: TurnDetail, history: History) -> dict[str, list[Bubble]]:
    """Return the messages of each chat that the turn reached, by a heading for that chat."""
    by_chat: dict[str, list[Bubble]] = {detail.turn.conversation: []}
    for bubble in _bubbles(detail, history):
        by_chat.setdefault(bubble.chat, []).append(bubble)
    (_, own), *others = by_chat.items()
    return {"Chat": own} | {f"In {address}": bubbles for address, bubbles in others}


def _bubbles(detail: TurnDetail, history: History) -> list[Bubble]:
    """Return what people said during the turn and what the bot sent or tried to send, in order."""
    changes = [row for row in detail.deliveries if row.action != "send"]
    changed = {row.details["message_id"] for row in changes if _changes_own_chat(row, detail)}
    shown: list[Bubble] = []
    other_inputs, notices = history.said_during(detail.turn)
    inputs = {row.id: row for row in (*detail.inputs, *other_inputs)}
    for _, row in sorted(inputs.items()):  # Their times can be equal.
        new = _input_bubble(row)
        if new.edited and (old := _bubble_with(shown, row.details.get("message_id"))):
            _edit(old, new.body)
        else:
            shown.append(new)
    shown += _send_bubbles(detail, history)
    shown += (_delivery_bubble(row, "Notice") for row in notices)
    for bubble in shown:
        if bubble.chat != detail.turn.conversation:
            bubble.message_ids = ()  # Another chat has its own message ids.
        changed -= set(bubble.message_ids)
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
            title = f"{kind_of_send(change)}, message {change.details['message_id']}"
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


def _send_bubbles(detail: TurnDetail, history: History) -> Iterator[Bubble]:
    asked = _requests_by_delivery(detail, history.bot_started_at())
    repeated = {attempt["delivery_id"] for attempt in detail.attempts if attempt["repeat"]}
    for row in detail.deliveries:
        if row.action != "send":
            continue
        bubble = _delivery_bubble(row, kind_of_send(row))
        if row.id in repeated:
            bubble.remark = bubble.remark or "Marked as a possible repeat"
        if row.intent == "final" and bubble.buttons and not history.has_open_plan(detail.turn):
            bubble.result, bubble.buttons = "This plan is no longer open", []
        if ask := asked.get(row.id):
            bubble.title = bubble.title.replace("Notice", ask.kind.capitalize(), 1)
            if ask.result:
                bubble.result, bubble.buttons = ask.result, []
            elif ask.cut_off:
                bubble.dead_buttons = True
                bubble.remark = bubble.remark or _CUT_OFF
        arrived = sum(map(bool, row.message_ids))
        yield from _part_bubbles(bubble, row) if 0 < arrived < len(row.parts) else [bubble]


def _part_bubbles(whole: Bubble, row: DeliveryRow) -> Iterator[Bubble]:
    """Yield a bubble for each part of a send of which only some parts have arrived."""
    channel = channel_descriptors().get(row.target.partition(":")[0])
    done = len(row.message_ids)
    for index, part in enumerate(row.parts):
        text, name = channel.part_as_shown(part) if channel else (part.get("text", ""), None)
        tone, remark = whole.tone, whole.remark
        if index < done:
            tone, remark = _ARRIVED if row.message_ids[index] else _DELIVERY_REMARKS["unknown"]
        elif index > done:
            remark = "Not sent" if row.settled_at else _DELIVERY_REMARKS["pending"][1]
        file = next((file for file in whole.files if file.name == name), ShownFile(name or ""))
        is_last = index == len(row.parts) - 1
        yield replace(
            whole,
            key=f"{whole.key}-part-{index + 1}",
            title=f"{whole.title}, part {index + 1} of {len(row.parts)}",
            body=as_paragraph(text),
            message_ids=row.message_ids[index : index + 1],
            files=[replace(file, caption="")] if name else [],
            buttons=whole.buttons if is_last else [],
            result=whole.result if is_last else None,
            earlier_versions=[],
            tone=tone,
            remark=remark,
        )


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
    meta = details.get("meta", {}) if from_person else {}  # An event's is whatever its source sent.
    is_markdown = row.kind == "message" and details.get("formatted")
    return Bubble(
        key=f"input-{row.id}",
        chat=row.conversation,
        ours=False,
        at=row.received_at,
        title=(from_person and row.sender)
        or f"{row.kind.capitalize()} from {row.sender or row.source}",
        body=as_html(row.text) if is_markdown else as_paragraph(typed(row)),
        message_ids=[details.get("message_id")],
        quote=as_html(details["quote"]) if details.get("quote") else None,
        quoted_sender=meta.get("reply_to_sender"),
        forwarded_from=meta.get("forwarded_from"),
        files=files,
        edited=bool(details.get("edited")),
        job=row.job,
        mode=next((mode for key, mode in _INPUT_MODES.items() if details.get(key)), ""),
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
        chat=row.target,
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


def _requests_by_delivery(detail: TurnDetail, bot_started_at: str) -> dict[int, _Request]:
    """Return the turn's approvals and questions, by the id of the notice that asked each one.

    No record links the two, so each is matched to the next notice that starts with its text.
    """
    answers = {event.data["id"]: event.data for event in detail.events_of(TurnEventKind.ANSWERED)}
    last_restart = max((event.id for event in detail.events_of(TurnEventKind.RESTARTED)), default=0)
    notices = [row for row in detail.deliveries if row.intent == "notice"]
    requests: dict[int, _Request] = {}
    for event in detail.events_of(TurnEventKind.ASKED):
        asked, is_approval = event.data, event.data["kind"] == "approval"
        answer = answers.get(asked["id"])
        result = _describe_answer(answer, is_approval) if answer else None
        # A question can outlive its turn, but an approval that did was left open by a crash.
        is_over = is_approval and bool(detail.turn.ended_at)
        is_over |= last_restart > event.id or bot_started_at > event.at
        for row in notices:
            if row.id > max(requests, default=0) and row.text.startswith(asked["text"]):
                requests[row.id] = _Request(asked["kind"], result, is_over or not detail.bot_runs)
                break
    return requests


def _describe_answer(closed: dict[str, Any], is_approval: bool) -> str:
    if (answer := closed["answer"]) is None:
        return closed.get("verdict") or "Nobody answered"
    result = VERDICTS.get(answer, answer) if is_approval else f"✓ {answer}"
    return f"{result} · {closed['by']}" if closed.get("by") else result
