"""What one of `lastword doctor`'s checks found."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Finding:
    check: str
    verdict: Literal["ok", "warn", "fail", "skipped"]
    text: str  # with the fix, unless all is well
