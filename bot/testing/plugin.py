"""The pytest plugin that provides the `chat` fixture and explains failed chat tests.

pytest loads this module in every run, so the bot is imported only when a test uses the fixture.
"""

from collections.abc import AsyncIterator, Generator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from .chat import Chat
    from .db_template import DatabaseTemplate

_CHAT: "pytest.StashKey[Chat]" = pytest.StashKey()


@pytest.fixture(scope="session")
def lastword_template(tmp_path_factory: pytest.TempPathFactory) -> "DatabaseTemplate":
    """Return the empty databases that each chat copies when it starts."""
    from .db_template import DatabaseTemplate

    return DatabaseTemplate(tmp_path_factory.mktemp("lastword"))


try:
    import pytest_asyncio
except ImportError:

    @pytest.fixture(name="chat")
    def _no_chat() -> None:
        pytest.fail("The chat fixture needs pytest-asyncio. Install it.", pytrace=False)

else:

    @pytest_asyncio.fixture(loop_scope="function")
    async def chat(
        request: pytest.FixtureRequest,
        lastword_template: "DatabaseTemplate",
        tmp_path_factory: pytest.TempPathFactory,
        monkeypatch: pytest.MonkeyPatch,  # so that a test's patches outlast its bot
    ) -> AsyncIterator["Chat"]:
        """Return a simulated chat: the real bot and Codex, a fake Telegram and a scripted model."""
        from .chat import Chat

        async with Chat(tmp_path_factory.mktemp("chat")) as chat:
            lastword_template.copy_to(chat)
            request.node.stash[_CHAT] = chat
            yield chat
            del request.node.stash[_CHAT]


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_pycollect_makeitem() -> Generator[None, Any, Any]:
    """Mark async tests that use `chat` as asyncio tests, before pytest-asyncio reads the marks."""
    from inspect import iscoroutinefunction

    collected = yield
    for item in collected if isinstance(collected, list) else [collected]:
        if (
            isinstance(item, pytest.Function)
            and {"chat", "lastword_template"} <= set(item.fixturenames)
            and iscoroutinefunction(item.obj)
        ):
            # A chat needs an event loop per test, whatever the project's default scope is.
            item.add_marker(pytest.mark.asyncio(loop_scope="function"), append=False)
    return collected


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """Verify the model's script after the test body, and add the chat to a failure's report.

    Doing this in the fixture's teardown would report an error instead of failing the test.
    """
    __tracebackhide__ = True
    try:
        yield
        if chat := item.stash.get(_CHAT, None):
            chat.verify()
    except (Exception, pytest.fail.Exception):
        if chat := item.stash.get(_CHAT, None):
            _add_report_sections(item, chat)
        raise


def _add_report_sections(item: pytest.Item, chat: "Chat") -> None:
    from ..runtime.utils.errors import LastwordError
    from . import report

    item.add_report_section("call", "chat", report.transcript(chat.telegram))
    if chat.model.problems:
        item.add_report_section("call", "model", "\n".join(chat.model.problems))
    try:
        chat.loop.run_until_complete(chat.flush())
        timelines = report.timelines(chat)
    except LastwordError as error:  # the test may have broken the database on purpose
        timelines = str(error)
    item.add_report_section("call", "timeline", timelines)
