"""A turn as its chat: what people said, and what the bot sent or tried to send."""

from dataclasses import dataclass, field

from bot.inspect.timeline import file_names, send_title
from runtime.store.history import Story
from runtime.store.tables import DeliveryRow, InboxRow
from runtime.timeline import Moment

_FATES = {
    "pending": ("warn", "Waiting in the outbox"),
    "sending": ("warn", "Being sent"),
    "unknown": ("warn", "May not have arrived"),
    "failed": ("bad", "Not delivered"),
}


@dataclass(slots=True)
class Bubble:
    ours: bool
    at: str
    title: str
    text: str
    quote: str | None = None
    files: list[str] = field(default_factory=list)
    buttons: list[str] = field(default_factory=list)
    remark: str = ""
    tone: str = "plain"


def bubbles(story: Story) -> list[Bubble]:
    found = [_heard(row) for row in story.inputs]
    by_message: dict[str | None, Bubble] = {}
    for row in story.deliveries:
        bubble = _said(row, story)
        if row.action == "edit" and not row.text:  # only the buttons change
            if row.state == "confirmed" and (old := by_message.get(row.details["message_id"])):
                old.buttons = bubble.buttons
            continue
        found.append(bubble)
        if row.action == "send" and row.target == story.turn.conversation:
            by_message |= dict.fromkeys(row.message_ids, bubble)
    return sorted(found, key=lambda bubble: bubble.at)


def _heard(row: InboxRow) -> Bubble:
    files = [
        ": ".join(filter(None, (each["name"], each.get("transcript"), each.get("problem"))))
        for each in row.details.get("attachments", ())
    ]
    who = row.sender or f"{row.kind.capitalize()} from {row.source}"
    return Bubble(False, row.received_at, who, row.text, row.details.get("quote"), files)


def _said(row: DeliveryRow, story: Story) -> Bubble:
    tone, remark = _FATES.get(row.state, ("plain", ""))
    if remark and row.error:
        remark += f": {row.error}"
    attempts = (event.data for event in story.events if event.kind == Moment.ATTEMPT)
    if not remark and any(each["delivery"] == row.id and each["repeat"] for each in attempts):
        remark = "Marked as a possible repeat"
    return Bubble(
        ours=True,
        at=row.confirmed_at or row.created_at,
        title=send_title(row, story),
        text=row.text,
        files=file_names(row),
        buttons=[each["label"] for each in row.details.get("buttons", ())],
        remark=remark,
        tone=tone,
    )
