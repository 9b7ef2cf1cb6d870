"""Scripts that go first on a `PATH`, for two programs that Codex runs outside the sandbox."""

import hashlib
import os
import shlex
import shutil
import tempfile
from pathlib import Path

from codex_cli_bin import bundled_package_dir

# Codex runs `git status` in the workspace at each turn, only to label its requests. That runs the
# repository's filters, and those of any repository that a command has put inside it.
_NO_STATUS = 'case "$*" in "-c safe.bareRepository=explicit "*" status "*) exit 1;; esac\n'


def git(codex_home: Path, safe_path: str) -> list[str]:
    real = shutil.which("git", path=safe_path)
    return [_folder_with(codex_home, "git", _NO_STATUS, real)] if real else []


def bwrap(codex_home: Path, safe_path: str) -> str:
    """Codex looks for it on the command's own `PATH`, which may lead into any workspace."""
    bundled = bundled_package_dir() / "codex-resources" / "bwrap"
    real = shutil.which("bwrap", path=safe_path) or str(bundled)
    return _folder_with(codex_home, "bwrap", "", real)


def _folder_with(codex_home: Path, name: str, first: str, real: str) -> str:
    """Beside Codex's own helpers, where commands cannot write."""
    script = os.fsencode(f'#!/bin/sh\n{first}exec {shlex.quote(real)} "$@"\n')
    folder = codex_home / "tmp" / f"lastword-{hashlib.sha256(script).hexdigest()[:12]}"
    if not (folder / name).exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
            file.write(script)
            os.fchmod(file.fileno(), 0o755)
        Path(file.name).replace(folder / name)
    return str(folder)
