"""The /status and /last commands, which show a conversation's state and its last answer."""

import asyncio
import hashlib
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from pathlib import Path

from ..notices import needs_role
from ..types.agent import ContextUsed
from ..types.approval import Grant
from ..types.menu import Choice, Menu
from ..types.messages import Role, Send
from ..utils.text import escape_markdown, shortened
from ..workspace.git.types import GitError
from .base import Answer, CommandContext, command
from .jobs import job_status_lines
from .model import describe_model_in_use
from .plan import plan_status_lines

_REVOKE = "revoke "


@command("status", "Show what the agent is doing", role=Role.GUEST, reserved=True)
def status(ctx: CommandContext) -> Answer | Awaitable[Menu]:
    """Report the conversation's state.

    `/status revoke CODE` revokes one of the project's grants. The report's buttons send it.
    """
    conversation, project_folder = ctx.conversation, str(ctx.project_folder)
    if ctx.arguments.startswith(_REVOKE):
        return _revoke(ctx, project_folder)
    turn = conversation.turn
    lines = [f"{turn.activity().step} (turn {turn.id})."] if turn else []
    if conversation.compacting:
        lines.append("Compacting.")
    elif not turn:
        lines.append("Idle.")
    if conversation.waiting:
        lines.append(f"Waiting for their turn: {conversation.waiting}")
    lines += plan_status_lines(ctx)
    lines += job_status_lines(ctx)
    if not ctx.services.is_assistant:
        lines.append(f"Workspace: {ctx.describe_workspace()}")
    if ctx.project_is_gone or ctx.services.is_assistant:
        return _complete_report(ctx, lines, None, project_folder, ())
    grants = () if ctx.is_guest else ctx.services.store.project_grants.of(project_folder)
    return _complete_report(ctx, lines, ctx.workspace, project_folder, grants)


async def _complete_report(
    ctx: CommandContext,
    lines: list[str],
    workspace: Path | None,
    project_folder: str,
    project_grants: Sequence[Grant],
) -> Menu:
    """Finish the /status report with the worker, branch, model, context size and grants."""
    state = ctx.conversation.state
    if workspace:
        if worker := ctx.services.workspaces.worker(ctx.address, workspace):
            lines.append(f"Worker: {escape_markdown(worker)}")
        with suppress(GitError):
            checkout = await ctx.git(workspace).checkout(workspace)
            branch = checkout.branch or "none, since HEAD is detached"
            lines.append(f"Branch: {escape_markdown(branch)}")
    lines.append(f"Model: {await describe_model_in_use(ctx)}")
    if state.context and not state.switches:
        lines.append(f"Context: {_describe_context(state.context)}")
    if state.grants and not state.switches:
        lines.append("Allowed until /new:")
        lines += [f"- {escape_markdown(grant.label)}" for grant in state.grants]
    if project_grants:
        lines.append("\nAllowed for this project:")
    choices = []
    for grant in project_grants:
        lines.append(f"- {escape_markdown(grant.label)}")
        label = f"Take back: {shortened(grant.label, 48)}"
        choices.append(Choice(label, f"status {_revoke_arguments(project_folder, grant)}"))
    return Menu("\n".join(lines), choices)


def _describe_context(context: ContextUsed) -> str:
    tokens, window = context.tokens, context.window
    if window:
        return f"{tokens / window:.0%} full, {tokens:,} of {window:,} tokens"
    return f"{tokens:,} tokens"


def _revoke_arguments(project_folder: str, grant: Grant) -> str:
    """Return the arguments of /status that revoke a grant.

    The code includes the folder, so that an old button cannot revoke another project's grant.
    """
    digest = hashlib.sha256(repr((project_folder, grant.key)).encode())
    return _REVOKE + digest.hexdigest()[:10]


def _revoke(ctx: CommandContext, project_folder: str) -> Answer:
    if ctx.is_guest:
        return needs_role("Take back", Role.MEMBER)
    grants = ctx.services.store.project_grants
    for grant in grants.of(project_folder):
        if _revoke_arguments(project_folder, grant) == ctx.arguments.strip():
            grants.remove(project_folder, grant)
            return (
                f"Taken back: {escape_markdown(grant.label)}. "
                "Work that is already running may keep it until it ends."
            )
    return "This project has no such grant. /status lists those that it has."


@command("last", "Send the last answer again", role=Role.GUEST, reserved=True, visitors=True)
async def last(ctx: CommandContext) -> str | Send:
    entry = await ctx.services.store.last_final(ctx.address)
    if not entry or not isinstance(send := entry.delivery.outbound, Send):
        return "There is no answer here yet."
    if not entry.settled:
        return "That is the last answer, just above."  # this reply is queued behind the answer
    files = await asyncio.to_thread(ctx.services.workspaces.staging.existing, send.files)
    note = "\n\nIts files are no longer kept." if files != send.files else ""
    return Send(send.text + note, files)
