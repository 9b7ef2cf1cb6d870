import pytest

from lastword import Bot
from lastword.testing import final


@pytest.fixture(autouse=True)
def answers(chat):
    """Have the model answer whatever a test has not scripted."""
    chat.model.respond = lambda request: final("Done.")


@pytest.fixture
def bot(chat):
    chat.use(bot := Bot())
    return bot


@pytest.fixture
def agent(chat, bot):
    return chat.use_fake_agent()
