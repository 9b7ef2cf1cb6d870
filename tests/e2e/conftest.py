import json
import sys
from pathlib import Path

import pytest

from runtime.agents.codex import launch


@pytest.fixture
def shim(chat, monkeypatch):
    """Runs the real Codex behind shim.py, from the bot's next start on."""
    real = launch.command

    def use(**plan):
        chat.env["SHIM"] = json.dumps(plan)
        program = [sys.executable, "-S", str(Path(__file__).with_name("shim.py"))]
        monkeypatch.setattr(launch, "command", lambda *more: [*program, *real(*more)])

    return use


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
