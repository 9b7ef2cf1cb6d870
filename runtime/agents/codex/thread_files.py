"""Where Codex keeps a thread. From that one file it rebuilds all else that it needs to resume."""

import os
import re
from collections.abc import Collection
from pathlib import Path

_FILE = re.compile(
    r"sessions/\d{4}/\d\d/\d\d/rollout-[\dT-]{19}-(?P<thread>[\da-f-]{36})[\w-]*\.jsonl(\.zst)?",
    re.ASCII,
)


def is_thread_file(name: str) -> bool:
    """`name` is relative to Codex's home."""
    return bool(_FILE.fullmatch(name))


def has_thread_file(path: Path) -> bool:
    """Compressed or not."""
    plain = str(path).removesuffix(".zst")
    return os.path.lexists(plain) or os.path.lexists(f"{plain}.zst")


def thread_files(codex_home: Path, threads: Collection[str]) -> list[str]:
    """Only of these threads: the same home holds its owner's other sessions."""
    paths = codex_home.glob("sessions/*/*/*/rollout-*")
    matches = (_FILE.fullmatch(path.relative_to(codex_home).as_posix()) for path in paths)
    return sorted(match[0] for match in matches if match and match["thread"] in threads)
