"""Numbers and other people's text, made fit to read."""

import re

from .runtime.utils.console import visible
from .runtime.utils.secrets import scrub

_DIRECTION = re.compile(r"([\u202a-\u202e\u2066-\u2069]+)")


def prose(text: str) -> str:
    """As `visible`, but with its direction marks. They need a block of their own to stay in."""
    pieces = _DIRECTION.split(text)
    return "".join(each if n % 2 else visible(each) for n, each in enumerate(pieces))


def excerpt(text: str, width: int = 200) -> str:
    """Prose on a line that it shares, where its direction marks could reorder the rest."""
    return one_line(_DIRECTION.sub("", text), width)


def channel_name(address: str) -> str:
    return address.partition(":")[0].capitalize()


def one_line(text: str, width: int = 200) -> str:
    line = " ".join(visible(text).split())
    return line if len(line) <= width else line[: width - 1] + "…"


def person(id: str, name: str | None) -> str:
    """With the id, since anyone can take any name."""
    return f"{one_line(name, 30)} ({one_line(id)})" if name else one_line(id)


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f}".removesuffix(".0") + " s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {rest} s" if rest else f"{minutes} min"
    hours, rest = divmod(minutes, 60)
    return f"{hours} h {rest} min" if rest else f"{hours} h"


def amount(number: float) -> str:
    for size, letter in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if number >= size * 0.99995:
            return f"{number / size:.1f}".removesuffix(".0") + letter
    return f"{number:.0f}"


def share(part: int, whole: int) -> str:
    """Never rounds a few to none, or most to all."""
    if not whole:
        return "-"
    if 0 < part < whole / 100:
        return "<1%"
    return f"{min(part / whole, 0.99 if part < whole else 1):.0%}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def tokens(read: int, cached: int, written: int) -> str:
    return f"{read:,} tokens in ({cached:,} cached), {written:,} out"


def for_terminal(error: Exception) -> str:
    return visible(scrub(str(error)))
