"""The result of one check of `lastword doctor`."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Finding:
    check: str
    verdict: Literal["ok", "warn", "fail", "skipped"]
    text: str  # says how to fix the problem, if there is one
