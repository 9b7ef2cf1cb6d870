"""The /resume and /handoff commands, which continue a conversation at another time or place.

/resume returns to one of the chat's earlier conversations or, for an owner, to a copy of one from
the agent's own CLI. /handoff goes the other way: it copies this conversation for that CLI.
"""

import shlex
from collections.abc import Awaitable
from pathlib import Path

from ..agents.supervisor import AgentHandle
from ..notices import NO_PROJECT, needs_role
from ..store.archived_threads import ArchivedThreadSummary
from ..store.records import ArchivedThread
from ..types.agent import AgentError, CliThread, Setup
from ..types.menu import Choice, Menu
from ..types.messages import Role, Send
from ..utils.secrets import scrub
from ..utils.text import code_block, escape_markdown, excerpt, shortened
from ..utils.times import format_age
from ..workspace.ref import WorkspaceRef
from .base import Answer, Blocking, CommandContext, command
from .branch import reserve_worktree

MAX_LISTED = 10  # of the chat's conversations, and again of the CLI's
_LABEL_CHARS = 28  # short enough that a phone also shows the project and the age
_TITLE_CHARS = 80
_UNTITLED = "(no words)"
_UNKNOWN = "This chat has no such conversation. /resume lists those that it has."


@command("resume", "Continue an earlier conversation", role=Role.GUEST, shared_role=Role.MEMBER)
def resume(ctx: CommandContext) -> str | Blocking:
    match ctx.arguments.split():
        case []:
            return Blocking(_list(ctx))
        case [number] if number.isdecimal() and len(number) < 18:
            return Blocking(_resume_archived(ctx, int(number)))
        case ["cli", thread]:
            return Blocking(_resume_from_cli(ctx, thread))
    return _UNKNOWN


async def latest_thread_choices(ctx: CommandContext, project: str | None) -> list[Choice]:
    """Return a choice that resumes the chat's latest conversation in a project, if it has one."""
    found = await ctx.services.store.find_archived_threads(ctx.address, 1, project=project)
    return [_choice(ctx, summary, "Resume: ") for summary in found]


async def _list(ctx: CommandContext) -> str | Menu:
    found = await ctx.services.store.find_archived_threads(ctx.address, MAX_LISTED + 1)
    others = [summary for summary in found if not ctx.conversation.state.is_in(summary.thread)]
    dated = [(summary.used_at, _choice(ctx, summary)) for summary in others[:MAX_LISTED]]
    note = ""
    try:
        for thread in (await _cli_threads(ctx))[:MAX_LISTED]:
            label = _label(ctx, thread.title, "CLI", thread.used_at)
            dated.append((thread.used_at, Choice(label, f"resume cli {thread.id}")))
            note = " One from the CLI goes on from a copy."
    except AgentError as error:
        note = f" Those of the CLI cannot be listed: {escape_markdown(str(error))}"
    if not dated:
        return f"This chat has no earlier conversation.{note}"
    dated.sort(key=lambda pair: pair[0], reverse=True)
    return Menu(f"Which conversation shall go on?{note}", [choice for _, choice in dated])


async def _resume_archived(ctx: CommandContext, first_turn: int) -> str:
    conversation, projects = ctx.conversation, ctx.services.projects
    if not (
        found := await ctx.services.store.find_archived_threads(
            ctx.address, 1, first_turn=first_turn
        )
    ):
        return _UNKNOWN
    summary, thread = found[0], found[0].thread
    if conversation.state.is_in(thread):
        return "That is the conversation that you are in."
    if projects.is_gone(thread.project):
        return f"Its project, {escape_markdown(thread.project or '')}, is no longer in config.toml."
    main = projects.folder(thread.project, ctx.item.inbound.workspace)
    wanted = summary.workspace if projects.is_worktree(summary.workspace or main) else None
    async with reserve_worktree(ctx, main, wanted) as worktree:
        conversation.resume_thread(ctx.item, thread)
        conversation.move(ctx.item, worktree)
    text = _resumed_notice(ctx, summary.first_words, worktree or main)
    if wanted and not worktree:
        text += " The folder of its branch is gone, or in use by another conversation."
    return text + ctx.running_work_note()


async def _resume_from_cli(ctx: CommandContext, thread_id: str) -> Answer:
    conversation = ctx.conversation
    if ctx.role is not Role.OWNER:
        return needs_role("Going on from the CLI", Role.OWNER)
    if ctx.project_is_gone:
        return NO_PROJECT
    project = conversation.state.chosen_project
    # Accept only a listed id. Any other could belong to another chat's thread.
    listed = await _cli_threads(ctx)
    if not (found := next((thread for thread in listed if thread.id == thread_id), None)):
        return _UNKNOWN
    handle = ctx.agent_handle
    setup, fingerprint = conversation.setup(ctx.item, new_thread=True)
    copy = await handle.copy_in(str(ctx.address), setup, thread_id)
    thread = ArchivedThread(None, project, handle.agent.name, copy, fingerprint, note="from_cli")
    conversation.resume_thread(ctx.item, thread)
    text = _resumed_notice(ctx, found.title, setup.workspace)
    return f"{text} This is a copy: the CLI's own stays as it is." + ctx.running_work_note()


async def _cli_threads(ctx: CommandContext) -> tuple[CliThread, ...]:
    if not (ctx.agent.abilities.cli_threads and ctx.role is Role.OWNER):
        return ()
    return await ctx.agent_handle.list_cli_threads(ctx.workspace)


def _choice(ctx: CommandContext, summary: ArchivedThreadSummary, prefix: str = "") -> Choice:
    projects, folder, thread = ctx.services.projects, summary.workspace, summary.thread
    if not folder or projects.is_worktree(folder):
        folder = projects.default
    label = _label(ctx, summary.first_words, thread.project or folder.name, summary.used_at)
    return Choice(prefix + label, f"resume {thread.first_turn}")


def _label(ctx: CommandContext, title: str, where: str, used_at: float) -> str:
    title = shortened(title, _LABEL_CHARS) or _UNTITLED
    age = format_age(ctx.services.clock.now() - used_at)
    return f"{title} · {age}" if ctx.services.is_assistant else f"{title} · {where} · {age}"


def _resumed_notice(ctx: CommandContext, title: str, folder: Path) -> str:
    where = "" if ctx.services.is_assistant else f", in `{folder}`"
    return f"Going on with “{excerpt(title, _TITLE_CHARS) or _UNTITLED}”{where}."


@command(
    "handoff",
    "Continue this conversation in the agent's own CLI",
    role=Role.OWNER,
    listed_if=lambda ctx: ctx.agent.abilities.handoff,
    coding_only=True,
)
def handoff(ctx: CommandContext) -> Answer | Awaitable[Send]:
    """Copy the conversation for the agent's CLI, and answer with the shell line that opens it."""
    if ctx.project_is_gone:
        return NO_PROJECT
    conversation = ctx.conversation
    setup, _ = conversation.setup(ctx.item)
    if not ctx.agent.abilities.handoff:
        return f"A conversation with {ctx.agent.title} cannot be handed to a CLI."
    if not setup.thread:
        return "There is nothing to hand off yet."
    return _copy_for_cli(
        ctx.agent_handle, str(ctx.address), setup, busy=conversation.has_active_turn
    )


async def _copy_for_cli(handle: AgentHandle, address: str, setup: Setup, *, busy: bool) -> Send:
    copy = await handle.hand_off(address, setup)
    variables = (f"{name}={shlex.quote(value)}" for name, value in copy.environment)
    folder, machine = setup.workspace, "the bot's machine"
    if copy.workspace and (ref := WorkspaceRef.parse(copy.workspace)).worker:
        folder, machine = ref.path, f"the worker {escape_markdown(ref.worker)}"
    change_folder = shlex.join(["cd", str(folder)])
    shell_line = " ".join([change_folder, "&&", *variables, shlex.join(copy.command)])
    note = " The work under way goes on here, and the copy lacks its end." if busy else ""
    text = (
        f"Run this on {machine}:\n{code_block(scrub(shell_line), 'sh')}\n"
        f"It opens a copy, so this chat's conversation stays as it is.{note}"
    )
    return Send(text, copy_text=shell_line)
