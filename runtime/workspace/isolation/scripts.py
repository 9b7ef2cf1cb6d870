"""Writes the `bwrap` wrapper script and the shims through which sandboxed commands start."""

import hashlib
import json
import os
import shlex
import shutil
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from . import wrapper

_PYTHON = f"{shlex.quote(os.path.realpath(sys.executable))} -I -S"
_SHIMS = f"{wrapper.INSIDE}/bin"

# The agents also run bwrap to see what it can do. Only a command gets a new session.
_BWRAP = """
case " $* " in *" --new-session "*) exec {python} {wrapper} {folder} "$@" ;; esac
exec {real} "$@"
"""
# ssh ignores the proxy variables.
_SSH = f"""
if [ -S {wrapper.INSIDE}/proxy ]; then
  set -- -o {shlex.quote(f"ProxyCommand={_PYTHON} {wrapper.INSIDE}/launcher.py connect %h %p")} "$@"
fi
exec {{real}} "$@"
"""
# To compare a changed file, git-lfs stores it. If .git is read-only, nothing will need that copy.
_GIT_LFS = """
case $1 in clean | filter-process)
  if [ ! -w "$(git rev-parse --git-common-dir)" ]; then
    export GIT_CONFIG_PARAMETERS="${{GIT_CONFIG_PARAMETERS:+$GIT_CONFIG_PARAMETERS }}\\
'lfs.storage=$TMPDIR/lfs'"
  fi
esac
exec {real} "$@"
"""


@dataclass(frozen=True)
class LaunchScripts:
    """One conversation's folder of scripts, which goes first on the agent's `PATH`."""

    folder: Path

    @classmethod
    def of(cls, parent: Path, *owner: object) -> "LaunchScripts":
        """Return the scripts in a subfolder of `parent` whose name is a hash of `owner`."""
        return cls(parent / hashlib.sha256(repr(owner).encode()).hexdigest()[:16])

    @property
    def exist(self) -> bool:
        return (self.folder / "settings.json").exists()

    def write(
        self,
        *,
        bwrap: str,
        path: str,
        links: Iterable[Path],
        socket: Path | None,
        ticket: str | None,
    ) -> None:
        """Write the scripts and their settings.

        `path` is the commands' `PATH`. If `ticket` is None, commands cannot reach the proxy.
        """
        (self.folder / "bin").mkdir(parents=True, exist_ok=True)
        script = _BWRAP.format(
            python=_PYTHON,
            wrapper=shlex.quote(wrapper.__file__),
            folder=shlex.quote(str(self.folder)),
            real=shlex.quote(bwrap),
        )
        self._replace("bwrap", f"#!/bin/sh{script}")
        for name, shim in (("ssh", _SSH), ("git-lfs", _GIT_LFS)):
            if real := shutil.which(name, path=path):
                self._replace(f"bin/{name}", f"#!/bin/sh{shim.format(real=shlex.quote(real))}")
        settings = {
            "bwrap": bwrap,
            "links": [*map(str, links)],
            "socket": str(socket),
            "ticket": ticket,
        }
        self._replace("settings.json", json.dumps(settings))

    def link(self, path: Path) -> None:
        """Make `path` lead to the scripts, unless it does already. Raises `OSError`."""
        if not path.is_symlink():
            path.symlink_to(self.folder)

    def widen(self, call: str) -> None:
        """Let the command that Codex runs for this call write outside the sandbox."""
        (self.folder / f"{wrapper.WIDE}{call.encode().hex()}").touch()

    def drop_widening(self, call: str | None = None) -> None:
        """Withdraw what `widen` has allowed this call, or any call, and no command has used.

        Some providers reuse the ids of calls, so a later command would get it with no approval.
        """
        for path in self.folder.glob(f"{wrapper.WIDE}*"):  # An id may be too long for a file name.
            if call is None or path.name == f"{wrapper.WIDE}{call.encode().hex()}":
                path.unlink(missing_ok=True)

    def _replace(self, name: str, text: str) -> None:
        """Replace a file atomically, because a command may be starting at this moment."""
        temporary = self.folder / "fresh"
        temporary.write_bytes(os.fsencode(text))
        temporary.chmod(0o700)
        temporary.replace(self.folder / name)


def with_shims(path: str) -> str:
    """Return a command's `PATH`, with Lastword's `ssh` and `git-lfs` first."""
    return os.pathsep.join([_SHIMS, path])
