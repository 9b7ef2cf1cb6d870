import json
import sys
from pathlib import Path

import pytest

from lastword.runtime.agents.codex import launch


@pytest.fixture
def shim(chat, monkeypatch):
    """Return a function that puts shim.py, with a plan, in front of Codex at its next start."""
    real = launch.command

    def use(**plan):
        chat.env["SHIM"] = json.dumps(plan)
        program = [sys.executable, "-S", str(Path(__file__).with_name("shim.py"))]
        monkeypatch.setattr(launch, "command", lambda *more: [*program, *real(*more)])

    return use
