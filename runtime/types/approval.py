"""What a person is asked to allow, and what can be remembered of it."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

REMEMBERED = "For this conversation"  # the label of a detail that says what the grant would be


@dataclass(frozen=True, slots=True)
class Grant:
    """What "Allow for this conversation" remembers, until /new."""

    key: str  # a later approval whose grant has this key is given without asking
    label: str  # one line that says what is granted
    for_project: bool = False  # a person may also allow it for every conversation in the project


@dataclass(frozen=True, slots=True)
class Approval:
    title: str
    details: tuple[tuple[str, str], ...]  # (label, text to be shown whole and as it is)
    grant: Grant
    commits_in: Path | None = None  # for a git commit: the chat adds what is uncommitted there


class Verdict(StrEnum):
    DENIED = "denied"
    ONCE = "once"
    GRANTED = "granted"  # for the conversation, just now or earlier
