"""/NAME, where that is none of the bot's commands: a skill, a slip of the thumb, or just text."""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches

from ..conversation.conversation import ASK_S, Conversation
from ..store.records import InboxItem
from ..store.store import Store
from ..types.agent import AgentError, Skill
from ..types.menu import Choice, Menu
from ..types.messages import Address, Kind
from ..utils.text import escape_markdown
from .command import Answer

_ALIKE = 0.75  # two letters of four are swapped, or one of four is wrong


async def listed(conversation: Conversation, item: InboxItem, timeout_s: float) -> dict[str, Skill]:
    """By the command that runs each. There are none while the agent cannot say."""
    link = conversation.agent
    if link.agent.abilities.skills:
        with suppress(AgentError):
            skills = await link.list_skills(conversation.workspace(item), timeout_s)
            return {_as_command(each.name): each for each in reversed(skills)}
    return {}


class UnknownCommands:
    def __init__(
        self, commands: Collection[str], store: Store, pass_on: Callable[[InboxItem], None]
    ) -> None:
        self._pass_on = pass_on
        self._commands = commands
        self._store = store
        self._asked_about: dict[Address, str] = {}  # sent once more, it goes to the agent

    async def take(self, conversation: Conversation, item: InboxItem) -> Answer:
        inbound = item.inbound
        typed = inbound.unknown_command or ""
        name, *arguments = typed.split(maxsplit=1)
        skills = await listed(conversation, item, ASK_S)
        meant = _nearest(_as_command(name), [*self._commands, *skills])
        is_repeat = self._asked_about.pop(conversation.address, None) == typed
        inbound = replace(inbound, unknown_command=None)
        if skill := skills.get(_as_command(name)):
            meta = {key: value for key, value in inbound.meta.items() if key != "addressed"}
            inbound = replace(inbound, skill=skill.name, addressed=True, meta=meta)
        elif not inbound.addressed and inbound.kind is Kind.COMMAND:
            self._store.drop([item], "it names no command or skill of this bot")
            return None
        elif meant and inbound.addressed and not (is_repeat or inbound.attachments):
            self._asked_about[conversation.address] = typed
            return _ask(name, meant, arguments)
        as_written = not skill and inbound.text[1:].strip() == typed  # it may have another mark
        item.inbound = replace(
            inbound, kind=Kind.MESSAGE, text=inbound.text if as_written else f"/{typed}"
        )
        self._store.save_item(item)
        self._pass_on(item)
        return None


def _as_command(name: str) -> str:
    """A chat makes a link of a command only as far as its first hyphen."""
    return re.sub(r"\W", "_", name.lower())


def _nearest(name: str, known: list[str]) -> str | None:
    jumbled = (each for each in known if sorted(each) == sorted(name))
    return next(jumbled, None) or next(iter(get_close_matches(name, known, 1, _ALIKE)), None)


def _ask(name: str, meant: str, arguments: list[str]) -> Menu:
    choices = [
        Choice(f"/{meant}", " ".join([meant, *arguments])),
        Choice("Send it to the agent", " ".join([name, *arguments])),
    ]
    return Menu(
        escape_markdown(f"There is no command /{name}. Did you mean /{meant}? ")
        + "If it is for the agent, send it once more.",
        choices if all(each.fits_a_button for each in choices) else (),
    )
