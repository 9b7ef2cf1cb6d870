"""Defines the `@command` decorator, the context that a command receives, and what it may return."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from ..access.budgets import TokenBudget
from ..access.invitations import InvitationService
from ..access.roles import AccessControl
from ..agents.registry import AgentRegistry
from ..agents.supervisor import AgentHandle
from ..channels import ChannelManager
from ..conversation.background import BackgroundTracker
from ..conversation.conversation import Conversation
from ..erasure.service import ErasureService
from ..inbox import Inbox
from ..jobs.pending import PendingJobs
from ..jobs.retries import Retries
from ..memory.memories import Memories
from ..outbox.outbox import Outbox
from ..store.records import InboxItem
from ..store.store import Store
from ..types.agent_base import Agent
from ..types.channel import Channel
from ..types.menu import Menu
from ..types.messages import Address, Role, Send
from ..types.notice import Notice
from ..utils.clock import Clock
from ..utils.tasks import Tasks
from ..utils.text import escape_markdown, excerpt
from ..workspace.projects import Projects, is_missing
from ..workspace.router import AnyGit, WorkspaceRouter

OPTIONAL_REQUEST_S = 3  # the timeout for an agent request whose answer a command can do without

Answer = Notice | str | Send | Menu | None
"""A command's reply. A string is Markdown. None means that something else answers the input."""


@dataclass(frozen=True, slots=True)
class Blocking:
    """A pending answer that decides where later input goes, so that input has to wait for it."""

    answer: Awaitable[Answer]


Handler = Callable[["CommandContext"], Answer | Awaitable[Answer] | Blocking]
# Takes a conversation, the id of a message in it, the guest who asks, and the time. It reads the
# database, and returns Markdown.
ExplainTurn = Callable[[str, str | None, str | None, float], str]
Condition = Callable[["CommandContext"], bool | Awaitable[bool]]


@dataclass(frozen=True, slots=True)
class Command:
    """A chat command. See `command` for the meaning of the fields."""

    name: str
    description: str
    handler: Handler
    role: Role
    shared_role: Role
    reserved: bool = False
    listed_if: Condition | None = None
    visitors: bool = False
    coding_only: bool = False

    def required_role(self, *, private: bool) -> Role:
        return self.role if private else self.shared_role


def command(
    name: str,
    description: str,
    *,
    role: Role,
    shared_role: Role | None = None,
    reserved: bool = False,
    listed_if: Condition | None = None,
    visitors: bool = False,
    coding_only: bool = False,
) -> Callable[[Handler], Command]:
    """Turn a function into the chat command `/name`.

    A plain function runs at once, in order with the conversation's other input, and may return an
    awaitable for the rest of its work. An `async` function runs later, as a task.

    Args:
        name: What a person types after the slash.
        description: The command's line in /help and in the channel's menu.
        role: The lowest role that may type the command or press a button that stands for it.
        shared_role: The lowest role in a chat that several people share, if it differs.
        reserved: If true, `@bot.command` refuses this name. Otherwise a bot's custom command of
            the same name replaces this one. Leave it false for a new built-in command, or an
            upgrade would break every bot that already has a command of that name.
        listed_if: Says whether /help lists the command in this conversation.
        visitors: Offers the command to visitors, and vouches that no answer of its tells them
            about the machine, the agent, the model, the account or other people.
        coding_only: Leaves the command out of a bot with the assistant profile.
    """

    def decorate(handler: Handler) -> Command:
        roles = role, shared_role or role
        return Command(
            name, description, handler, *roles, reserved, listed_if, visitors, coding_only
        )

    return decorate


class CommandRouter(Protocol):
    """The part of the conversation router that commands use."""

    @property
    def conversations(self) -> Mapping[Address, Conversation]: ...
    def route(self, items: Sequence[InboxItem]) -> None: ...


@dataclass(frozen=True, slots=True)
class CommandServices:
    """The parts of the engine that commands may use. All conversations share them."""

    commands: Mapping[str, Command]
    visitor_commands: Mapping[str, Command]
    is_assistant: bool  # the bot has the assistant profile
    has_voice: bool
    reload_config: Callable[[], str]  # returns a report, as plain text
    explain_turn: ExplainTurn
    access: AccessControl
    agents: AgentRegistry
    background: BackgroundTracker
    budget: TokenBudget
    channels: ChannelManager
    erasures: ErasureService
    inbox: Inbox
    invitations: InvitationService
    jobs: PendingJobs
    memories: Memories
    outbox: Outbox
    projects: Projects
    retries: Retries
    store: Store
    workspaces: WorkspaceRouter
    clock: Clock
    tasks: Tasks
    # Without this lock, two conversations could both find the same worktree free.
    worktree_lock: asyncio.Lock = field(default_factory=asyncio.Lock)


@dataclass(frozen=True, slots=True)
class CommandContext:
    """One use of a command: who sent it, where, and with which arguments."""

    conversation: Conversation
    item: InboxItem
    arguments: str  # the text after the command's name
    services: CommandServices
    router: CommandRouter

    @property
    def address(self) -> Address:
        return self.conversation.address

    @property
    def channel(self) -> Channel:
        return self.services.channels[self.address]

    @property
    def is_private(self) -> bool:
        return self.channel.is_private(self.address)

    @property
    def person(self) -> str | None:
        return self.item.inbound.person

    @property
    def role(self) -> Role:
        return self.conversation.rights.role([self.item])

    @property
    def is_guest(self) -> bool:
        return bool(self.conversation.rights.guest(self.item))

    @property
    def is_visitor(self) -> bool:
        return self.services.access.is_visitor(self.person)

    @property
    def offered(self) -> Mapping[str, Command]:
        """The commands that exist as far as the sender can tell, by name."""
        return self.services.visitor_commands if self.is_visitor else self.services.commands

    @property
    def agent_handle(self) -> AgentHandle:
        """The handle for making requests to the agent that the conversation has chosen."""
        return self.conversation.threads.agent

    @property
    def agent(self) -> Agent:
        return self.agent_handle.agent

    @property
    def workspace(self) -> Path:
        """The folder in which the conversation works: a worktree, or else the project's folder."""
        return self.conversation.workspaces.of(self.item)

    @property
    def project_folder(self) -> Path:
        return self.conversation.workspaces.project_folder(self.item)

    @property
    def project_is_gone(self) -> bool:
        """Whether the conversation's project has been removed from config.toml."""
        return self.services.projects.is_gone(self.conversation.state.chosen_project)

    def may_use(self, command: Command) -> bool:
        return self.role.covers(command.required_role(private=self.is_private))

    def may_run(self, line: str) -> bool:
        """Return whether the sender's role allows a line such as "project site", or a skill."""
        command = self.services.commands.get(line.partition(" ")[0])
        return command is None or self.may_use(command)

    def words(self, notice: Notice) -> str:
        """Return a notice as this chat may read it, for use as part of a longer answer."""
        return self.services.outbox.audience.words(self.address, notice)

    def git(self, folder: Path) -> AnyGit:
        """Return the git client for a folder, which may be on a worker."""
        return self.services.workspaces.git(self.address, folder)

    def describe_workspace(self) -> str:
        """Return, as Markdown, the folder in which a message sent now would be worked on."""
        state = self.conversation.state
        if (project := state.chosen_project) and self.project_is_gone:
            return f"{escape_markdown(project)}, a project that is no longer in config.toml"
        folder = self.services.projects.folder(project, self.item.inbound.workspace)
        folder = state.folder_for(folder, self.item.id + 1)
        return f"`{folder}`, which is missing" if is_missing(folder) else f"`{folder}`"

    def running_work_note(self) -> str:
        """Return sentences about work that keeps running after a command moves the conversation.

        The result is empty or starts with a space, so it can be appended to an answer.
        """
        text = ""
        if self.conversation.has_active_turn:
            text = " The work under way will finish first; /stop ends it."
        match self.services.background.of(self.address):
            case [only]:
                line = excerpt(only.command, 80)
                text += f" A background command ({line}) is still running; /jobs can end it."
            case [_, *_] as running:
                count = len(running)
                text += f" {count} background commands are still running; /jobs can end them."
        return text
