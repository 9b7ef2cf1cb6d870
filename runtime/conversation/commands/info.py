"""/help, /status and /last."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from pathlib import Path

from runtime.conversation.commands.model import chosen
from runtime.conversation.commands.project import place
from runtime.conversation.conversation import Conversation
from runtime.protocols.extensions import MenuEntry
from runtime.protocols.messages import Send
from runtime.store.records import Item
from runtime.store.store import Store
from runtime.support.secrets import scrub
from runtime.turn.notices import literal
from runtime.workspace.git import Git
from runtime.workspace.git.values import GitError
from runtime.workspace.projects import Projects
from runtime.workspace.staging import Staging


def introduce(
    conversation: Conversation,
    item: Item,
    _: str,
    *,
    menu: Mapping[str, MenuEntry],
    projects: Projects,
) -> str:
    role = conversation.role([item])
    theirs = (name for name in menu if name != "start" and role.covers(menu[name].private))
    lines = (literal(f"/{name}: {menu[name].description}") for name in theirs)
    title, where = conversation.agent.agent.title, place(conversation, item, projects)
    return (
        f"I am a {title} agent, at work in {where}. "
        "Send me a task, a screenshot, a file or a voice note.\n\n" + "\n".join(lines)
    )


def status(
    conversation: Conversation,
    item: Item,
    _: str,
    *,
    projects: Projects,
    later: Callable[[Conversation], list[str]],
    git: Git,
) -> Awaitable[str]:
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
    branch_at = len(lines)
    lines.append(f"Model: {chosen(conversation)}")
    if state.grants and not state.switches:
        lines += ["Allowed until /new:", *(f"- {literal(each.label)}" for each in state.grants)]
    is_gone = projects.is_gone(state.chosen_project)
    return _with_branch(lines, branch_at, git, None if is_gone else conversation.workspace(item))


async def _with_branch(lines: list[str], at: int, git: Git, workspace: Path | None) -> str:
    if workspace:
        with suppress(GitError):
            branch = (await git.checkout(workspace)).branch or "none, since HEAD is detached"
            lines.insert(at, f"Branch: {literal(scrub(branch))}")
    return "\n".join(lines)


async def last(
    conversation: Conversation, item: Item, _: str, *, store: Store, staging: Staging
) -> str | Send:
    entry = await store.last_final(conversation.address)
    if not entry or not isinstance(send := entry.delivery.speech, Send):
        return "There is no answer here yet."
    if not entry.settled:
        return "That is the last answer, just above."  # this queues behind it
    files = await asyncio.to_thread(staging.still_kept, send.files)
    gone = "\n\nIts files are no longer kept." if files != send.files else ""
    return Send(send.text + gone, files)
