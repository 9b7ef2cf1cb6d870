"""Implements `lastword demo`: three short scripted chats through the real runtime and agent."""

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

Printer = Callable[[str], None]

_TODO = "Write the release notes\nRenew the certificate\nWater the plants\n"
_REFUSED = "Here is the whole list, as a first try."
_COLUMNS = ("id", "conversation", "outcome", "released_by", "model_requests")


@dataclass(frozen=True)
class Scene:
    """One chat of the demo: its heading, the user's message and the model's script."""

    title: str
    question: str
    steps: tuple[Step | Responder | Gate, ...]


def _answer_with_count(request: Request) -> Step:
    """Build the model's answer from the output of the command that it just ran."""
    printed = request.results[-1].strip().rpartition("\n")[2].strip()
    return final(f"There are {printed} things to do." if printed.isdecimal() else printed)


SCENES = (
    Scene(
        "Progress keeps the turn open. The final comes after a real command.",
        "How much is left in todo.txt?",
        (progress("Looking into it."), shell("wc -l < todo.txt"), _answer_with_count),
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


async def play(output: Printer, *, claude: bool = False) -> None:
    """Run the demo in a temporary folder, and pass each line of its text to `output`."""
    agent = "Claude Code" if claude else "Codex"
    output(
        f"Telegram and the model are stood in for. The runtime, {agent} and its sandbox are real."
    )
    logging.getLogger().addHandler(logging.NullHandler())  # the demo prints the refusal
    folder = Path(tempfile.mkdtemp(prefix="lastword-demo-"))
    try:
        async with Chat(folder) as chat:
            if claude:
                chat.use_claude()
            await _play_scenes(chat, output)
    except AssertionError as error:
        raise LastwordError(f"The demo did not go as scripted. {error}") from None
    finally:
        for name in ("codex", "home", "tmp"):
            shutil.rmtree(folder / name, ignore_errors=True)
    output(f"\nThe `turns` table, read back from {chat.home.database}\n")
    rows = [_COLUMNS, *([str(getattr(turn, name)) for name in _COLUMNS] for turn in chat.turns)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        output("   " + "  ".join(map(str.ljust, row, widths)).rstrip())
    output("\nTo see these turns in your browser:\n")
    output("   " + shlex.join([*_program(), "inspect", "--database", str(chat.home.database)]))


async def _play_scenes(chat: Chat, output: Printer) -> None:
    (chat.workspace / "todo.txt").write_text(_TODO)
    chat.fail(refusal(), text=_REFUSED)
    for number, scene in enumerate(SCENES, 1):
        chat.model.will(*scene.steps)
        asked = chat.post(scene.question)
        turn = await chat.turn_of(asked)
        if not turn or turn.outcome != "answered":
            raise AssertionError(f"Chat {number} got no answer: {turn and turn.error}.")
        output(f"\n{number}. {scene.title}\n")
        for line in (report.format_message(asked), *_turn_lines(chat, turn)):
            output(f"   {line}")
    chat.verify()
    await chat.stop()


def _turn_lines(chat: Chat, turn: Turn) -> list[str]:
    """Return a turn's messages, with its commands and refused sends between them."""
    lines = []
    for event in turn.events:
        match event.kind, event.data:
            case "send.attempt", {"result": "confirmed", "message_id": shown}:
                lines.append(report.format_message(chat.owner.room.messages[int(shown)]))
            case "send.attempt", {"reason": reason}:
                lines.append(f"     (Telegram refused the final: {one_line(reason)})")
            case "step.finished", {"text": command, "output": output}:
                lines.append(f"     (ran `{one_line(command)}`, which printed {one_line(output)})")
    return lines


def _program() -> list[str]:
    """Return the command with which the user can run `lastword` again.

    `uv run` and `uvx` put it on the PATH only while they run, so they need its full path.
    """
    return [str(Path(sys.argv[0]).absolute()) if "UV" in os.environ else sys.argv[0]]
