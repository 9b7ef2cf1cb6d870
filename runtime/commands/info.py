"""/status and /last."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path

from ..conversation.conversation import Conversation
from ..notices import needs_role
from ..store.grants import ProjectGrants
from ..store.records import InboxItem
from ..store.store import Store
from ..types.agent import ContextUsed
from ..types.approval import Grant
from ..types.menu import Choice, Menu
from ..types.messages import Role, Send
from ..utils.secrets import scrub
from ..utils.text import escape_markdown, shortened
from ..workspace.git.types import GitError
from ..workspace.projects import Projects
from ..workspace.router import WorkspaceRouter
from ..workspace.staging import Staging
from .model import in_use
from .project import place

_REVOKE = "revoke "


def status(
    conversation: Conversation,
    item: InboxItem,
    arguments: str,
    *,
    projects: Projects,
    grants: ProjectGrants,
    later: Callable[[Conversation], list[str]],
    machines: WorkspaceRouter,
) -> str | Awaitable[Menu]:
    """`/status revoke CODE` takes back one of the project's grants. Its buttons stand for that."""
    project_folder = str(conversation.project_folder(item))
    if arguments.startswith(_REVOKE):
        return _revoke(conversation, item, arguments.strip(), project_folder, grants)
    turn, state = conversation.turn, conversation.state
    lines = [f"{turn.activity().step} (turn {turn.id})."] if turn else []
    if conversation.compacting:
        lines.append("Compacting.")
    elif not turn:
        lines.append("Idle.")
    if conversation.waiting:
        lines.append(f"Waiting for their turn: {conversation.waiting}")
    lines += later(conversation)
    lines.append(f"Workspace: {place(conversation, item, projects)}")
    if projects.is_gone(state.chosen_project):
        return _with_grants(_with_the_rest(lines, conversation, machines, None), project_folder, ())
    text = _with_the_rest(lines, conversation, machines, conversation.workspace(item))
    held = () if conversation.guest(item) else grants.of(project_folder)
    return _with_grants(text, project_folder, held)


async def _with_grants(text: Awaitable[str], project_folder: str, grants: Sequence[Grant]) -> Menu:
    lines, choices = [await text], []
    if grants:
        lines.append("\nAllowed for this project:")
    for grant in grants:
        lines.append(f"- {escape_markdown(grant.label)}")
        label = f"Take back: {shortened(scrub(grant.label), 48)}"
        choices.append(Choice(label, f"status {_revoking(project_folder, grant)}"))
    return Menu("\n".join(lines), choices)


def _revoking(project_folder: str, grant: Grant) -> str:
    """The code covers the folder, so an old button cannot take back another project's grant."""
    digest = hashlib.sha256(repr((project_folder, grant.key)).encode())
    return _REVOKE + digest.hexdigest()[:10]


def _revoke(
    conversation: Conversation,
    item: InboxItem,
    typed: str,
    project_folder: str,
    grants: ProjectGrants,
) -> str:
    if conversation.guest(item):
        return needs_role("Take back", Role.MEMBER)
    for grant in grants.of(project_folder):
        if _revoking(project_folder, grant) == typed:
            grants.remove(project_folder, grant)
            return (
                f"Taken back: {escape_markdown(grant.label)}. "
                "Work that is already running may keep it until it ends."
            )
    return "This project has no such grant. /status lists those that it has."


async def _with_the_rest(
    lines: list[str], conversation: Conversation, machines: WorkspaceRouter, workspace: Path | None
) -> str:
    state = conversation.state
    if workspace:
        if worker := machines.worker(conversation.address, workspace):
            lines.append(f"Worker: {escape_markdown(worker)}")
        with suppress(GitError):
            git = machines.git(conversation.address, workspace)
            branch = (await git.checkout(workspace)).branch or "none, since HEAD is detached"
            lines.append(f"Branch: {escape_markdown(scrub(branch))}")
    lines.append(f"Model: {await in_use(conversation)}")
    if state.context and not state.switches:
        lines.append(f"Context: {_fullness(state.context)}")
    if state.grants and not state.switches:
        lines += [
            "Allowed until /new:",
            *(f"- {escape_markdown(each.label)}" for each in state.grants),
        ]
    return "\n".join(lines)


def _fullness(context: ContextUsed) -> str:
    tokens, window = context.tokens, context.window
    return (
        f"{tokens / window:.0%} full, {tokens:,} of {window:,} tokens"
        if window
        else f"{tokens:,} tokens"
    )


async def last(
    conversation: Conversation, item: InboxItem, _: str, *, store: Store, staging: Staging
) -> str | Send:
    entry = await store.last_final(conversation.address)
    if not entry or not isinstance(send := entry.delivery.speech, Send):
        return "There is no answer here yet."
    if not entry.settled:
        return "That is the last answer, just above."  # this queues behind it
    files = await asyncio.to_thread(staging.existing, send.files)
    gone = "\n\nIts files are no longer kept." if files != send.files else ""
    return Send(send.text + gone, files)
