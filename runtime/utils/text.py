"""Escapes and shortens untrusted text, so that it can be put into a chat message."""

import re
import unicodedata

from .secrets import scrub

# A control sequence such as a colour, a title or link (OSC), or the choice of a character set.
_ESCAPE_CODE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][0-B])")


def escape_markdown(text: str) -> str:
    """Return Markdown that displays this text literally.

    Secrets are masked first, because the outbox would not recognize one that has been escaped.
    """
    return re.sub(r"([\\`*_\[\]<>~|#&!])", r"\\\1", scrub(text))


def code_block(text: str, language: str = "") -> str:
    """Return a fenced Markdown code block that the text cannot break out of."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def excerpt(text: str, limit: int) -> str:
    """Return the text as escaped Markdown on one line, cut to `limit` characters."""
    return escape_markdown(shortened(text, limit))


def shortened(text: str, limit: int) -> str:
    """Return the text on one line, cut to `limit` characters. Secrets are masked before the cut."""
    line = " ".join(scrub(text).split())
    return line if len(line) <= limit else f"{line[: limit - 1]}…"


def one_line_error(text: str) -> str:
    """Return a program's error output on one short line, with secrets masked."""
    return " ".join(scrub(text).split())[:400]


def without_escape_codes(output: str) -> str:
    """Return a command's output without colour codes, and only the last state of a redrawn line."""
    lines = _ESCAPE_CODE.sub("", output).split("\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)


def escape_invisible(text: str) -> str:
    """Escape invisible characters, which could hide or reorder part of what a person approves."""
    return "".join(
        ascii(char)[1:-1]
        if unicodedata.category(char) in ("Cc", "Cf", "Zl", "Zp") and char not in "\n\t"
        else char
        for char in text
    )
