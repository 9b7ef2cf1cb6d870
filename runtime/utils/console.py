"""Prints to the operator's terminal and asks questions there, for `init`, `login` and `doctor`."""

import getpass
import re
import sys
from collections.abc import Callable
from typing import TypeVar

from .errors import LastwordError
from .secrets import scrub

T = TypeVar("T")

# Characters that move the cursor, break a line or reorder text. Zero-width joiners are not listed,
# because emoji and some scripts need them.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: object) -> str:
    """Return the text with its control characters escaped, except for newlines and tabs."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text))


def say(text: str = "") -> None:
    """Print a line, with secrets masked and control characters escaped."""
    print(visible(scrub(text)), flush=True)


def ask(question: str, parse: Callable[[str], T], *, instead: str, secret: bool = False) -> T:
    """Ask a question until `parse` accepts the answer, and return what `parse` returns.

    `parse` raises `LastwordError` for a wrong answer. When input comes from a pipe, the question
    takes one line and a wrong answer is raised. `instead` tells how to avoid the question, for
    example with a flag, and is shown if input ends.
    """
    while True:
        try:
            answer = _read(f"{question} ", secret)
        except EOFError:
            raise LastwordError(f'"{question}" got no answer. {instead}') from None
        try:
            return parse(answer.strip())
        except LastwordError as error:
            if not sys.stdin.isatty():
                raise
            say(str(error))


def ask_yes_no(question: str, *, instead: str) -> bool:
    """Ask a yes-or-no question, and return whether the answer is yes."""
    return ask(f"{question} [y/N]", str.lower, instead=instead) in ("y", "yes")


def confirm(question: str, *, instead: str) -> None:
    """Ask a yes-or-no question, and raise `LastwordError` unless the answer is yes."""
    if not ask_yes_no(question, instead=instead):
        raise LastwordError("Nothing was changed.")


def _read(prompt: str, secret: bool) -> str:
    if not sys.stdin.isatty():
        return input()
    return getpass.getpass(visible(prompt)) if secret else input(visible(prompt))
