"""Tells a running bot of a new login, since Codex reads its own only when it starts.

The login itself is no sign: it may be in a keyring, and Codex rewrites it at each refresh.
"""

import os
from contextlib import suppress
from pathlib import Path

_NAME = "tmp/lastword-login"


def renew(codex_home: Path) -> None:
    """Raises `OSError`."""
    (codex_home / _NAME).parent.mkdir(exist_ok=True)
    (codex_home / _NAME).write_bytes(os.urandom(8))


def read(codex_home: Path) -> bytes | None:
    with suppress(OSError):
        return (codex_home / _NAME).read_bytes()
    return None
