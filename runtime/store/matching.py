"""Defines when a text matches a search, for the index and for the excerpts that show a match.

A search consists of *terms*: words, and phrases in quotes. Both sides are folded first. A change to
the folding needs a migration that queues every entry of the index again.
"""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate

FIELD_SEPARATOR = "\x1e"  # A phrase does not reach across it.

_TERM = re.compile(r'"([^"\s][^"]*)"(?!\S)|(\S+)')
# A phrase that was copied from the chat lacks the Markdown between its words.
_BETWEEN_WORDS = r"[ \t\r\n*_`~]+"
_TURN_NUMBER = re.compile(r"#([0-9]{1,18})")
# Accents, the vowel marks of Hebrew and Arabic, and the selectors of an emoji's style.
_MARKS = re.compile("[\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u064b-\u0652\ufe0e\ufe0f]")
_PLAIN_FORMS = str.maketrans(
    dict.fromkeys("‘’‚ʼ", "'")
    | dict.fromkeys("“”„«»", '"')
    | dict.fromkeys("‐–—−", "-")
    | dict(zip("øłđı", "oldi", strict=True))  # Unicode does not decompose these letters.
    | {"\0": " "}  # FTS5 stops reading at a NUL.
)


@lru_cache(maxsize=8192)
def _fold_character(character: str) -> str:
    letters = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold())
    return _MARKS.sub("", letters).translate(_PLAIN_FORMS)


def fold(text: str) -> str:
    """Remove differences of case, accents and typography, so that "Zoë" becomes "zoe"."""
    if text.isascii():
        return text.lower().replace("\0", " ")
    return "".join(map(_fold_character, text))


@dataclass(frozen=True, slots=True)
class Term:
    words: tuple[str, ...]  # folded
    pattern: re.Pattern[str]
    turn: int | None  # "#303" also matches the turn with that id

    def places(self, text: str) -> list[tuple[int, int]]:
        """Return the start and end of each match in a text that is not folded."""
        spans = [match.span() for match in self.pattern.finditer(fold(text))]
        if not spans or text.isascii():
            return spans
        starts = [*accumulate((len(_fold_character(each)) for each in text), initial=0)]
        return [
            (
                bisect_right(starts, start) - 1,
                # The marks after the last letter belong to the match.
                max(bisect_left(starts, end), bisect_right(starts, end) - 1),
            )
            for start, end in spans
        ]


@lru_cache(maxsize=16)
def terms(search: str) -> tuple[Term, ...]:
    found = {}
    for phrase, word in _TERM.findall(fold(search)):
        words, number = tuple((phrase or word).split()), _TURN_NUMBER.fullmatch(word)
        pattern = re.compile(_BETWEEN_WORDS.join(map(re.escape, words)))
        found[words] = Term(words, pattern, int(number[1]) if number else None)
    return tuple(found.values())


def matches(folded: str, entry: int, search: str) -> bool:
    """Return whether an entry's text has every term. Nothing matches a search with no term."""
    wanted = terms(search)
    return bool(wanted) and all(
        term.turn == entry or term.pattern.search(folded) for term in wanted
    )
