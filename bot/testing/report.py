"""A simulated chat as text, for a failing test and for the demo."""

from ..formatting import one_line
from ..inspect.timeline import as_text
from ..runtime.store.reports.history import History
from .fake_telegram.server import FakeTelegram
from .fake_telegram.state import Message
from .stage import Stage

_TURNS = 5
_MESSAGES = 60


def transcript(telegram: FakeTelegram) -> str:
    everything = (message for room in telegram.rooms.values() for message in room.messages.values())
    messages = sorted(everything, key=lambda message: message.shown_at)[-_MESSAGES:]
    several = len({(message.room.id, message.topic) for message in messages}) > 1
    return (
        "\n".join(line(message, place=several) for message in messages)
        or "Nothing was said on Telegram."
    )


def line(message: Message, *, place: bool = False) -> str:
    notes = [
        message.file and f"{message.file.kind} {message.file.name}",
        *message.buttons,
        message.reaction,
        message.earlier and "edited",
        message.deleted and "deleted",
    ]
    where = f"{message.room.id}{f'/{message.topic}' if message.topic else ''} " if place else ""
    who = "Bot" if message.from_bot else message.sender["first_name"]
    marks = "".join(f" [{one_line(str(note))}]" for note in notes if note)
    return f"{where}{one_line(who)}: {one_line(message.text, 400)}{marks}"


def timelines(stage: Stage) -> str:
    """Of the last few turns."""
    turns = stage.turns[-_TURNS:]
    stories = (History(stage.home.database).turn_detail(turn.id) for turn in turns)
    return "\n\n".join(map(as_text, stories)) or "No turn was opened."
