import pytest

from lastword import Bot
from tests.api.helpers import Rooms
from tests.testing.conftest import bare_pytest  # noqa: F401


@pytest.fixture
def bot(chat):
    """An empty bot, which the chat runs on the fake agent."""
    chat.use(bot := Bot())
    chat.use_fake_agent()
    return bot


@pytest.fixture
def rooms(bot):
    """A second channel, beside Telegram."""
    bot.add_channel(rooms := Rooms())
    return rooms
