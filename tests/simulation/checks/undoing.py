"""/undo takes back exactly one chat's last turn, /redo reverses it, and edits by hand survive."""

from dataclasses import dataclass
from pathlib import Path

BY_HAND = "edited by hand"


@dataclass(eq=False)
class Work:
    """A file that the model created."""

    file: Path
    chat: str
    turn: int
    moment: int  # when it was last written, undone or redone
    exists: bool = True
    is_edited: bool = False
    # After a kill, a restored backup or /forget, the bot need not know which turn wrote it.
    is_sure: bool = True
    is_checked: bool = False


def check(world):
    for work in world.host.disk.work:
        work.is_sure &= work.is_checked or not world.was_restarted
        work.is_checked = True
        if work.is_edited and not (work.file.exists() and work.file.read_text() == BY_HAND):
            world.ledger.fault(f"The edit by hand of {work.file} is lost.")
        if work.file.exists() != work.exists:
            world.ledger.fault(f"{work.file} came or went, though nobody asked for that.")


def check_answer(world, chat, answer, *, redo):
    """Compare the files with the answer to an /undo or a /redo."""
    ledger, folder = world.ledger, world.folders[chat]
    own = [it for it in world.host.disk.work if (it.chat, it.file.parent) == (chat, folder)]
    due = [it for it in own if it.exists != redo and it.is_sure and not it.is_edited]
    changed = [it for it in own if it.exists != redo and it.file.exists() == redo]
    if answer.startswith("There is nothing") and due:
        ledger.fault(f"{due[0].file} could not be undone or redone.")
    if bool(changed) != answer.startswith(("Undid", "Redid")):
        ledger.fault(f"{len(changed)} files changed, but {chat} was told: {answer}")
    if not changed:
        return
    if len({it.turn for it in changed}) > 1:
        ledger.fault(f"One command in {chat} acted on several turns.")
    for work in (it for it in due if it not in changed):
        is_same_turn = work.turn == changed[0].turn and all(it.is_sure for it in changed)
        if is_same_turn or work.moment > max(it.moment for it in changed):
            ledger.fault(f"{work.file} was passed over.")
    moment = ledger.moment()
    for work in changed:
        work.exists, work.moment = redo, moment


def doubt(world, chat=None):
    """Stop expecting that the files of this chat, or of every chat, can be undone."""
    for work in world.host.disk.work:
        work.is_sure &= chat not in (None, work.chat)
