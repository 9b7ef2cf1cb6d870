"""Handles a `/NAME` that is not a command of the bot: an agent's skill, a typo, or plain text."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches

from ..agents.supervisor import REQUEST_TIMEOUT_S
from ..store.records import InboxItem
from ..types.agent import AgentError, Skill
from ..types.menu import Choice, Menu
from ..types.messages import Address, Kind
from ..utils.text import escape_markdown
from .base import Answer, CommandContext

_TYPO_SIMILARITY = 0.75  # two letters of four are swapped, or one of four is wrong


async def list_skills(ctx: CommandContext, timeout_s: float) -> dict[str, Skill]:
    """Return the agent's skills by command name, or none if the agent does not answer."""
    if ctx.agent.abilities.skills and not ctx.services.is_assistant:
        with suppress(AgentError):
            skills = await ctx.agent_handle.list_skills(ctx.workspace, timeout_s)
            return {_command_name(skill.name): skill for skill in reversed(skills)}
    return {}


class UnknownCommandHandler:
    """Suggests a correction for an unknown command, or gives it to `forward` as a message."""

    def __init__(self, forward: Callable[[InboxItem], None]) -> None:
        self._forward = forward
        # The last suspected typo in each chat. If it is sent again, it goes to the agent. Only its
        # hash is kept, because this outlives an unloaded or forgotten conversation.
        self._last_typo: dict[Address, int] = {}

    async def handle(self, ctx: CommandContext) -> Answer:
        item, inbound, store = ctx.item, ctx.item.inbound, ctx.services.store
        typed = inbound.unknown_command or ""
        name, *arguments = typed.split(maxsplit=1)
        skills = await list_skills(ctx, REQUEST_TIMEOUT_S)
        suggestion = _closest_name(_command_name(name), [*ctx.offered, *skills])
        is_repeat = self._last_typo.pop(ctx.address, None) == hash(typed)
        inbound = replace(inbound, unknown_command=None)
        if skill := skills.get(_command_name(name)):
            meta = {key: value for key, value in inbound.meta.items() if key != "addressed"}
            inbound = replace(inbound, skill=skill.name, addressed=True, meta=meta)
        elif not inbound.addressed and inbound.kind is Kind.COMMAND:
            store.drop([item], "it names no command or skill of this bot")
            return None
        elif suggestion and inbound.addressed and not (is_repeat or inbound.attachments):
            self._last_typo[ctx.address] = hash(typed)
            return _did_you_mean(name, suggestion, arguments, ctx.services.is_assistant)
        # Plain text keeps its first character, which is not a slash on every channel.
        keep_text = not skill and inbound.text[1:].strip() == typed
        text = inbound.text if keep_text else f"/{typed}"
        item.inbound = replace(inbound, kind=Kind.MESSAGE, text=text)
        store.save_item(item)
        self._forward(item)
        return None


def _command_name(name: str) -> str:
    """Return a name with underscores only, because a chat ends a command's link at a hyphen."""
    return re.sub(r"\W", "_", name.lower())


def _closest_name(name: str, known: list[str]) -> str | None:
    anagrams = [candidate for candidate in known if sorted(candidate) == sorted(name)]
    matches = anagrams or get_close_matches(name, known, 1, _TYPO_SIMILARITY)
    return matches[0] if matches else None


def _did_you_mean(name: str, suggestion: str, arguments: list[str], is_assistant: bool) -> Menu:
    reader = "me" if is_assistant else "the agent"
    choices = [
        Choice(f"/{suggestion}", " ".join([suggestion, *arguments])),
        Choice(
            "Send it as it is" if is_assistant else "Send it to the agent",
            " ".join([name, *arguments]),
        ),
    ]
    return Menu(
        escape_markdown(f"There is no command /{name}. Did you mean /{suggestion}? ")
        + f"If it is for {reader}, send it once more.",
        choices if all(choice.fits_a_button for choice in choices) else (),
    )
