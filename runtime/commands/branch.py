"""The /branch command, which gives a conversation a git worktree of its own."""

from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from ..conversation.conversation import Conversation
from ..notices import NO_PROJECT
from ..types.menu import Choice, Menu
from ..types.messages import Role
from ..utils.secrets import scrub
from ..utils.text import escape_markdown
from ..workspace.git.types import (
    FetchRequired,
    GitError,
    InterruptedGitError,
    MissingContent,
    Worktree,
)
from ..workspace.git.unsaved_work import KEPT_REFS
from .base import Answer, Blocking, CommandContext, command

BACK = "-"  # no branch can have this name
_MAX_LISTED_SUBMODULES = 3
_USAGE = (
    "`/branch NAME` moves this conversation to a branch in a folder of its own. "
    f"`/branch {BACK}` moves it back, and `/branch remove NAME` removes such a folder."
)


async def is_git_project(ctx: CommandContext) -> bool:
    folder = ctx.project_folder
    return bool(await ctx.git(folder).top(folder))


@command(
    "branch",
    "Work on a git branch, in a folder of its own",
    role=Role.MEMBER,
    listed_if=is_git_project,
    coding_only=True,
)
def branch(ctx: CommandContext) -> Answer | Blocking:
    return NO_PROJECT if ctx.project_is_gone else Blocking(_run(ctx))


@asynccontextmanager
async def reserve_worktree(
    ctx: CommandContext, main: Path, folder: Path | None
) -> AsyncIterator[Path | None]:
    """Yield `folder` if it is a worktree of `main` that no other conversation uses, or else None.

    No other conversation can take the worktree until the block ends.
    """
    async with ctx.services.worktree_lock:
        worktrees: Iterable[Worktree] = ()
        with suppress(GitError):
            git = ctx.git(main)
            worktrees = await git.worktrees(main) if folder else ()
        is_free = any(
            worktree.workspace == folder and not worktree.missing and not _other_user(ctx, worktree)
            for worktree in worktrees
        )
        yield folder if is_free else None


async def _run(ctx: CommandContext) -> str | Menu:
    main, words = ctx.project_folder, ctx.arguments.split()
    if words == [BACK]:
        return _move_back(ctx, main)
    try:
        async with ctx.services.worktree_lock:
            match words:
                case []:
                    return await _list(ctx, main)
                case ["remove", name]:
                    return await _remove(ctx, main, name)
                case ["fetch", name]:
                    return await _enter(ctx, main, name, fetch=True)
                case [name] if name != "remove":
                    return await _enter(ctx, main, name)
    except GitError as error:
        return escape_markdown(str(error))
    return f"A branch's name is one word. {_USAGE}"


async def _list(ctx: CommandContext, main: Path) -> Menu:
    git, here = ctx.git(main), ctx.workspace
    main_branch = (await git.checkout(main)).branch or "no branch"
    lines = [_list_item(f"Main checkout, on {main_branch}", ["here"] if here == main else [])]
    choices = [] if here == main else [Choice("Main checkout", f"branch {BACK}")]
    for worktree in await git.worktrees(main):
        is_here, other = here.is_relative_to(worktree.top), _other_user(ctx, worktree)
        remarks = ["here"] if is_here else []
        if worktree.missing:
            remarks.append("its folder was deleted")
        if other:
            remarks.append(f"in use by {other.address}")
        lines.append(_list_item(worktree.name, remarks))
        if not other:
            name = scrub(worktree.name)
            if worktree.missing or not is_here:
                choices.append(Choice(name, f"branch {name}"))
            choices.append(Choice(f"Remove {name}", f"branch remove {name}"))
    return Menu("\n".join([*lines, "", _USAGE]), choices)


async def _enter(ctx: CommandContext, main: Path, name: str, *, fetch: bool = False) -> str | Menu:
    git, shown = ctx.git(main), escape_markdown(name)
    if name == (await git.checkout(main)).branch:
        return _move_back(ctx, main)
    if other := _other_user(ctx, _named(await git.worktrees(main), name)):
        return _in_use_notice(name, other)
    taken = [folder for other in _others(ctx) for folder in _folders_in_use(ctx, other)]
    prepared = await git.prepare_worktree(main, name, taken, fetch=fetch)
    if isinstance(prepared, FetchRequired):
        text = (
            f"This is a partial clone, and it lacks files of {shown}. "
            f"May I fetch them from {escape_markdown(prepared.host)}, with this "
            "machine's git login? Until then, this conversation stays where it is."
        )
        return Menu(text, [Choice("Fetch", f"branch fetch {scrub(name)}")])
    ctx.conversation.move(ctx.item, prepared.worktree.workspace)
    text = f"Now on {shown}, in `{prepared.worktree.workspace}`."
    if base := prepared.made_from:
        text += f" It is a new branch, from the last commit of {escape_markdown(base)}."
    text += ctx.running_work_note()
    return "\n\n".join([text, *_missing_content_notes(prepared.lacking)])


async def _remove(ctx: CommandContext, main: Path, name: str) -> str:
    git, shown = ctx.git(main), escape_markdown(name)
    worktrees = await git.worktrees(main)
    if not (worktree := _named(worktrees, name)):
        text = f"{shown} has no folder of its own. /branch lists those that do."
        here = ctx.workspace
        if here != main and not any(here.is_relative_to(tree.top) for tree in worktrees):
            # The bot crashed between the removal and its answer, and is repeating the command.
            text += f" {_move_back(ctx, main)}"
        return text
    if other := _other_user(ctx, worktree):
        return _in_use_notice(name, other)
    busy = ctx.conversation.busy_folders | ctx.services.background.folders(ctx.address)
    if _contains_any(worktree, busy):
        return f"I kept {shown}. Work is under way there. Wait for it, or use /stop."
    try:
        kept_refs = await git.remove(main, name)
    except InterruptedGitError as error:
        text = f"I cannot tell whether {shown} was removed. {escape_markdown(str(error))}"
    except GitError as error:
        return f"I kept {shown}. {escape_markdown(str(error))}"
    else:
        text = f"Removed the folder of {shown}. The branch is still in git."
        if kept_refs:
            text += (
                " Some commits that were made there are on no branch, so I kept them: "
                f"`git log --glob={KEPT_REFS} --not --branches` lists them."
            )
    if _contains_any(worktree, ctx.conversation.folders):
        text += f" {_move_back(ctx, main)}"
    return text


def _move_back(ctx: CommandContext, main: Path) -> str:
    ctx.conversation.move(ctx.item, None)
    return f"Now in the main checkout, `{main}`." + ctx.running_work_note()


def _others(ctx: CommandContext) -> list[Conversation]:
    return [other for other in ctx.router.conversations.values() if other is not ctx.conversation]


def _other_user(ctx: CommandContext, worktree: Worktree | None) -> Conversation | None:
    """Return another conversation that uses the worktree, if there is one.

    A deleted worktree has no user, so deleting its folder frees the branch of a chat that is gone.
    """
    if not worktree or worktree.missing:
        return None
    for other in _others(ctx):
        if _contains_any(worktree, _folders_in_use(ctx, other)):
            return other
    return None


def _folders_in_use(ctx: CommandContext, conversation: Conversation) -> set[Path]:
    return conversation.folders | ctx.services.background.folders(conversation.address)


def _named(worktrees: Iterable[Worktree], name: str) -> Worktree | None:
    return next((worktree for worktree in worktrees if worktree.name == name), None)


def _contains_any(worktree: Worktree, folders: Iterable[Path]) -> bool:
    return any(folder.is_relative_to(worktree.top) for folder in folders)


def _missing_content_notes(lacking: MissingContent) -> Iterator[str]:
    """Yield a paragraph for each kind of content that a new worktree was checked out without."""
    if paths := lacking.submodules:
        listed, rest = paths[:_MAX_LISTED_SUBMODULES], paths[_MAX_LISTED_SUBMODULES:]
        more = f" and {len(rest):,} more" if rest else ""
        yield (
            f"Its submodules are empty: {escape_markdown(', '.join(listed))}{more}. "
            "To get them, ask me to run `git submodule update --init --recursive`."
        )
    if number := lacking.lfs_files:
        files = "1 file" if number == 1 else f"{number:,} files"
        yield (
            f"It has only pointers for {files} in Git LFS. "
            "To get the content, ask me to run `git lfs pull`."
        )
    for name in lacking.filters:
        yield (
            f"I did not run the filter {escape_markdown(name)}, so its files are as "
            "git stores them."
        )


def _in_use_notice(name: str, other: Conversation) -> str:
    return (
        f"{escape_markdown(name)} is in use by another conversation, "
        f"{escape_markdown(str(other.address))}. "
        f"It is free once that has left with `/branch {BACK}`, and its work there has ended."
    )


def _list_item(name: str, remarks: list[str]) -> str:
    return "- " + escape_markdown(name + (f" ({', '.join(remarks)})" if remarks else ""))
