"""The /agent command, which chooses a conversation's agent or retries a failed turn on another."""

from collections.abc import Awaitable, Mapping
from pathlib import Path

from ..agents.supervisor import AgentHandle
from ..types.menu import Choice, Menu
from ..types.messages import Role
from ..utils.text import escape_markdown
from .base import Answer, CommandContext, command


@command("agent", "Show or choose the agent", role=Role.GUEST, shared_role=Role.MEMBER)
def agent(ctx: CommandContext) -> Answer | Awaitable[Answer]:
    """Show or choose the agent.

    `/agent NAME TURN` also retries that failed turn. A usage-limit notice has buttons for it.
    """
    name, turn, *_ = *ctx.arguments.casefold().split(), "", ""
    if turn.isdecimal() and len(turn) < 18:
        return _retry_turn(ctx, name, int(turn))
    return _choose(ctx, name, ctx.services.agents.for_workspace(ctx.workspace))


def _choose(ctx: CommandContext, name: str, agents: Mapping[str, AgentHandle]) -> str | Menu:
    if name not in agents:
        unknown = f"There is no agent {escape_markdown(name)} here. " if name else ""
        text = f"{unknown}The agent is {ctx.agent.title}."
        if len(agents) == 1:
            return f"{text} This bot has no other agent."
        choices = [
            Choice(handle.agent.title, f"agent {key}")
            for key, handle in agents.items()
            if handle.agent.abilities.guests or not ctx.is_guest
        ]
        return Menu(text, choices)
    ctx.conversation.threads.choose_agent(name)
    text = f"{agents[name].agent.title} answers here from the next turn on."
    return text + ctx.running_work_note()


async def _retry_turn(ctx: CommandContext, name: str, turn: int) -> str | Menu:
    """Submit a failed turn's input again now, in place of any retry that is waiting."""
    failed = await ctx.services.store.failed_input(ctx.address, turn)
    origin = failed[0].origin if failed else None
    agents = ctx.services.agents.for_workspace(Path(origin.folder) if origin else ctx.workspace)
    answer = _choose(ctx, name, agents)
    if name not in agents:
        return answer
    if not origin:
        return f"{answer} That turn has nothing left to try."
    has_left = ctx.conversation.workspaces.has_left(origin)
    where = f" in `{origin.folder}`, where it was asked," if has_left else ""
    for job in ctx.services.jobs.retries_in(ctx.address):
        if job.turn_id == turn:
            ctx.services.jobs.cancel(job)
    await ctx.services.inbox.accept(failed)
    return f"Trying that{where} with {agents[name].agent.title}, which answers here from now on."
