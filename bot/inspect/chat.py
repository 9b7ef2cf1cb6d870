"""A turn as its chat: what people said, and what the bot sent or tried to send."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from runtime.store.reports.history import Story
from runtime.store.tables import DeliveryRow, InboxRow
from runtime.store.timeline import Moment

from .timeline import file_names, send_title

_FATES = {
    "pending": ("warn", "Waiting in the outbox"),
    "sending": ("warn", "Being sent"),
    "unknown": ("warn", "May not have arrived"),
    "failed": ("bad", "Not delivered"),
}


@dataclass(frozen=True, slots=True)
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
    said = (_said(row, story) for row in story.deliveries)
    found = [*map(_heard, story.inputs), *said, *_presses(story)]
    return sorted(found, key=lambda bubble: bubble.at)


def _presses(story: Story) -> Iterator[Bubble]:
    """A typed answer is an input, and has its bubble already."""
    handed = (event.data for event in story.events if event.kind == Moment.INPUT)
    answers = {each["inbox_id"] for each in handed if each["how"] == "answer"}
    typed = {row.text.strip() for row in story.inputs if row.id in answers}
    for event in story.events:
        answer = event.data["answer"] if event.kind == Moment.ANSWERED else None
        if answer is not None and answer.strip() not in typed:
            yield Bubble(False, event.at, event.data.get("by") or "A person", "", buttons=[answer])


def _heard(row: InboxRow) -> Bubble:
    files = [
        ": ".join(filter(None, (each["name"], each.get("transcript"), each.get("problem"))))
        for each in row.details.get("attachments", ())
    ]
    typed = row.kind not in ("event", "job")
    who = (typed and row.sender) or f"{row.kind.capitalize()} from {row.source}"
    return Bubble(False, row.received_at, who, row.text, row.details.get("quote"), files)


def _said(row: DeliveryRow, story: Story) -> Bubble:
    tone, remark = _FATES.get(row.state, ("plain", ""))
    if remark and row.error:
        remark += f": {row.error}"
    attempts = (event.data for event in story.events if event.kind == Moment.ATTEMPT)
    if not remark and any(each["delivery_id"] == row.id and each["repeat"] for each in attempts):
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
