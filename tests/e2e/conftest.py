import json
import sys
from pathlib import Path

import pytest

from lastword.runtime.agents.codex import launch


@pytest.fixture
def shim(chat, monkeypatch):
    """Runs the real Codex behind shim.py, from the bot's next start on."""
    real = launch.command

    def use(**plan):
        chat.env["SHIM"] = json.dumps(plan)
        program = [sys.executable, "-S", str(Path(__file__).with_name("shim.py"))]
        monkeypatch.setattr(launch, "command", lambda *more: [*program, *real(*more)])

    return use
