"""Recognises what people type besides plain messages: commands, and answers to numbered choices.

Every channel uses these functions, so the same text means the same thing in all of them.
"""

import re
from collections.abc import Collection, Iterable, Mapping

# A skill's name may hold colons, dots and hyphens.
_COMMAND = re.compile(r"(?P<name>\w[\w:.-]{0,127})(?:\s+(?P<arguments>.*))?", re.DOTALL)
_NUMBER = re.compile(r"(\d{1,3})\ufe0f?\u20e3?\.?")  # "2", "2." or the keycap emoji


def parse_command(text: str, commands: Collection[str], prefixes: str = "/") -> str | None:
    """Return "name arguments" if `text` invokes one of `commands`, with the name in lower case.

    `prefixes` holds the characters that a command may start with.
    """
    match = _match_command(text.strip(), prefixes)
    if not match or (name := match["name"].lower()) not in commands:
        return None
    return f"{name} {match['arguments'] or ''}".strip()


def carries_a_message(command: str | None) -> bool:
    """Return whether a parsed command passes its text on to the agent, with any files and quote.

    Such a command counts in a caption too. As a plain message, its task would start at once.
    """
    return command is not None and command.partition(" ")[0] in ("plan", "queue")


def unknown_command(text: str, commands: Collection[str], prefixes: str = "/") -> str | None:
    """Return "name arguments" if `text` looks like a command but is not one of `commands`.

    Such text may name one of the agent's skills, or be a typing mistake.
    """
    match = _match_command(text, prefixes)
    return match[0].strip() if match and match["name"].lower() not in commands else None


def _match_command(text: str, prefixes: str) -> re.Match[str] | None:
    return _COMMAND.fullmatch(text, 1) if text.startswith(tuple(prefixes)) else None


def number_choices(labels: Iterable[str], first: int = 1) -> list[str]:
    """Return a line such as "1. Allow" for each label, to show where buttons are not possible."""
    return [f"{number}. {label}" for number, label in enumerate(labels, first)]


def parse_choice_number(answer: str) -> int | None:
    """Return the number that `answer` consists of, or None if it is anything else."""
    match = _NUMBER.fullmatch(answer.strip().replace("🔟", "10"))
    return int(match[1]) if match else None


def find_choice(answer: str, labels: Mapping[int, str]) -> int | None:
    """Return the number of the choice that `answer` picks, by its number or by its label.

    `labels` maps each number to its label. A label that several choices share picks none of them.
    """
    if (typed := parse_choice_number(answer)) in labels:
        return typed
    named = [number for number, label in labels.items() if _fold(label) == _fold(answer)]
    return named[0] if len(named) == 1 else None


def _fold(label: str) -> str:
    return label.strip().removesuffix(".").casefold()
