import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture
def bare_pytest(tmp_path):
    """Return a function that runs pytest on given files, in a project with no configuration."""

    def run(files, *options, **env):
        project = tmp_path / "project"
        project.mkdir(exist_ok=True)
        for name, source in files.items():
            (project / f"{name}.py").write_text(source, "utf-8")
        ours = {key: value for key, value in os.environ.items() if not key.startswith("PYTEST_")}
        ours.pop("PYTHONDONTWRITEBYTECODE", None)  # caches pytest's rewritten plugins
        return subprocess.run(
            [sys.executable, "-m", "pytest", f"--basetemp={tmp_path / 'runs'}", *options],
            cwd=project,
            env=ours | {"COLUMNS": "200"} | env,
            capture_output=True,
            encoding="utf-8",
            timeout=200,
        )

    return run


@pytest.fixture
def processes_in():
    """Return a function that lists the processes whose CODEX_HOME is under a folder."""

    def find(folder):
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            try:
                if f"CODEX_HOME={folder}".encode() in (process / "environ").read_bytes():
                    found.append((process / "cmdline").read_bytes())
            except OSError:
                continue
        return found

    return find
