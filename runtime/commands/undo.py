"""The /undo and /redo commands, which take back a turn's changes to files and bring them back."""

from ..notices import NO_PROJECT
from ..types.messages import Role
from ..utils.text import code_block, escape_markdown
from ..workspace.checkpoints.types import CheckpointError, Paths, Restored
from ..workspace.git.changes_text import count_files, short_name
from .base import Answer, Blocking, CommandContext, command
from .jobs import stop_continuations

NO_TURN = "I have no checkpoint of a turn that changed files here."
EARLIER_PART = "An earlier turn with the same request also changed files."


@command("undo", "Revert the files that the last turn changed", role=Role.MEMBER, coding_only=True)
def undo(ctx: CommandContext) -> Answer | Blocking:
    return _refusal(ctx, "undo") or Blocking(_restore(ctx, redo=False))


@command("redo", "Reverse the last /undo", role=Role.MEMBER, coding_only=True)
def redo(ctx: CommandContext) -> Answer | Blocking:
    return _refusal(ctx, "redo") or Blocking(_restore(ctx, redo=True))


def name_turn(title: str) -> str:
    """Return Markdown that names a turn by its first words."""
    return f"the turn “{escape_markdown(title)}”" if title else "the last turn"


def _refusal(ctx: CommandContext, name: str) -> Answer:
    if ctx.project_is_gone:
        return NO_PROJECT
    if ctx.arguments:
        return f"/{name} takes nothing after it, and acts on one whole turn. I changed nothing."
    conversation = ctx.conversation
    if conversation.has_active_turn or (conversation.turn and conversation.waiting):
        return f"A turn is still running. Wait for it or send /stop, and then send /{name} again."
    return None


async def _restore(ctx: CommandContext, *, redo: bool) -> Answer:
    workspace = ctx.workspace
    checkpoints = ctx.services.workspaces.checkpoints(workspace)
    try:
        result = await checkpoints.restore(
            workspace, str(ctx.address), ctx.item.inbound.key, redo=redo
        )
    except CheckpointError as error:
        return f"I could not finish that. {escape_markdown(str(error))}"
    if not result:
        return "There is nothing to redo." if redo else f"There is nothing to undo. {NO_TURN}"
    if result.restored.count:
        note = "redone" if redo else "undone"
        ctx.conversation.threads.add_note(f"{note} {', '.join(_lines(result.restored))}")
    if result.restored.count and not redo:  # At the reset, the model would do the work again.
        stop_continuations(ctx, lambda job: job.workspace == str(workspace))
    paragraphs = _describe(result, redo=redo)
    if workspace in ctx.services.background.folders(ctx.address):
        paragraphs.append("A background command may still change files here. /jobs can end it.")
    return "\n\n".join(paragraphs)


def _describe(result: Restored, *, redo: bool) -> list[str]:
    turn, restored, left = name_turn(result.title), result.restored, result.left
    if restored.count:
        done, reverse = ("Redid", "undo") if redo else ("Undid", "redo")
        summary = f"{done} {turn}, in {count_files(restored.count)}. /{reverse} reverses this."
        paragraphs = [summary, code_block("\n".join(_lines(restored)))]
    else:
        paragraphs = [f"I could {'redo' if redo else 'undo'} no file of {turn}."]
    if result.problem:
        paragraphs.append(f"It has no complete checkpoint. {escape_markdown(result.problem)}")
    if left.count:
        paragraphs += ["I left these as they are:", code_block("\n".join(_lines(left)))]
    if result.changed_git:
        paragraphs.append(
            "That turn also changed git's index, branches or commits. I did not touch those."
        )
    if result.has_earlier_part:
        paragraphs.append(f"{EARLIER_PART} Another /undo takes those changes back.")
    elif not (restored.count or redo):
        paragraphs.append("Another /undo goes on to the turn before it.")
    return paragraphs


def _lines(paths: Paths) -> list[str]:
    rest = paths.count - len(paths.first)
    return [*map(short_name, paths.first), *([f"and {rest:,} more"] if rest else [])]
