"""/diff."""

import asyncio
from collections.abc import Awaitable
from pathlib import Path

from ..channels import ChannelManager
from ..conversation.conversation import Conversation
from ..notices import NO_PROJECT
from ..store.records import InboxItem
from ..types.channel import ChannelAbilities
from ..types.messages import Send
from ..utils.text import code_block, escape_markdown
from ..workspace.git import changes_text
from ..workspace.git.types import GitError
from ..workspace.projects import Projects
from ..workspace.router import AnyGit, WorkspaceRouter
from ..workspace.staging import Staging

SHOWN_CHARS = 2_500  # a longer diff comes as a file


def diff(
    conversation: Conversation,
    item: InboxItem,
    _: str,
    *,
    machines: WorkspaceRouter,
    projects: Projects,
    channels: ChannelManager,
) -> str | Awaitable[str | Send]:
    if projects.is_gone(conversation.state.chosen_project):
        return NO_PROJECT
    abilities = channels[conversation.address].abilities
    workspace = conversation.workspace(item)
    git = machines.git(conversation.address, workspace)
    return _answer(git, workspace, abilities, machines.staging)


async def _answer(
    git: AnyGit, workspace: Path, abilities: ChannelAbilities, staging: Staging
) -> str | Send:
    try:
        changes = await git.changes(workspace)
    except GitError as error:
        return escape_markdown(str(error))
    summary, patch = changes_text.in_full(changes), changes.patch
    if not patch:
        return summary
    if len(patch) <= SHOWN_CHARS:
        return f"{summary}\n\n{code_block(patch[:-1], 'diff')}"
    if abilities.files and len(content := patch.encode()) <= abilities.file_bytes:
        file = await asyncio.to_thread(staging.add_bytes, content, "changes.diff")
        return Send(summary, (str(file),))
    opening = code_block(patch[:SHOWN_CHARS].rpartition("\n")[0], "diff")
    return f"{summary}\n\n{opening}\n\nThe rest is too long to show here."
