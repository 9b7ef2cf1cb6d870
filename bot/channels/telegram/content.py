"""Extracts the content of an incoming Telegram message, as Markdown text and attachments."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from telegram import (
    Chat,
    ExternalReplyInfo,
    Message,
    MessageEntity,
    MessageOrigin,
    MessageOriginChannel,
    MessageOriginChat,
    MessageOriginHiddenUser,
    MessageOriginUser,
    User,
)

from ...runtime.types.messages import Attachment, Media
from . import rich_message

_MARKERS = {"bold": "**", "italic": "*", "strikethrough": "~~", "spoiler": "||"}


def text(message: Message) -> str:
    """Return a message's text as Markdown. It is empty for a service message or a bare file."""
    written = markdown(
        message.text or message.caption or "", message.entities or message.caption_entities
    )
    blocks = rich_message.extract_text(message.api_kwargs.get("rich_message")).strip()
    return "\n".join(filter(None, (_describe_special_content(message), written, blocks)))


def is_formatted(message: Message) -> bool:
    """Return whether `text` adds Markdown to this message. A mention or a command gets none."""
    entities = message.entities or message.caption_entities
    return "rich_message" in message.api_kwargs or any(_markers(it, "")[0] for it in entities)


def markdown(plain: str, entities: Sequence[MessageEntity]) -> str:
    """Convert text and its Telegram entities to Markdown."""
    if not entities:
        return plain
    utf16 = plain.encode("utf-16-le", "replace")

    def between(start: int, end: int) -> str:
        return utf16[2 * start : 2 * end].decode("utf-16-le", "replace")

    opens: dict[int, str] = defaultdict(str)
    closes: dict[int, str] = defaultdict(str)
    quotes: list[range] = []
    for entity in sorted(entities, key=lambda entity: (entity.offset, -entity.length)):
        start, end = entity.offset, entity.offset + entity.length
        before, after = _markers(entity, between(start, end))
        if entity.type.endswith("blockquote"):
            quotes.append(range(start, end))
        elif entity.type == MessageEntity.PRE:  # a fence needs lines of its own
            before = before if between(max(start - 1, 0), start) in ("", "\n") else f"\n{before}"
            after = after if between(end, end + 1) in ("", "\n") else f"{after}\n"
        opens[start] += before
        closes[end] = after + closes[end]
    cuts = sorted({0, len(utf16) // 2, *opens, *closes})
    pieces = []
    for start, end in zip(cuts, [*cuts[1:], cuts[-1]], strict=True):
        piece = opens[start] + between(start, end)
        quoted = any(start in quote for quote in quotes)
        pieces += [closes[start], piece.replace("\n", "\n> ") if quoted else piece]
    return "".join(pieces)


def _markers(entity: MessageEntity, inside: str) -> tuple[str, str]:
    """Return the Markdown that goes before and after an entity's text."""
    match entity.type:
        case MessageEntity.TEXT_LINK:
            return "[", f"]({entity.url})"
        case MessageEntity.TEXT_MENTION if entity.user:
            return "[", f"](tg://user?id={entity.user.id})"
        case MessageEntity.BLOCKQUOTE | MessageEntity.EXPANDABLE_BLOCKQUOTE:
            return "> ", ""
        case MessageEntity.CODE:
            ticks = _backticks(inside, 1)
            return (ticks, ticks) if ticks == "`" else (f"{ticks} ", f" {ticks}")
        case MessageEntity.PRE:
            ticks = _backticks(inside, 3)
            return f"{ticks}{entity.language or ''}\n", f"\n{ticks}"
    marker = _MARKERS.get(entity.type, "")
    return marker, marker


def _backticks(inside: str, minimum: int) -> str:
    """Return a run of backticks that is longer than any run in the code itself."""
    return "`" * max([minimum, *(len(run) + 1 for run in re.findall("`+", inside))])


def _describe_special_content(message: Message) -> str:
    """Describe content that is neither text nor a file, such as a location or a poll."""
    if sticker := message.sticker:
        return f"[sticker {sticker.emoji}]" if sticker.emoji else "[sticker]"
    if venue := message.venue:
        spot = venue.location
        return f"[place: {venue.title}, {venue.address} ({spot.latitude}, {spot.longitude})]"
    if location := message.location:
        return f"[location: {location.latitude}, {location.longitude}]"
    if contact := message.contact:
        who = " ".join(filter(None, (contact.first_name, contact.last_name)))
        return f"[contact: {who}, {contact.phone_number}]"
    if poll := message.poll:
        return "\n- ".join([f"[poll: {poll.question}]", *(option.text for option in poll.options)])
    if checklist := message.checklist:
        tasks = (task.text for task in checklist.tasks)
        return "\n- ".join([f"[checklist: {checklist.title}]", *tasks])
    if dice := message.dice:
        return f"[dice {dice.emoji}: {dice.value}]"
    for kind in ("story", "game", "invoice", "paid_media", "giveaway", "live_photo"):
        if getattr(message, kind):
            return f"[{kind.replace('_', ' ')}, which a bot cannot open]"
    return ""


def attachments(message: Message | ExternalReplyInfo) -> Iterator[Attachment]:
    """Yield the files of a message, with a photo in its largest size."""
    yield from rich_message.attachments(message.api_kwargs.get("rich_message"))
    if message.photo:
        photo = max(message.photo, key=lambda size: size.width * size.height)
        yield Attachment(Media.IMAGE, photo.file_id, "photo.jpg", photo.file_size)
    elif sticker := message.sticker:
        still = sticker.thumbnail if sticker.is_animated or sticker.is_video else sticker
        if still:
            yield Attachment(Media.IMAGE, still.file_id, "sticker.webp", still.file_size)
    elif voice := message.voice:
        yield Attachment(Media.VOICE, voice.file_id, "voice.ogg", voice.file_size)
    elif note := message.video_note:
        yield Attachment(Media.FILE, note.file_id, "video.mp4", note.file_size)
    elif video := message.video or message.animation:
        yield Attachment(Media.FILE, video.file_id, video.file_name or "video.mp4", video.file_size)
    elif audio := message.audio:
        yield Attachment(Media.FILE, audio.file_id, audio.file_name or "audio", audio.file_size)
    elif file := message.document:  # screenshots are often sent as files, to keep them sharp
        media = Media.IMAGE if file.mime_type in rich_message.MODEL_IMAGES else Media.FILE
        yield Attachment(media, file.file_id, file.file_name or "file", file.file_size)


def name(who: User | Chat) -> str:
    """Return the display name of a user or a chat."""
    return who.full_name if isinstance(who, User) else who.effective_name or str(who.id)


def origin(source: MessageOrigin) -> str:
    """Return the name of a forwarded message's original sender."""
    match source:
        case MessageOriginUser():
            return name(source.sender_user)
        case MessageOriginHiddenUser():
            return source.sender_user_name
        case MessageOriginChat():
            return name(source.sender_chat)
        case MessageOriginChannel():
            return name(source.chat)
    return "unknown"
