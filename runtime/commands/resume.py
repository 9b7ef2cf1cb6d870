"""/resume: this chat's earlier conversations, and for an owner those of the agent's own CLI."""

from pathlib import Path

from ..conversation.conversation import Conversation
from ..notices import NO_PROJECT, needs_role
from ..store.archived_threads import ThreadSummary
from ..store.records import ArchivedThread, InboxItem
from ..store.store import Store
from ..types.agent import (
    AgentError,
    CliThread,
)
from ..types.menu import Choice, Menu
from ..types.messages import Role
from ..utils.clock import Clock
from ..utils.secrets import scrub
from ..utils.text import escape_markdown, excerpt, shortened
from ..utils.times import format_age
from ..workspace.projects import Projects
from .branch import Branches
from .command import Holding
from .control import meanwhile

SHOWN = 10  # of each kind
_CLI = "cli"
_LABEL_CHARS = 28  # of first words, so that a phone shows the project and the age too
_TITLE_CHARS = 80
_NO_WORDS = "(no words)"
_UNKNOWN = "This chat has no such conversation. /resume lists those that it has."


class Resume:
    def __init__(self, store: Store, projects: Projects, branches: Branches, clock: Clock) -> None:
        self._store = store
        self._projects = projects
        self._branches = branches
        self._clock = clock

    def __call__(
        self, conversation: Conversation, item: InboxItem, arguments: str
    ) -> str | Holding:
        match arguments.split():
            case []:
                return Holding(self._list(conversation, item))
            case [number] if number.isdecimal() and len(number) < 18:
                return Holding(self._go_back(conversation, item, int(number)))
            case [word, thread] if word == _CLI:
                return Holding(self._copy_in(conversation, item, thread))
        return _UNKNOWN

    async def last_in(self, conversation: Conversation, project: str | None) -> list[Choice]:
        found = await self._store.find_archived_threads(conversation.address, 1, project=project)
        return [self._choice(each, "Resume: ") for each in found]

    async def _list(self, conversation: Conversation, item: InboxItem) -> str | Menu:
        found = await self._store.find_archived_threads(conversation.address, SHOWN + 1)
        others = [each for each in found if not conversation.state.is_in(each.earlier)][:SHOWN]
        choices = [(each.used_at, self._choice(each)) for each in others]
        note = ""
        try:
            for each in (await self._cli_threads(conversation, item))[:SHOWN]:
                label = self._label(each.title, "CLI", each.used_at)
                choices.append((each.used_at, Choice(label, f"resume {_CLI} {each.id}")))
                note = " One from the CLI goes on from a copy."
        except AgentError as error:
            note = f" Those of the CLI cannot be listed: {escape_markdown(str(error))}"
        if not choices:
            return f"This chat has no earlier conversation.{note}"
        newest_first = sorted(choices, key=lambda each: -each[0])
        return Menu(f"Which conversation shall go on?{note}", [each for _, each in newest_first])

    async def _go_back(self, conversation: Conversation, item: InboxItem, number: int) -> str:
        if not (
            found := await self._store.find_archived_threads(
                conversation.address, 1, first_turn=number
            )
        ):
            return _UNKNOWN
        [listed], earlier = found, found[0].earlier
        if conversation.state.is_in(earlier):
            return "That is the conversation that you are in."
        if self._projects.is_gone(earlier.project):
            return (
                f"Its project, {escape_markdown(earlier.project or '')}, is no longer "
                "in config.toml."
            )
        main = self._projects.folder(earlier.project, item.inbound.workspace)
        was_on_branch = self._projects.is_worktree(listed.workspace or main)
        wanted = listed.workspace if was_on_branch else None
        async with self._branches.if_free(conversation, main, wanted) as worktree:
            conversation.resume_thread(item, earlier)
            conversation.move(item, worktree)
        text = _going_on(listed.first_words, worktree or main)
        if wanted and not worktree:
            text += " The folder of its branch is gone, or in use by another conversation."
        return text + meanwhile(conversation)

    async def _copy_in(self, conversation: Conversation, item: InboxItem, thread: str) -> str:
        if conversation.role([item]) is not Role.OWNER:
            return needs_role("Going on from the CLI", Role.OWNER)
        if self._projects.is_gone(project := conversation.state.chosen_project):
            return NO_PROJECT
        # Any other id could be that of another chat's thread.
        listed = await self._cli_threads(conversation, item)
        if not (found := next((each for each in listed if each.id == thread), None)):
            return _UNKNOWN
        link, (setup, fingerprint) = conversation.agent, conversation.setup(item, afresh=True)
        copy = await link.copy_in(str(conversation.address), setup, thread)
        conversation.resume_thread(
            item, ArchivedThread(None, project, link.agent.name, copy, fingerprint, note="from_cli")
        )
        text = _going_on(found.title, setup.workspace)
        return f"{text} This is a copy: the CLI's own stays as it is." + meanwhile(conversation)

    async def _cli_threads(
        self, conversation: Conversation, item: InboxItem
    ) -> tuple[CliThread, ...]:
        link = conversation.agent
        if not (link.agent.abilities.cli_threads and conversation.role([item]) is Role.OWNER):
            return ()
        return await link.list_cli_threads(conversation.workspace(item))

    def _choice(self, listed: ThreadSummary, opening: str = "") -> Choice:
        folder = listed.workspace
        if not folder or self._projects.is_worktree(folder):
            folder = self._projects.default
        label = self._label(
            listed.first_words, listed.earlier.project or folder.name, listed.used_at
        )
        return Choice(opening + label, f"resume {listed.earlier.first_turn}")

    def _label(self, words: str, where: str, used_at: float) -> str:
        words = shortened(scrub(words), _LABEL_CHARS) or _NO_WORDS
        return f"{words} · {where} · {format_age(self._clock.now() - used_at)}"


def _going_on(words: str, folder: Path) -> str:
    return f"Going on with “{excerpt(scrub(words), _TITLE_CHARS) or _NO_WORDS}”, in `{folder}`."
