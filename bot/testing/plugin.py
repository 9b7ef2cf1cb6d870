"""The `chat` fixture. pytest loads this in every run, so only the fixture imports the bot."""

import os
from collections.abc import AsyncIterator, Generator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from .chat import Chat
    from .db_template import DatabaseTemplate

_CHAT: "pytest.StashKey[Chat]" = pytest.StashKey()


@pytest.fixture(scope="session")
def lastword_template(tmp_path_factory: pytest.TempPathFactory) -> "DatabaseTemplate":
    """What every chat starts from."""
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
        monkeypatch: pytest.MonkeyPatch,
    ) -> AsyncIterator["Chat"]:
        """The real bot and the real Codex, between a fake Telegram and a scripted model."""
        from .chat import Chat

        direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
        monkeypatch.setenv("no_proxy", f"{direct},127.0.0.1" if direct else "127.0.0.1")
        async with Chat(tmp_path_factory.mktemp("chat")) as chat:
            lastword_template.copy_to(chat)
            request.node.stash[_CHAT] = chat
            yield chat
            del request.node.stash[_CHAT]


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_pycollect_makeitem() -> Generator[None, Any, Any]:
    """Marks the tests that use our fixture, before pytest-asyncio looks for its mark."""
    from inspect import iscoroutinefunction

    made = yield
    for item in made if isinstance(made, list) else [made]:
        if (
            isinstance(item, pytest.Function)
            and {"chat", "lastword_template"} <= set(item.fixturenames)
            and iscoroutinefunction(item.obj)
        ):
            # A chat lives on its test's own loop, whatever the project's default.
            item.add_marker(pytest.mark.asyncio(loop_scope="function"), append=False)
    return made


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """Here, and not in the fixture's teardown, a script that did not fit fails the test itself."""
    __tracebackhide__ = True
    try:
        yield
        if chat := item.stash.get(_CHAT, None):
            chat.verify()
    except (Exception, pytest.fail.Exception):
        if chat := item.stash.get(_CHAT, None):
            _explain(item, chat)
        raise


def _explain(item: pytest.Item, chat: "Chat") -> None:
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
