"""Represents text with formatting spans, and splits it into pieces that fit in a message."""

import re
import unicodedata
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain
from typing import Any

MAX_SPANS = 90  # Telegram keeps 100, counting the links and mentions that it finds itself
MAX_URL = 2000

_VISIBLE = re.compile(r"[^\s\u200b-\u200f\u202a-\u202e\u2060\u2800\u3164\ufeff]")
_BOUNDARIES = ("\n\n", "\n", ". ", "。", " ")
_JOINER = "\u200d"


def utf16_length(text: str) -> int:
    """Return the length of `text` in UTF-16 code units, which is how Telegram measures it."""
    return len(text.encode("utf-16-le", "replace")) // 2


def expand_tabs(text: str) -> str:
    """Replace tabs with spaces, because Telegram would turn each tab into a single space."""
    return text.expandtabs(4)


def is_blank(text: str) -> bool:
    """Return whether `text` has no visible character."""
    return not _VISIBLE.search(text)


@dataclass(frozen=True, slots=True)
class Span:
    """One style, such as bold or a link, applied to a range of the text."""

    kind: str  # the name of a Telegram entity type, such as "bold"
    start: int  # in characters
    end: int
    url: str = ""
    language: str = ""

    @property
    def target(self) -> str:
        """Return the text to add after a link's label where links cannot be shown."""
        return f" ({self.url})" if self.url else ""


@dataclass(frozen=True, slots=True)
class Formatted:
    """Plain text together with the spans that format it."""

    text: str
    spans: Sequence[Span] = ()  # by start, outer before inner

    def entities(self) -> list[dict[str, Any]]:
        """Return the spans as Telegram message entities, which count in UTF-16 code units."""
        offsets = _offsets(self.text) if self.spans else []
        return [
            {
                "type": span.kind,
                "offset": offsets[span.start],
                "length": offsets[span.end] - offsets[span.start],
            }
            | ({"url": span.url} if span.url else {})
            | ({"language": span.language} if span.language else {})
            for span in self.spans
        ]

    def plain(self) -> str:
        """Return the text without formatting, with each link's target written out."""
        pieces, done = [], 0
        for span in self.spans:
            if span.url:
                pieces += [self.text[done : span.end], span.target]
                done = span.end
        return "".join(pieces) + self.text[done:]

    def fits(self, limit: int) -> bool:
        """Return whether this fits in `limit` UTF-16 code units, even as plain text."""
        return len(self.spans) <= MAX_SPANS and utf16_length(self.plain()) <= limit

    def split(self, limit: int) -> Iterator["Formatted"]:
        """Yield pieces of at most `limit` code units, in linear time.

        Link targets count against the limit, which must therefore be well above `MAX_URL`. That
        keeps a piece under Telegram's limit on the size of entities, and lets it be sent as plain
        text if its formatting is refused.
        """
        text, offsets = self.text, _offsets(self.text)
        ahead = deque(self.spans)
        spans: list[Span] = []  # the spans that overlap the current piece
        start = 0
        while start < len(text):
            end = _furthest_end(offsets, start, limit, chain(spans, ahead))
            while ahead and ahead[0].start < end:
                spans.append(ahead.popleft())
            if end < len(text):
                end = _natural_cut(text, start, end, spans, limit)
            while spans and spans[-1].start >= end:
                ahead.appendleft(spans.pop())
            if not is_blank(text[start:end]):
                yield _slice(text, start, end, spans)
            spans = [span for span in spans if span.end > end]
            start = end


def _offsets(text: str) -> Sequence[int]:
    """Return the UTF-16 offset of each character of `text`, and of its end."""
    if utf16_length(text) == len(text):
        return range(len(text) + 1)
    return list(accumulate((1 + (char > "\uffff") for char in text), initial=0))


def _furthest_end(offsets: Sequence[int], start: int, limit: int, spans: Iterator[Span]) -> int:
    """Return the furthest end for a piece that stays within the limits on size and spans."""
    end_offset = offsets[start] + limit
    for count, span in enumerate(spans, 1):
        if offsets[span.start] >= end_offset:
            break
        if count > MAX_SPANS or offsets[span.start] + 2 > end_offset - utf16_length(span.target):
            return span.start
        end_offset -= utf16_length(span.target)
    return bisect_right(offsets, end_offset) - 1


def _natural_cut(text: str, start: int, end: int, spans: Sequence[Span], limit: int) -> int:
    """Return the best place to cut at or before `end`, such as the end of a paragraph."""
    for span in spans:
        if span.kind == "pre" and start < span.start < end < span.end <= span.start + limit:
            return span.start  # code that fits in one message can be copied in one go
    for earliest in ((start + end) // 2, start + 1):
        for boundary in _BOUNDARIES:
            if (found := text.rfind(boundary, earliest, end)) >= 0:
                return found + len(boundary)
    cuts = range(end, max(start, end - 32), -1)
    return next((cut for cut in cuts if not _inside_symbol(text, start, cut)), end)


def _inside_symbol(text: str, start: int, cut: int) -> bool:
    """Return whether a cut here would separate an accent from its letter, or split an emoji."""
    char = text[cut]
    if "🇦" <= char <= "🇿":  # flags are pairs of these
        run = re.match("[🇦-🇿]*", text[start:cut][::-1])
        return run is not None and run.end() % 2 == 1
    return (
        text[cut - 1] == _JOINER
        or "🏻" <= char <= "🏿"
        or unicodedata.category(char) in ("Mn", "Mc", "Me", "Cf")
    )


def _slice(text: str, start: int, end: int, spans: Sequence[Span]) -> Formatted:
    """Return a range of the text with its spans, without the blank space around it."""
    body = text[start:end].lstrip("\n")
    start = end - len(body)
    body = body.rstrip()
    end = start + len(body)
    clipped = (
        replace(span, start=max(span.start, start) - start, end=min(span.end, end) - start)
        for span in spans
    )
    return Formatted(body, [span for span in clipped if span.start < span.end])
