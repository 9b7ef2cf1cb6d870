"""/project."""

from collections.abc import Awaitable

from ..conversation.conversation import Conversation
from ..store.records import InboxItem
from ..types.menu import Choice, Menu
from ..utils.text import escape_markdown
from ..workspace.projects import Projects, is_missing
from .control import meanwhile
from .resume import Resume


def project(
    conversation: Conversation,
    item: InboxItem,
    arguments: str,
    *,
    projects: Projects,
    resume: Resume,
) -> str | Menu | Awaitable[Menu]:
    wanted, chosen = " ".join(arguments.split()), conversation.state.chosen_project
    names = {name.casefold(): name for name in ("default", *projects.named)}
    if not (projects.named or chosen):
        return "There is only one workspace. Name more under `[projects]` in config.toml."
    first = projects.default.name
    if name := names.get(wanted.casefold()) or (wanted.casefold() == first.casefold() and first):
        if (choice := name if name in projects.named else None) == chosen:
            return f"Already working in {place(conversation, item, projects)}."
        conversation.new_thread(item, choice)
        where = place(conversation, item, projects)
        text = f"Now working in {where}. Your next message starts a fresh conversation."
        return _with_offer(text + meanwhile(conversation), conversation, choice, resume)
    choices = "\n".join(f"`/project {name}`" for name in names.values())
    opening = f"There is no project {escape_markdown(wanted)}. " if wanted else ""
    return Menu(
        f"{opening}Working in {place(conversation, item, projects)}. Choose with:\n{choices}",
        [
            Choice(name if name in projects.named else first, f"project {name}")
            for name in names.values()
        ],
    )


async def _with_offer(
    text: str, conversation: Conversation, project: str | None, resume: Resume
) -> Menu:
    return Menu(text, await resume.last_in(conversation, project))


def place(conversation: Conversation, command: InboxItem, projects: Projects) -> str:
    """Where a message sent now would be worked on."""
    chosen = conversation.state.chosen_project
    if chosen and projects.is_gone(chosen):
        return f"{escape_markdown(chosen)}, a project that is no longer in config.toml"
    folder = projects.folder(chosen, command.inbound.workspace)
    folder = conversation.state.moved(folder, command.id + 1)
    return f"`{folder}`, which is missing" if is_missing(folder) else f"`{folder}`"
