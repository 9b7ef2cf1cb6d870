import re

from lastword.testing import final, together, tokens
from lastword.testing.chat import User


def outsider(chat, id=7001, name="Nia", *, group=None):
    """Return a user whom config.toml does not list."""
    return User(chat, chat.telegram.person(id, name, group=group))


def code_in(texts):
    return re.findall(r"(?m)^https://t\.me/lastword_bot\?start=(\w+)$", "\n".join(texts))[-1]


async def invite(chat, role=""):
    await chat.send(f"/invite {role}".strip())
    return code_in(chat.texts)


async def answers(chat, person):
    """Return whether the bot replies to this person in their chat."""
    before = len(person.texts)
    await person.send("/status@lastword_bot")
    return len(person.texts) > before


def costing(amount, step=None, *, cached=0):
    return together(step or final("Done."), tokens(amount, 0, cached=cached))
