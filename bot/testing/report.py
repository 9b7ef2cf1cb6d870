"""Formats a simulated chat as text, for a failing test's report and for the demo."""

from ..formatting import one_line
from ..inspect.timeline import as_text
from ..runtime.store.reports.history import History
from .fake_telegram.server import FakeTelegram
from .fake_telegram.state import Message
from .stage import Stage

_MAX_TURNS = 5
_MAX_MESSAGES = 60


def transcript(telegram: FakeTelegram) -> str:
    """Return the latest messages of all the fake Telegram's chats, one on each line."""
    everything = (message for room in telegram.rooms.values() for message in room.messages.values())
    messages = sorted(everything, key=lambda message: message.shown_at)[-_MAX_MESSAGES:]
    several = len({(message.room.id, message.topic) for message in messages}) > 1
    return (
        "\n".join(format_message(message, show_chat=several) for message in messages)
        or "Nothing was said on Telegram."
    )


def format_message(message: Message, *, show_chat: bool = False) -> str:
    """Return one line with a message's sender, text, file, buttons and state."""
    notes = [
        message.file and f"{message.file.kind} {message.file.name}",
        *message.buttons,
        message.reaction,
        message.earlier and "edited",
        message.deleted and "deleted",
    ]
    where = f"{message.room.id}{f'/{message.topic}' if message.topic else ''} " if show_chat else ""
    who = "Bot" if message.from_bot else message.sender["first_name"]
    suffix = "".join(f" [{one_line(str(note))}]" for note in notes if note)
    return f"{where}{one_line(who)}: {one_line(message.text, 400)}{suffix}"


def timelines(stage: Stage, last: int = _MAX_TURNS) -> str:
    """Return the timelines of the last few turns."""
    turns = stage.turns[-last:]
    details = (History(stage.home.database).turn_detail(turn.id) for turn in turns)
    return "\n\n".join(map(as_text, details)) or "No turn was opened."
