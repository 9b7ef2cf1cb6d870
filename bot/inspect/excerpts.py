"""Cuts out the parts of a text that match a search, with the words around them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..formatting import excerpt
from ..runtime.store.matching import Term

_BEFORE, _AFTER = 30, 60  # characters of context
_ANY_LENGTH = 10**9


@dataclass(frozen=True, slots=True)
class Excerpt:
    """One line of text, in pieces that each say whether they match."""

    pieces: Sequence[tuple[str, bool]]
    terms: frozenset[Term] = frozenset()  # those that it shows

    def __str__(self) -> str:
        return "".join(text for text, _ in self.pieces)


def around_match(text: str, terms: Iterable[Term], width: int = 200) -> Excerpt:
    """Return the text around its first match, or its first `width` characters if it has none."""
    line = excerpt(text, _ANY_LENGTH)
    places = {place: term for term in terms for place in term.places(line)}
    if not places:
        return Excerpt([(excerpt(line, width), False)])
    first, last = min(places)
    at, end = max(0, first - _BEFORE), last + _AFTER
    if at:  # Start at a whole word, if the script has spaces.
        at = line.find(" ", at, first) + 1 or at
    pieces, shown = [("…" if at else "", False)], set()
    for start, stop in sorted(place for place in places if place[1] <= end):
        pieces += [(line[at:start], False), (line[max(at, start) : stop], True)]
        at = max(at, stop)
        shown.add(places[start, stop])
    pieces.append((line[at:end] + ("…" if line[end:] else ""), False))
    return Excerpt([piece for piece in pieces if piece[0]], frozenset(shown))


def of_each_term(fields: Iterable[str], terms: Iterable[Term]) -> list[Excerpt]:
    """Return excerpts of these fields that together show each term's first match."""
    missing, found = [*terms], []
    for field in fields:
        while missing and (line := around_match(field, missing)).terms:
            found.append(line)
            missing = [term for term in missing if term not in line.terms]
    return found
