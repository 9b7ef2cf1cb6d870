"""The types for asking a person to approve an action, and for remembering their answer."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

# The label of the detail that says what the grant would be.
REMEMBERED = "If allowed for this conversation"


@dataclass(frozen=True, slots=True)
class Grant:
    """The permission that "Allow for this conversation" gives, which lasts until /new."""

    key: str  # a later approval whose grant has this key is given without asking
    label: str  # one line that says what is granted
    for_project: bool = False  # a person may also allow it for every conversation in the project


@dataclass(frozen=True, slots=True)
class Approval:
    """An action that needs a person's permission, as the chat shows it."""

    title: str
    details: tuple[tuple[str, str], ...]  # (label, text to be shown in full and verbatim)
    grant: Grant
    commits_in: Path | None = None  # for a git commit: the folder whose changes the chat lists
    changes_files: bool = True  # False if it only lets something be read, or a host be reached


class Verdict(StrEnum):
    DENIED = "denied"
    ONCE = "once"
    GRANTED = "granted"  # allowed for the whole conversation, just now or earlier
