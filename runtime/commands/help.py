"""/start and /help. They offer only what works here, and what this person may use."""

from collections.abc import Mapping

from ..channels import ChannelManager
from ..conversation.conversation import GLANCE_S, Conversation
from ..store.records import InboxItem
from ..types.channel import Channel
from ..types.extensions import MENU, MenuEntry
from ..utils.secrets import scrub
from ..utils.text import escape_markdown, excerpt
from ..workspace.projects import Projects
from ..workspace.router import WorkspaceRouter
from . import skills
from .project import place

MOST_SKILLS = 30
_DESCRIPTION_CHARS = 70


class Introduction:
    def __init__(
        self,
        menu: Mapping[str, MenuEntry],
        channels: ChannelManager,
        projects: Projects,
        machines: WorkspaceRouter,
        *,
        voice: bool,
    ) -> None:
        self._menu = menu
        self._channels = channels
        self._projects = projects
        self._machines = machines
        self._voice = voice

    async def start(self, conversation: Conversation, item: InboxItem, _: str) -> str:
        address, role = conversation.address, conversation.role([item])
        channel = self._channels[address]
        title, where = conversation.agent.agent.title, place(conversation, item, self._projects)
        things = "a task"
        if type(channel).fetch is not Channel.fetch:
            things += ", a screenshot" + (
                ", a file or a voice note" if self._voice else " or a file"
            )
        off, is_private = await self._switched_off(conversation, item), channel.is_private(address)
        lines = (
            escape_markdown(f"{channel.abilities.command_mark}{name}: {entry.description}")
            for name, entry in self._menu.items()
            if role.covers(entry.private if is_private else entry.shared)
            and name != "start"
            and not (name in off and entry is MENU[name])
        )
        return f"I am a {title} agent, at work in {where}. Send me {things}.\n\n" + "\n".join(lines)

    async def help(self, conversation: Conversation, item: InboxItem, arguments: str) -> str:
        text = await self.start(conversation, item, arguments)
        mark = self._channels[conversation.address].abilities.command_mark
        found = await skills.listed(conversation, item, GLANCE_S)
        lines = [
            f"{escape_markdown(mark + name)}: "
            f"{excerpt(scrub(found[name].description), _DESCRIPTION_CHARS)}"
            for name in sorted(found.keys() - self._menu.keys())
        ]
        if (more := len(lines) - MOST_SKILLS) > 0:
            lines[MOST_SKILLS:] = [f"and {more} more"]
        return "\n".join([text, "", "Skills:", *lines]) if lines else text

    async def _switched_off(self, conversation: Conversation, item: InboxItem) -> set[str]:
        abilities = conversation.agent.agent.abilities
        folder = conversation.project_folder(item)
        has_git = bool(await self._machines.git(conversation.address, folder).top(folder))
        is_on = {
            "model": abilities.models,
            "compact": abilities.compact,
            "review": abilities.review,
            "handoff": abilities.handoff,
            "project": bool(self._projects.named or conversation.state.chosen_project),
            "branch": has_git,
            "diff": has_git,
        }
        return {name for name, on in is_on.items() if not on}
