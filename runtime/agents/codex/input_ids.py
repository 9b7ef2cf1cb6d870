"""Tells which inputs a thread's history holds, so that none goes into it twice.

A message's client id names its inputs. Codex stores that id, so it outlives a crash.
"""

import hashlib
import re
import zlib
from collections.abc import Iterable

from ...types.agent import Input


def mark(given: Input) -> str:
    """After a restore from a backup, an id alone may stand for other input."""
    return hashlib.sha256(f"{given.key}\n{given.text_without_note}".encode()).hexdigest()[:16]


def as_in_0_1_0(given: Input) -> str:
    """The same for any two inputs with one text, so it counts only in a turn that was cut off."""
    return f"{zlib.crc32(given.text.encode()):x}"


def client_id(inputs: Iterable[Input]) -> str | None:
    return ",".join(f"{each.id}.{mark(each)}" for each in inputs) or None


def named_in(client_id: str | None) -> dict[int, str]:
    pairs = re.findall(r"(?:^|,)(\d+)\.(\w+)", client_id or "")
    return {int(number): each for number, each in pairs}
