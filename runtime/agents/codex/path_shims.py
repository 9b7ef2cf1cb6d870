"""A `git` that goes first on the `PATH` of Codex, which runs it outside the sandbox."""

import hashlib
import os
import shlex
import shutil
import tempfile
from pathlib import Path

# Codex runs `git status` in the workspace at each turn, only to label its requests. That runs the
# repository's filters, and those of any repository that a command has put inside it.
_NO_STATUS = 'case "$*" in "-c safe.bareRepository=explicit "*" status "*) exit 1;; esac\n'


def git(codex_home: Path, safe_path: str) -> list[str]:
    """Return the script's folder. It lies beside Codex's helpers, where commands cannot write."""
    if not (real := shutil.which("git", path=safe_path)):
        return []
    script = os.fsencode(f'#!/bin/sh\n{_NO_STATUS}exec {shlex.quote(real)} "$@"\n')
    folder = codex_home / "tmp" / f"lastword-{hashlib.sha256(script).hexdigest()[:12]}"
    if not (folder / "git").exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
            file.write(script)
            os.fchmod(file.fileno(), 0o755)
        Path(file.name).replace(folder / "git")
    return [str(folder)]
