import pytest

from lastword import Bot
from tests.cli.conftest import stage  # noqa: F401


@pytest.fixture
def team(chat):
    """Ann is the owner, Bob a member, and Gus and Gil are guests."""
    _, _, *guests = map(chat.user, ("Ann", "Bob", "Gus", "Gil"))
    chat.configure(access={"guests": [f"telegram:{guest.id}" for guest in guests]})
    return chat


@pytest.fixture
def bot(chat):
    """An empty bot, which the chat runs on the fake agent."""
    chat.use(bot := Bot())
    chat.use_fake_agent()
    return bot
