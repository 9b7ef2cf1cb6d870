import pytest

from lastword.testing.workers import free_port


@pytest.fixture(autouse=True)
def patient_polling(monkeypatch):
    """A poll waits in real time, so it would look stuck once a test has moved the clock."""
    monkeypatch.setattr("lastword.channels.telegram.polling.POLL_GRACE_S", 10_000)


@pytest.fixture
def bob(chat):
    """A member, on the fake agent. Ann is the owner, and the bot has an HTTP port."""
    chat.use_fake_agent()
    chat.configure(http={"port": free_port()})
    return chat.user("Bob")
