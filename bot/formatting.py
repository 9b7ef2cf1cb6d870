"""Formats numbers and untrusted text for the command line's reports and the inspection page."""

import re
from typing import TYPE_CHECKING

from .runtime.utils.console import visible
from .runtime.utils.prices import format_cost
from .runtime.utils.secrets import scrub

if TYPE_CHECKING:
    from .runtime.store.reports.people import Tokens
    from .runtime.store.reports.stats import Figures

_DIRECTION = re.compile(r"([\u202a-\u202e\u2066-\u2069]+)")


def prose(text: str) -> str:
    """Escape control characters, except for the direction marks that right-to-left text needs.

    Show the result in a block of its own, so that those marks cannot reorder other text.
    """
    pieces = _DIRECTION.split(text)
    return "".join(piece if index % 2 else visible(piece) for index, piece in enumerate(pieces))


def excerpt(text: str, width: int = 200) -> str:
    """Shorten text to part of a line, dropping direction marks that could reorder the rest."""
    return one_line(_DIRECTION.sub("", text), width)


def channel_name(address: str) -> str:
    """Return the capitalized channel of an address: "Telegram" for "telegram:1001"."""
    return address.partition(":")[0].capitalize()


def one_line(text: str, width: int = 200) -> str:
    """Escape control characters, collapse whitespace, and cut the text to `width`."""
    line = " ".join(visible(text).split())
    return line if len(line) <= width else line[: width - 1] + "…"


def person(id: str, name: str | None) -> str:
    """Format a person's name with their id, because anyone can choose any name."""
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
    """Abbreviate a large number, as in "1.2k" or "3M"."""
    for size, letter in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if number >= size * 0.99995:
            return f"{number / size:.1f}".removesuffix(".0") + letter
    return f"{number:.0f}"


def share(part: int, whole: int) -> str:
    """Format a fraction as a percentage, never rounding it to 0% or 100%."""
    if not whole:
        return "-"
    if 0 < part < whole / 100:
        return "<1%"
    return f"{min(part / whole, 0.99 if part < whole else 1):.0%}"


def count(number: int, noun: str) -> str:
    """Format a number with its noun, as in "1 turn" or "2 turns"."""
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def tokens(read: int, cached: int, written: int) -> str:
    return f"{read:,} tokens in ({cached:,} cached), {written:,} out"


def cost(spent: "Figures | Tokens") -> str:
    return format_cost(spent.cost_usd, spent.unpriced_tokens) or "-"


def api_price(usd: float | None) -> str:
    """Format a cost with its label, for a place that has no room for a note. None gives ""."""
    return "" if usd is None else f"{format_cost(usd)} at API prices"


def for_terminal(error: Exception) -> str:
    """Return an error's message with secrets masked and control characters escaped."""
    return visible(scrub(str(error)))
