"""Checks that the top-level folders are installed as the single package `lastword`."""

import os
import subprocess
import sys
from pathlib import Path

from lastword.bootstrap.sandbox import Sandbox
from lastword.config.settings import Settings
from lastword.runtime.utils.home import Home

ROOT = Path(__file__).parents[1].resolve()


def test_only_lastword_is_importable(tmp_path):
    names = ["lastword", "bot", "runtime", "prompts", "migrations"]
    script = f"from importlib.util import find_spec; print(*filter(find_spec, {names}))"
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert output.split() == ["lastword"]


def test_an_agent_that_works_in_this_checkout_cannot_change_the_running_code(tmp_path):
    env = {"HOME": str(tmp_path), "PATH": os.defpath}
    settings = Settings(agent={"workspace": ROOT})
    policy = Sandbox(settings, Home(tmp_path / "home"), env).policy
    assert policy.can_change(ROOT / "docs" / "new.md")
    for folder in ("src", "bot", "runtime", "prompts", "migrations"):
        assert not policy.can_change(ROOT / folder / "new.py"), folder
    assert not policy.can_change(ROOT / "src/lastword/runtime/engine.py")
