import pytest

from lastword import Bot
from tests.waiting.helpers import Puppet


@pytest.fixture
def bot(chat):
    chat.use(bot := Bot())
    return bot


@pytest.fixture(autouse=True)
def agent(chat, bot):
    """The default agent. Ann is the owner, Bob a member and Gus a guest, and `site` a project."""
    _, _, gus = map(chat.user, ("Ann", "Bob", "Gus"))
    (chat.folder / "site").mkdir()
    bot.add_agent(agent := Puppet(chat.model))
    chat.configure(
        agent={"name": agent.name},
        access={"guests": [f"telegram:{gus.id}"]},
        projects={"site": chat.folder / "site"},
    )
    return agent
