import pytest

from lastword import Bot


@pytest.fixture
def bot(chat):
    """An empty bot that anyone may write to, which the chat runs on the fake agent."""
    chat.use(bot := Bot())
    chat.use_fake_agent()
    chat.configure(agent={"profile": "assistant"}, access={"open": True})
    return bot
