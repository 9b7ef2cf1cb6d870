"""Checks that the top-level folders are installed as the single package `lastword`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

from lastword.bootstrap.sandbox import Sandbox
from lastword.config.settings import Settings
from lastword.runtime.utils.home import Home

ROOT = Path(__file__).parents[1].resolve()


def test_only_lastword_is_importable(tmp_path):
    names = ["lastword", "bot", "runtime", "prompts", "migrations"]
    script = f"from importlib.util import find_spec; print(*filter(find_spec, {names}))"
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert output.split() == ["lastword"]


@pytest.mark.slow
def test_the_wheel_holds_every_source_file_and_nothing_from_an_earlier_build(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__", "*.egg-info", ".*")
    for folder in ("src", "bot", "runtime", "prompts", "migrations"):
        shutil.copytree(ROOT / folder, tmp_path / folder, symlinks=True, ignore=ignored)
    for file in ("pyproject.toml", "setup.cfg", "README.md"):
        shutil.copy(ROOT / file, tmp_path)
    sources = {
        Path(folder, name).relative_to(tmp_path / "src").as_posix()
        for folder, _, names in os.walk(tmp_path / "src", followlinks=True)
        for name in names
    }
    (tmp_path / "build/lib/runtime").mkdir(parents=True)
    (tmp_path / "build/lib/runtime/__init__.py").touch()

    script = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)

    [wheel] = (tmp_path / "dist").glob("*.whl")
    with ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == sources


def test_an_agent_that_works_in_this_checkout_cannot_change_the_running_code(tmp_path):
    env = {"HOME": str(tmp_path), "PATH": os.defpath}
    settings = Settings(agent={"workspace": ROOT})
    policy = Sandbox(settings, Home(tmp_path / "home"), env).policy
    assert policy.can_change(ROOT / "docs" / "new.md")
    for folder in ("src", "bot", "runtime", "prompts", "migrations"):
        assert not policy.can_change(ROOT / folder / "new.py"), folder
    assert not policy.can_change(ROOT / "src/lastword/runtime/engine.py")
