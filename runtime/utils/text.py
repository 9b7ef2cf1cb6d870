"""Other people's text, made fit for a message."""

import re
import unicodedata

from .secrets import scrub


def escape_markdown(text: str) -> str:
    """Markdown that shows this text as it is."""
    return re.sub(r"([\\`*_\[\]<>~|#&!])", r"\\\1", text)


def code_block(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def excerpt(text: str, most: int) -> str:
    """As `literal`, on one line, and cut to that many characters."""
    return escape_markdown(shortened(text, most))


def shortened(text: str, most: int) -> str:
    line = " ".join(text.split())
    return line if len(line) <= most else f"{line[: most - 1]}…"


def one_line_error(text: str) -> str:
    """What a program printed, on one short line and without secrets."""
    return " ".join(scrub(text).split())[:400]


def visible(text: str) -> str:
    """Escape invisible characters, which could hide or reorder part of what a person approves."""
    return "".join(
        ascii(char)[1:-1]
        if unicodedata.category(char) in ("Cc", "Cf", "Zl", "Zp") and char not in "\n\t"
        else char
        for char in text
    )
