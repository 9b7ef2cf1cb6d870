"""Text with formatting, and how it is cut into messages."""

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

_INK = re.compile(r"[^\s\u200b-\u200f\u202a-\u202e\u2060\u2800\u3164\ufeff]")
_BOUNDARIES = ("\n\n", "\n", ". ", "。", " ")
_JOINER = "\u200d"


def units(text: str) -> int:
    """Telegram measures in UTF-16."""
    return len(text.encode("utf-16-le", "replace")) // 2


def spaced(text: str) -> str:
    """Telegram would turn each tab into one space."""
    return text.expandtabs(4)


def is_blank(text: str) -> bool:
    return not _INK.search(text)


@dataclass(frozen=True, slots=True)
class Span:
    kind: str  # an entity type
    start: int  # in characters
    end: int
    url: str = ""
    language: str = ""

    @property
    def target(self) -> str:
        """What stands for the link where there is no formatting."""
        return f" ({self.url})" if self.url else ""


@dataclass(frozen=True, slots=True)
class Formatted:
    text: str
    spans: Sequence[Span] = ()  # by start, outer before inner

    def entities(self) -> list[dict[str, Any]]:
        at = _offsets(self.text) if self.spans else []
        return [
            {"type": span.kind, "offset": at[span.start], "length": at[span.end] - at[span.start]}
            | ({"url": span.url} if span.url else {})
            | ({"language": span.language} if span.language else {})
            for span in self.spans
        ]

    def plain(self) -> str:
        """Without formatting, and with each link's target written out."""
        pieces, done = [], 0
        for span in self.spans:
            if span.url:
                pieces += [self.text[done : span.end], span.target]
                done = span.end
        return "".join(pieces) + self.text[done:]

    def fits(self, room: int) -> bool:
        return len(self.spans) <= MAX_SPANS and units(self.plain()) <= room

    def split(self, room: int) -> Iterator["Formatted"]:
        """Pieces that fit, in linear time. `room` must be well above `MAX_URL`.

        Link targets count against the room. That keeps a piece under Telegram's limit on the size
        of entities, and lets it be sent as plain text if its formatting is refused.
        """
        text, at = self.text, _offsets(self.text)
        ahead = deque(self.spans)
        spans: list[Span] = []  # those that reach into the piece
        start = 0
        while start < len(text):
            end = _furthest(at, start, room, chain(spans, ahead))
            while ahead and ahead[0].start < end:
                spans.append(ahead.popleft())
            if end < len(text):
                end = _natural_cut(text, start, end, spans, room)
            while spans and spans[-1].start >= end:
                ahead.appendleft(spans.pop())
            if not is_blank(text[start:end]):
                yield _piece(text, start, end, spans)
            spans = [span for span in spans if span.end > end]
            start = end


def _offsets(text: str) -> Sequence[int]:
    if units(text) == len(text):
        return range(len(text) + 1)
    return list(accumulate((1 + (char > "\uffff") for char in text), initial=0))


def _furthest(at: Sequence[int], start: int, room: int, spans: Iterator[Span]) -> int:
    limit = at[start] + room
    for count, span in enumerate(spans, 1):
        if at[span.start] >= limit:
            break
        if count > MAX_SPANS or at[span.start] + 2 > limit - units(span.target):
            return span.start
        limit -= units(span.target)
    return bisect_right(at, limit) - 1


def _natural_cut(text: str, start: int, end: int, spans: Sequence[Span], room: int) -> int:
    for span in spans:
        if span.kind == "pre" and start < span.start < end < span.end <= span.start + room:
            return span.start  # code that fits in one message can be copied in one go
    for earliest in ((start + end) // 2, start + 1):
        for boundary in _BOUNDARIES:
            if (found := text.rfind(boundary, earliest, end)) >= 0:
                return found + len(boundary)
    cuts = range(end, max(start, end - 32), -1)
    return next((cut for cut in cuts if not _inside_symbol(text, start, cut)), end)


def _inside_symbol(text: str, start: int, cut: int) -> bool:
    """Whether the cut would part an accent from its letter, or break up an emoji."""
    char = text[cut]
    if "🇦" <= char <= "🇿":  # flags are pairs of these
        run = re.match("[🇦-🇿]*", text[start:cut][::-1])
        return run is not None and run.end() % 2 == 1
    return (
        text[cut - 1] == _JOINER
        or "🏻" <= char <= "🏿"
        or unicodedata.category(char) in ("Mn", "Mc", "Me", "Cf")
    )


def _piece(text: str, start: int, end: int, spans: Sequence[Span]) -> Formatted:
    body = text[start:end].lstrip("\n")
    start = end - len(body)
    body = body.rstrip()
    end = start + len(body)
    clipped = (
        replace(span, start=max(span.start, start) - start, end=min(span.end, end) - start)
        for span in spans
    )
    return Formatted(body, [span for span in clipped if span.start < span.end])
