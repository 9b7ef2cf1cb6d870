"""/status and /last."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from runtime.conversation.commands.model import in_use
from runtime.conversation.commands.project import place
from runtime.conversation.conversation import Conversation
from runtime.protocols.agent import ContextUsed
from runtime.protocols.messages import Send
from runtime.store.records import Item
from runtime.store.store import Store
from runtime.support.secrets import scrub
from runtime.support.text import literal
from runtime.workspace.git.values import GitError
from runtime.workspace.machines import Machines
from runtime.workspace.projects import Projects
from runtime.workspace.staging import Staging


def status(
    conversation: Conversation,
    item: Item,
    _: str,
    *,
    projects: Projects,
    later: Callable[[Conversation], list[str]],
    machines: Machines,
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
    return _with_the_rest(
        lines,
        conversation,
        machines,
        None if projects.is_gone(state.chosen_project) else conversation.workspace(item),
    )


async def _with_the_rest(
    lines: list[str], conversation: Conversation, machines: Machines, workspace: Path | None
) -> str:
    state = conversation.state
    if workspace:
        if worker := machines.worker(conversation.address, workspace):
            lines.append(f"Worker: {literal(worker)}")
        with suppress(GitError):
            git = machines.git(conversation.address, workspace)
            branch = (await git.checkout(workspace)).branch or "none, since HEAD is detached"
            lines.append(f"Branch: {literal(scrub(branch))}")
    lines.append(f"Model: {await in_use(conversation)}")
    if state.context and not state.switches:
        lines.append(f"Context: {_fullness(state.context)}")
    if state.grants and not state.switches:
        lines += ["Allowed until /new:", *(f"- {literal(each.label)}" for each in state.grants)]
    return "\n".join(lines)


def _fullness(context: ContextUsed) -> str:
    tokens, window = context.tokens, context.window
    return (
        f"{tokens / window:.0%} full, {tokens:,} of {window:,} tokens"
        if window
        else f"{tokens:,} tokens"
    )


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
