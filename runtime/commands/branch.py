"""/branch: a git worktree for each conversation that wants one."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from ..conversation.background import BackgroundTracker
from ..conversation.conversation import Conversation
from ..notices import NO_PROJECT
from ..store.records import InboxItem
from ..types.menu import Choice, Menu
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
from ..workspace.projects import Projects
from ..workspace.router import AnyGit, WorkspaceRouter
from .command import Holding
from .control import meanwhile

BACK = "-"  # no branch can have this name
_NAMED = 3  # submodules in an answer
_USAGE = (
    "`/branch NAME` moves this conversation to a branch in a folder of its own. "
    f"`/branch {BACK}` moves it back, and `/branch remove NAME` removes such a folder."
)


class Branches:
    def __init__(
        self,
        machines: WorkspaceRouter,
        projects: Projects,
        background: BackgroundTracker,
        everyone: Callable[[], Iterable[Conversation]],
    ) -> None:
        self._machines = machines
        self._projects = projects
        self._background = background
        self._everyone = everyone
        self._lock = asyncio.Lock()  # or two conversations could both find a worktree free

    def __call__(
        self, conversation: Conversation, item: InboxItem, arguments: str
    ) -> str | Holding:
        if self._projects.is_gone(conversation.state.chosen_project):
            return NO_PROJECT
        return Holding(self._answer(conversation, item, arguments.split()))

    @asynccontextmanager
    async def if_free(
        self, conversation: Conversation, main: Path, folder: Path | None
    ) -> AsyncIterator[Path | None]:
        """That worktree, if it is there and no other conversation's. None takes it meanwhile."""
        async with self._lock:
            worktrees: Iterable[Worktree] = ()
            with suppress(GitError):
                git = self._machines.git(conversation.address, main)
                worktrees = await git.worktrees(main) if folder else ()
            there = (each for each in worktrees if each.workspace == folder and not each.missing)
            yield folder if any(not self._other_in(e, conversation) for e in there) else None

    async def _answer(
        self, conversation: Conversation, item: InboxItem, words: list[str]
    ) -> str | Menu:
        main = conversation.project_folder(item)
        if words == [BACK]:
            return _move_back(conversation, item, main)
        try:
            async with self._lock:
                match words:
                    case []:
                        return await self._list(conversation, item, main)
                    case ["remove", name]:
                        return await self._remove(conversation, item, main, name)
                    case ["fetch", name]:
                        return await self._enter(conversation, item, main, name, fetch=True)
                    case [name] if name != "remove":
                        return await self._enter(conversation, item, main, name)
        except GitError as error:
            return escape_markdown(str(error))
        return f"A branch's name is one word. {_USAGE}"

    async def _list(self, conversation: Conversation, item: InboxItem, main: Path) -> Menu:
        git = self._git(conversation, item)
        here, branch = conversation.workspace(item), (await git.checkout(main)).branch
        lines = [_line(f"Main checkout, on {branch or 'no branch'}", ["here"] * (here == main))]
        choices = [Choice("Main checkout", f"branch {BACK}")] * (here != main)
        for each in await git.worktrees(main):
            is_here, other = here.is_relative_to(each.top), self._other_in(each, conversation)
            facts = ["here"] * is_here + ["its folder was deleted"] * each.missing
            lines.append(
                _line(each.name, facts + ([f"in use by {other.address}"] if other else []))
            )
            name = scrub(each.name)
            if not other and (each.missing or not is_here):
                choices.append(Choice(name, f"branch {name}"))
            if not other:
                choices.append(Choice(f"Remove {name}", f"branch remove {name}"))
        return Menu("\n".join([*lines, "", _USAGE]), choices)

    async def _enter(
        self,
        conversation: Conversation,
        item: InboxItem,
        main: Path,
        name: str,
        *,
        fetch: bool = False,
    ) -> str | Menu:
        git = self._git(conversation, item)
        if name == (await git.checkout(main)).branch:
            return _move_back(conversation, item, main)
        if other := self._other_in(await _find(git, main, name), conversation):
            return _in_use(name, other)
        others = (each for each in self._everyone() if each is not conversation)
        taken = [folder for other in others for folder in self._held_by(other)]
        entered = await git.enter(main, name, taken, fetch=fetch)
        if isinstance(entered, FetchRequired):
            text = (
                f"This is a partial clone, and it lacks files of {escape_markdown(name)}. "
                f"May I fetch them from {escape_markdown(entered.host)}, with this "
                "machine's git login? "
                "Until then, this conversation stays where it is."
            )
            return Menu(scrub(text), [Choice("Fetch", f"branch fetch {scrub(name)}")])
        conversation.move(item, entered.worktree.workspace)
        text = f"Now on {escape_markdown(name)}, in `{entered.worktree.workspace}`."
        if entered.made_from:
            text += (
                " It is a new branch, from the last commit of "
                f"{escape_markdown(entered.made_from)}."
            )
        text += meanwhile(conversation)
        return scrub("\n\n".join([text, *_what_it_lacks(entered.lacking)]))

    async def _remove(
        self, conversation: Conversation, item: InboxItem, main: Path, name: str
    ) -> str:
        git = self._git(conversation, item)
        worktrees = await git.worktrees(main)
        if not (worktree := next((each for each in worktrees if each.name == name), None)):
            text = f"{escape_markdown(name)} has no folder of its own. /branch lists those that do."
            here = conversation.workspace(item)
            if here != main and not any(here.is_relative_to(each.top) for each in worktrees):
                # A crash came between the removal and its answer, so the command is run again.
                text += f" {_move_back(conversation, item, main)}"
            return text
        if other := self._other_in(worktree, conversation):
            return _in_use(name, other)
        kept = f"I kept {escape_markdown(name)}."
        left_running = self._background.folders(conversation.address)
        if _any_in(conversation.busy_folders | left_running, worktree):
            return f"{kept} Work is under way there. Wait for it, or use /stop."
        try:
            refs = await git.remove(main, name)
        except InterruptedGitError as error:
            text = (
                f"I cannot tell whether {escape_markdown(name)} was removed. "
                f"{escape_markdown(str(error))}"
            )
        except GitError as error:
            return f"{kept} {escape_markdown(str(error))}"
        else:
            text = f"Removed the folder of {escape_markdown(name)}. The branch is still in git."
            if refs:
                text += (
                    " Some commits that were made there are on no branch, so I kept them: "
                    f"`git log --glob={KEPT_REFS} --not --branches` lists them."
                )
        if _any_in(conversation.folders, worktree):
            text += f" {_move_back(conversation, item, main)}"
        return text

    def _git(self, conversation: Conversation, item: InboxItem) -> AnyGit:
        return self._machines.git(conversation.address, conversation.project_folder(item))

    def _other_in(self, worktree: Worktree | None, asking: Conversation) -> Conversation | None:
        """One that was deleted holds nobody: that frees the branch of a chat that is gone."""
        if not worktree or worktree.missing:
            return None
        others = (each for each in self._everyone() if each is not asking)
        return next((each for each in others if _any_in(self._held_by(each), worktree)), None)

    def _held_by(self, conversation: Conversation) -> set[Path]:
        return conversation.folders | self._background.folders(conversation.address)


async def _find(git: AnyGit, main: Path, name: str) -> Worktree | None:
    return next((each for each in await git.worktrees(main) if each.name == name), None)


def _what_it_lacks(lacking: MissingContent) -> Iterator[str]:
    if paths := lacking.submodules:
        more = f" and {len(paths) - _NAMED:,} more" if paths[_NAMED:] else ""
        yield (
            f"Its submodules are empty: {escape_markdown(', '.join(paths[:_NAMED]))}{more}. "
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


def _any_in(folders: Iterable[Path], worktree: Worktree) -> bool:
    return any(each.is_relative_to(worktree.top) for each in folders)


def _move_back(conversation: Conversation, item: InboxItem, main: Path) -> str:
    conversation.move(item, None)
    return f"Now in the main checkout, `{main}`." + meanwhile(conversation)


def _in_use(name: str, other: Conversation) -> str:
    return (
        f"{escape_markdown(name)} is in use by another conversation, "
        f"{escape_markdown(str(other.address))}. "
        f"It is free once that has left with `/branch {BACK}`, and its work there has ended."
    )


def _line(name: str, facts: list[str]) -> str:
    return "- " + escape_markdown(scrub(name) + (f" ({', '.join(facts)})" if facts else ""))
