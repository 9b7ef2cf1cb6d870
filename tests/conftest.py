import gc
import os
import shutil
import signal
import sys
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import pytest

from lastword.runtime.utils import secrets
from tests.programs import require

# A shell's background job ignores Ctrl-C, and so would the commands that the tests type it into.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(config, items):
    """A bare `uv run pytest` must stay under five minutes on two cores."""
    if config.args_source is config.ArgsSource.TESTPATHS and not os.environ.get("NO_SKIPS"):
        for item in items:
            if item.get_closest_marker("slow"):
                item.add_marker(pytest.mark.skip("Slow, so it needs a path: uv run pytest tests"))
    gc.freeze()  # all that was imported and collected stays, so no later collection need look at it


def pytest_terminal_summary(terminalreporter):
    """One line for each reason, where `-rs` would give one for each test."""
    skipped = terminalreporter.stats.get("skipped", ())
    for reason, count in Counter(each.longrepr[2] for each in skipped).most_common():
        terminalreporter.line(f"{count:4} skipped. {reason.removeprefix('Skipped: ')}")


@pytest.fixture(autouse=True)
def own_secrets(monkeypatch):
    """A secret is masked in the whole process, so one test's must not reach the next."""
    monkeypatch.setattr(secrets, "_known", [*secrets._known])
    monkeypatch.setattr(secrets, "_followed", {**secrets._followed})


@pytest.fixture
def claude_installed():
    require(find_spec("claude_agent_sdk"), "Claude Code", "uv run --extra claude pytest")
    found = sys.platform != "linux" or all(map(shutil.which, ("bwrap", "socat")))
    require(found, "bwrap and socat", "sudo apt install bubblewrap socat")


@pytest.fixture
def claude(claude_installed, chat):
    """The chat, with Claude Code as its agent."""
    chat.use_claude()
    return chat


@pytest.fixture(params=["codex", "claude"])
def each_agent(request, chat):
    """Runs the test on each real agent, and gives its name."""
    if request.param == "claude":
        request.getfixturevalue("claude")
    return request.param


@pytest.fixture
def running(chat):
    """Whether a process of this chat has this word as an argument."""

    def has(word):
        for process in Path("/proc").glob("[0-9]*"):
            try:
                words = (process / "cmdline").read_text().split("\0")
                ours = str(chat.folder) in (process / "environ").read_text()
            except (OSError, UnicodeDecodeError):
                continue
            if ours and word in words:
                return True
        return False

    return has
