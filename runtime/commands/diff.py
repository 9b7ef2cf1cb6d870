"""The /diff and /review commands, which show and review a workspace's uncommitted changes."""

import asyncio
from collections.abc import Awaitable
from dataclasses import replace
from pathlib import Path

from ..notices import NO_PROJECT
from ..types.messages import Kind, Role, Send
from ..utils.text import code_block, escape_markdown
from ..workspace.checkpoints.types import CheckpointError
from ..workspace.git import changes_text
from ..workspace.git.types import GitError
from ..workspace.router import AnyGit
from .base import Answer, CommandContext, command
from .branch import is_git_project
from .undo import EARLIER_PART, NO_TURN, name_turn

MAX_INLINE_CHARS = 2_500  # a longer diff is sent as a file


@command(
    "diff",
    'Show what is not committed, or with "last", the last turn\'s changes',
    role=Role.MEMBER,
    listed_if=is_git_project,
    coding_only=True,
)
def diff(ctx: CommandContext) -> Answer | Awaitable[Answer]:
    if ctx.project_is_gone:
        return NO_PROJECT
    if ctx.arguments.lower() == "last":
        return _show_last_turn(ctx, ctx.workspace)
    return _show_changes(ctx, ctx.git(ctx.workspace), ctx.workspace)


async def _show_changes(ctx: CommandContext, git: AnyGit, workspace: Path) -> str | Send:
    try:
        changes = await git.changes(workspace)
    except GitError as error:
        return escape_markdown(str(error))
    return await _with_patch(ctx, changes_text.full_summary(changes), changes.patch)


async def _show_last_turn(ctx: CommandContext, workspace: Path) -> str | Send:
    if ctx.conversation.has_active_turn:
        return "A turn is still running. Send /diff last again when it has ended."
    checkpoints = ctx.services.workspaces.checkpoints(workspace)
    try:
        last = await checkpoints.last_diff(workspace, str(ctx.address))
    except CheckpointError as error:
        return escape_markdown(str(error))
    if not last:
        return NO_TURN
    turn = name_turn(last.title)
    parts = [f"I found no changes to files by {turn}."]
    if last.changes.files:
        parts = [f"Changes by {turn}:", changes_text.full_summary(last.changes)]
    if last.has_earlier_part:
        parts.append(f"{EARLIER_PART} Those changes are not shown here.")
    if last.problem:
        parts.append(f"It has no complete checkpoint. {escape_markdown(last.problem)}")
    return await _with_patch(ctx, "\n\n".join(parts), last.changes.patch)


async def _with_patch(ctx: CommandContext, summary: str, patch: str) -> str | Send:
    if not patch:
        return summary
    if len(patch) <= MAX_INLINE_CHARS:
        return f"{summary}\n\n{code_block(patch[:-1], 'diff')}"
    abilities, staging = ctx.channel.abilities, ctx.services.workspaces.staging
    if abilities.files and len(content := patch.encode()) <= abilities.file_bytes:
        file = await asyncio.to_thread(staging.add_bytes, content, "changes.diff")
        return Send(summary, (str(file),))
    beginning = code_block(patch[:MAX_INLINE_CHARS].rpartition("\n")[0], "diff")
    return f"{summary}\n\n{beginning}\n\nThe rest is too long to show here."


@command(
    "review",
    "Review what is not committed, or what you name",
    role=Role.MEMBER,
    listed_if=lambda ctx: ctx.agent.abilities.review,
    coding_only=True,
)
def review(ctx: CommandContext) -> Answer:
    """Start a turn in the agent's review mode.

    The command is turned into a message, so that it queues, recovers and stops like any other.
    """
    if not ctx.agent.abilities.review:
        return f"{ctx.agent.title} has no review of its own. Ask for one in a message."
    item, text = ctx.item, f"/review {ctx.arguments}".strip()
    item.inbound = replace(
        item.inbound, kind=Kind.MESSAGE, text=text, addressed=True, review=ctx.arguments
    )
    ctx.services.store.save_item(item)
    ctx.conversation.add(item)
    ctx.conversation.dispatch()
    return None
