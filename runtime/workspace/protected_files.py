"""Finds the code that runs outside the sandbox, so that the policy can make it read-only.

That code is Lastword's own installation, and the programs of MCP servers.
"""

import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from importlib import resources
from pathlib import Path

from .safe_paths import real_path

_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".pl", ".php", ".jar")


def installation_paths() -> list[Path]:
    """Return the folders of Python, its packages and Lastword.

    In an editable install, `src/` holds a link to Lastword's package, and the package holds links
    to more folders. Each link's folder is included, and so is each link, which names its target.
    """
    lastword = Path(str(resources.files("lastword")))
    source = (lastword.parent, lastword, *filter(Path.is_symlink, lastword.iterdir()))
    packages = (path for path in sys.path if path.endswith(("site-packages", "dist-packages")))
    return [*map(Path, (sys.prefix, sys.base_prefix, *packages)), *source]


def with_absolute_paths(argv: Sequence[str], folder: Path) -> list[str]:
    """Return a command line with its relative paths resolved against `folder`."""

    def is_path(number: int, word: str) -> bool:
        if word.partition("/")[0] in (".", "..") or (number == 0 and "/" in word):
            return True
        # A bare name may be a module or a package, and a command could make a folder of that name.
        return number > 0 and ("/" in word or "." in word) and os.path.isfile(folder / word)  # noqa: PTH113

    return [str(folder / word) if is_path(n, word) else word for n, word in enumerate(argv)]


def program_files(argv: Sequence[str], folder: Path, search_path: str) -> Iterator[Path]:
    """Yield the program and scripts that a command line names, and the folders they load from."""
    command, *arguments = with_absolute_paths([os.path.expanduser(argv[0]), *argv[1:]], folder)  # noqa: PTH111
    program = command if "/" in command else shutil.which(command, path=search_path)
    scripts = (
        argument
        for argument in arguments
        if argument.endswith(_SCRIPTS) and argument.startswith("/")
    )
    for path in map(Path, filter(None, (program, *scripts))):
        # A script imports modules from its own folder.
        yield from (path, path.parent, real_path(path).parent)
        for above in path.parents:
            if above.name == "node_modules" or os.path.lexists(above / "pyvenv.cfg"):
                yield above
