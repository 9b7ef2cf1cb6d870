"""Formatted text as a message's two bodies. All text is escaped, so only our own tags are tags."""

import re
from html import escape
from itertools import pairwise

from ..markdown.spans import Formatted, Span
from .client import Json

_TAGS = {"bold": "strong", "italic": "em", "strikethrough": "del", "text_link": "a"}
_BLOCKS = ("pre", "blockquote")
_COLLAPSING = re.compile(" {2,}")


def bodies(piece: Formatted) -> Json:
    if not piece.spans:
        return {"body": piece.text}
    return {
        "body": piece.plain(),
        "format": "org.matrix.custom.html",
        "formatted_body": _html(piece),
    }


def with_lines(content: Json, lines: str) -> Json:
    """With plain text added below."""
    longer = content | {"body": f"{content['body']}\n\n{lines}"}
    if "formatted_body" in content:
        longer["formatted_body"] += f"<p>{_flowing(lines)}</p>"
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
            html.append(_closing(opened.pop()))
        html += map(_opening, wanted[len(opened) :])
        opened, words = wanted, text[start:end]
        if any(span.kind == "pre" for span in wanted):
            html.append(escape(words, quote=False))
            continue
        # A block brings its own line breaks.
        words = words.lstrip("\n") if any(span.end == start for span in blocks) else words
        words = words.rstrip("\n") if any(span.start == end for span in blocks) else words
        html.append(_flowing(words))
    return "".join([*html, *map(_closing, reversed(opened))])


def _flowing(text: str) -> str:
    kept = _COLLAPSING.sub(lambda run: "\xa0" * len(run[0]), text)
    return escape(kept, quote=False).replace("\n", "<br>")


def _opening(span: Span) -> str:
    if span.kind == "pre":
        language = f' class="language-{escape(span.language)}"' if span.language else ""
        return f"<pre><code{language}>"
    return f'<a href="{escape(span.url)}">' if span.url else f"<{_TAGS.get(span.kind, span.kind)}>"


def _closing(span: Span) -> str:
    return "</code></pre>" if span.kind == "pre" else f"</{_TAGS.get(span.kind, span.kind)}>"
