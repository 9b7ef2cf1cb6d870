"""Three short chats through the real runtime and a real agent."""

import logging
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ..formatting import one_line
from ..runtime.store.reports.polling import Turn
from ..runtime.utils.errors import LastwordError
from . import report
from .chat import Chat
from .fake_telegram.faults import refusal
from .model import Responder
from .model_request import Request
from .steps import Step, final, message, progress, shell
from .sync import Gate

Say = Callable[[str], None]

_TODO = "Write the release notes\nRenew the certificate\nWater the plants\n"
_REFUSED = "Here is the whole list, as a first try."
_COLUMNS = ("id", "conversation", "outcome", "released_by", "model_requests")


@dataclass(frozen=True)
class Scene:
    title: str
    question: str
    steps: tuple[Step | Responder | Gate, ...]


def _count(request: Request) -> Step:
    """The answer comes from what the command printed."""
    printed = request.results[-1].strip().rpartition("\n")[2].strip()
    return final(f"There are {printed} things to do." if printed.isdecimal() else printed)


SCENES = (
    Scene(
        "Progress keeps the turn open. The final comes after a real command.",
        "How much is left in todo.txt?",
        (progress("Looking into it."), shell("wc -l < todo.txt"), _count),
    ),
    Scene(
        "The model omits `final`. The turn is released once Telegram confirms the message.",
        "Thanks!",
        (message("You're welcome."),),
    ),
    Scene(
        "Telegram refuses a final. The turn stays open, and the model answers again.",
        "What comes first?",
        (final(_REFUSED), final("The release notes come first.")),
    ),
)


async def play(say: Say, *, claude: bool = False) -> None:
    agent = "Claude Code" if claude else "Codex"
    say(f"Telegram and the model are stood in for. The runtime, {agent} and its sandbox are real.")
    logging.getLogger().addHandler(logging.NullHandler())  # the refusal is shown in its chat
    os.environ["no_proxy"] = "127.0.0.1"
    folder = Path(tempfile.mkdtemp(prefix="lastword-demo-"))
    try:
        async with Chat(folder) as chat:
            if claude:
                chat.use_claude()
            await _play(chat, say)
    except AssertionError as error:
        raise LastwordError(f"The demo did not go as scripted. {error}") from None
    finally:
        for scenery in ("codex", "home", "tmp"):
            shutil.rmtree(folder / scenery, ignore_errors=True)
    say(f"\nThe `turns` table, read back from {chat.home.database}\n")
    rows = [_COLUMNS, *([str(getattr(turn, name)) for name in _COLUMNS] for turn in chat.turns)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        say("   " + "  ".join(map(str.ljust, row, widths)).rstrip())
    say("\nTo see these turns in your browser:\n")
    say("   " + shlex.join([*_program(), "inspect", "--database", str(chat.home.database)]))


async def _play(chat: Chat, say: Say) -> None:
    (chat.workspace / "todo.txt").write_text(_TODO)
    chat.fail(refusal(), text=_REFUSED)
    for number, scene in enumerate(SCENES, 1):
        chat.model.will(*scene.steps)
        asked = chat.post(scene.question)
        turn = await chat.turn_of(asked)
        if not turn or turn.outcome != "answered":
            raise AssertionError(f"Chat {number} got no answer: {turn and turn.error}.")
        say(f"\n{number}. {scene.title}\n")
        for line in (report.line(asked), *_lines(chat, turn)):
            say(f"   {line}")
    chat.verify()
    await chat.stop()


def _lines(chat: Chat, turn: Turn) -> list[str]:
    """What the fake Telegram shows, with what happened between its messages."""
    lines = []
    for event in turn.events:
        match event.kind, event.data:
            case "send.attempt", {"result": "confirmed", "message_id": shown}:
                lines.append(report.line(chat.owner.room.messages[int(shown)]))
            case "send.attempt", {"reason": reason}:
                lines.append(f"     (Telegram refused the final: {one_line(reason)})")
            case "step.finished", {"text": command, "output": output}:
                lines.append(f"     (ran `{one_line(command)}`, which printed {one_line(output)})")
    return lines


def _program() -> list[str]:
    """`uv run` and `uvx` put `lastword` on the path only for as long as they run."""
    return [str(Path(sys.argv[0]).absolute()) if "UV" in os.environ else sys.argv[0]]
