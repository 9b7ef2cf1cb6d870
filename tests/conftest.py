"""Fixtures and hooks that all the test folders share."""

import gc
import shutil
import signal
import sys
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import pytest

from lastword.runtime.utils import secrets
from tests.programs import require

# When pytest runs as a shell's background job it ignores SIGINT, and its children inherit that.
# Some tests send Ctrl-C to a child, so restore the default.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    gc.freeze()  # What has been imported stays for good, so the garbage collector can skip it.


def pytest_terminal_summary(terminalreporter):
    """Print one line for each reason to skip, where `-rs` would print one for each test."""
    skipped = terminalreporter.stats.get("skipped", ())
    for reason, count in Counter(report.longrepr[2] for report in skipped).most_common():
        terminalreporter.line(f"{count:4} skipped. {reason.removeprefix('Skipped: ')}")


@pytest.fixture(autouse=True)
def isolated_secrets(monkeypatch):
    """Forget each test's secrets afterwards, because masking applies to the whole process."""
    monkeypatch.setattr(secrets, "_known", [*secrets._known])
    monkeypatch.setattr(secrets, "_followed", {**secrets._followed})


@pytest.fixture
def claude_installed():
    require(find_spec("claude_agent_sdk"), "Claude Code", "uv run --extra claude pytest")
    found = sys.platform != "linux" or all(map(shutil.which, ("bwrap", "socat")))
    require(found, "bwrap and socat", "sudo apt install bubblewrap socat")


@pytest.fixture
def claude(claude_installed, chat):
    """Return the `chat` fixture, with Claude Code as its agent."""
    chat.use_claude()
    return chat


@pytest.fixture(params=["codex", "claude"])
def each_agent(request, chat):
    """Run the test once on each real agent, and return that agent's name."""
    if request.param == "claude":
        request.getfixturevalue("claude")
    return request.param


@pytest.fixture
def running(chat):
    """Return a function that says whether any process of this chat has a given argument."""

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
