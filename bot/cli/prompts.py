"""Questions at a terminal. From a pipe, each takes one line, and a wrong answer is final."""

import getpass
import sys
from collections.abc import Callable
from typing import TypeVar

from ..formatting import visible
from ..runtime.utils.errors import LastwordError
from ..runtime.utils.secrets import scrub

T = TypeVar("T")


def say(text: str = "") -> None:
    print(visible(scrub(text)), flush=True)


def ask(question: str, take: Callable[[str], T], *, instead: str, secret: bool = False) -> T:
    """`take` raises `LastwordError` for a wrong answer. `instead` is the way round the question."""
    while True:
        try:
            answer = _read(f"{question} ", secret)
        except EOFError:
            raise LastwordError(f'"{question}" got no answer. {instead}') from None
        try:
            return take(answer.strip())
        except LastwordError as error:
            if not sys.stdin.isatty():
                raise
            say(str(error))


def confirm(question: str, *, instead: str) -> None:
    if ask(f"{question} [y/N]", str.lower, instead=instead) not in ("y", "yes"):
        raise LastwordError("Nothing was changed.")


def _read(prompt: str, secret: bool) -> str:
    if not sys.stdin.isatty():
        return input()
    return getpass.getpass(visible(prompt)) if secret else input(visible(prompt))
