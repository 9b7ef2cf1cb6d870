"""Converts formatted text into the plain and HTML bodies of a Matrix message.

All text is escaped, so the only tags are the ones that this module writes.
"""

import re
from html import escape
from itertools import pairwise

from ..markdown.spans import Formatted, Span
from .client import Json

_TAGS = {"bold": "strong", "italic": "em", "strikethrough": "del", "text_link": "a"}
_BLOCKS = ("pre", "blockquote")
_COLLAPSING = re.compile(" {2,}")


def bodies(piece: Formatted) -> Json:
    """Return a message's plain body, and its HTML body too if the text has formatting."""
    if not piece.spans:
        return {"body": piece.text}
    return {
        "body": piece.plain(),
        "format": "org.matrix.custom.html",
        "formatted_body": _html(piece),
    }


def append_text(content: Json, lines: str) -> Json:
    """Return a copy of a message's content with plain text added at the end."""
    longer = content | {"body": f"{content['body']}\n\n{lines}"}
    if "formatted_body" in content:
        longer["formatted_body"] += f"<p>{_escape_text(lines)}</p>"
    return longer


def _html(piece: Formatted) -> str:
    text, spans = piece.text, piece.spans
    edges = sorted({0, len(text), *(edge for span in spans for edge in (span.start, span.end))})
    blocks = [span for span in spans if span.kind in _BLOCKS]
    opened: list[Span] = []
    html = []
    for start, end in pairwise(edges):
        wanted = [span for span in spans if span.start <= start < span.end]
        while opened != wanted[: len(opened)]:
            html.append(_closing_tag(opened.pop()))
        html += map(_opening_tag, wanted[len(opened) :])
        opened, segment = wanted, text[start:end]
        if any(span.kind == "pre" for span in wanted):
            html.append(escape(segment, quote=False))
            continue
        # A block brings its own line breaks.
        segment = segment.lstrip("\n") if any(span.end == start for span in blocks) else segment
        segment = segment.rstrip("\n") if any(span.start == end for span in blocks) else segment
        html.append(_escape_text(segment))
    return "".join([*html, *map(_closing_tag, reversed(opened))])


def _escape_text(text: str) -> str:
    """Escape text for HTML, keeping its line breaks and runs of spaces."""
    kept = _COLLAPSING.sub(lambda run: "\xa0" * len(run[0]), text)
    return escape(kept, quote=False).replace("\n", "<br>")


def _opening_tag(span: Span) -> str:
    if span.kind == "pre":
        language = f' class="language-{escape(span.language)}"' if span.language else ""
        return f"<pre><code{language}>"
    return f'<a href="{escape(span.url)}">' if span.url else f"<{_TAGS.get(span.kind, span.kind)}>"


def _closing_tag(span: Span) -> str:
    return "</code></pre>" if span.kind == "pre" else f"</{_TAGS.get(span.kind, span.kind)}>"
