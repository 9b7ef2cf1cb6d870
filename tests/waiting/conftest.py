import pytest

from lastword import Bot
from tests.waiting.helpers import PuppetAgent


@pytest.fixture
def bot(chat):
    chat.use(bot := Bot())
    return bot


@pytest.fixture(autouse=True)
def agent(chat, bot):
    """Add the default agent, the owner Ann, the member Bob, the guest Gus and project `site`."""
    _, _, gus = map(chat.user, ("Ann", "Bob", "Gus"))
    (chat.folder / "site").mkdir()
    bot.add_agent(agent := PuppetAgent(chat.model))
    chat.configure(
        agent={"name": agent.name},
        access={"guests": [f"telegram:{gus.id}"]},
        projects={"site": chat.folder / "site"},
    )
    return agent
