"""Formats a checkout's uncommitted changes for the chat."""

from ...utils.text import code_block, escape_invisible
from .types import ChangedFile, CheckoutChanges

_LISTED, _LISTED_BRIEFLY = 30, 4
_NAME_CHARS = 80


def full_summary(changes: CheckoutChanges) -> str:
    """Return a Markdown summary of the changes, with a line for each file."""
    parts = ["Nothing has changed here since the last commit."]
    if changes.files:
        parts = [f"**{_total(changes)}**", code_block("\n".join(_lines(changes, _LISTED)))]
    if changes.more:
        parts.append(f"Only the first {count_files(len(changes.files))} were compared.")
    if changes.elsewhere:
        parts.append(f"{count_files(changes.elsewhere)} changed outside this workspace.")
    return "\n\n".join(parts)


def brief_summary(changes: CheckoutChanges) -> str:
    """Return a one-line plain summary of the changes, or an empty string if there are none."""
    parts = []
    if changes.files:
        parts.append(f"{_total(changes)}: {', '.join(_lines(changes, _LISTED_BRIEFLY))}")
    if changes.elsewhere:
        parts.append(f"{count_files(changes.elsewhere)} outside this workspace")
    return "; ".join(parts)


def _total(changes: CheckoutChanges) -> str:
    files = changes.files
    counts = _counts(sum(file.added for file in files), sum(file.removed for file in files))
    return ", ".join(filter(None, [count_files(len(files) + changes.more), counts]))


def _lines(changes: CheckoutChanges, limit: int) -> list[str]:
    rest = len(changes.files[limit:]) + changes.more
    return [*map(_line, changes.files[:limit]), *([f"and {rest:,} more"] if rest else [])]


def _line(file: ChangedFile) -> str:
    notes = f"({', '.join(map(short_name, file.notes))})" if file.notes else ""
    return " ".join(filter(None, [short_name(file.path), _counts(file.added, file.removed), notes]))


def short_name(name: str) -> str:
    """Return a file name that fits on one line, with no invisible character."""
    name = escape_invisible(name).replace("\n", "\\n").replace("\t", "\\t")
    return name if len(name) <= _NAME_CHARS else f"…{name[-_NAME_CHARS:]}"


def _counts(added: int, removed: int) -> str:
    return " ".join(f"{sign}{n:,}" for sign, n in (("+", added), ("-", removed)) if n)


def count_files(number: int) -> str:
    return "1 file" if number == 1 else f"{number:,} files"
