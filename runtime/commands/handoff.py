"""/handoff: the command that goes on with this conversation in the agent's own CLI."""

import shlex
from collections.abc import Awaitable

from ..agents.supervisor import AgentHandle
from ..conversation.conversation import Conversation
from ..notices import NO_PROJECT
from ..store.records import InboxItem
from ..types.agent import Setup
from ..utils.secrets import scrub
from ..utils.text import code_block, escape_markdown
from ..workspace.projects import Projects
from ..workspace.ref import WorkspaceRef


def handoff(
    conversation: Conversation, item: InboxItem, _: str, *, projects: Projects
) -> str | Awaitable[str]:
    if projects.is_gone(conversation.state.chosen_project):
        return NO_PROJECT
    link, setup = conversation.agent, conversation.setup(item)[0]
    if not link.agent.abilities.handoff:
        return f"A conversation with {link.agent.title} cannot be handed to a CLI."
    if not setup.thread:
        return "There is nothing to hand off yet."
    return _copy(link, str(conversation.address), setup, working=conversation.working)


async def _copy(link: AgentHandle, address: str, setup: Setup, *, working: bool) -> str:
    copy = await link.hand_off(address, setup)
    variables = (f"{name}={shlex.quote(value)}" for name, value in copy.environment)
    folder, machine = setup.workspace, "the bot's machine"
    if copy.workspace and (ref := WorkspaceRef.parse(copy.workspace)).worker:
        folder, machine = ref.path, f"the worker {escape_markdown(ref.worker)}"
    change_folder = shlex.join(["cd", str(folder)])
    command = " ".join([change_folder, "&&", *variables, shlex.join(copy.command)])
    rest = " The work under way goes on here, and the copy lacks its end." if working else ""
    return (
        f"Run this on {machine}:\n{code_block(scrub(command), 'sh')}\n"
        f"It opens a copy, so this chat's conversation stays as it is.{rest}"
    )
