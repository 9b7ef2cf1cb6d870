"""Renders a message's Markdown as safe HTML, with the same parser that the channels use."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from markdown_it.token import Token
from markupsafe import Markup, escape

from ..channels.markdown import parser, rendering
from ..channels.markdown.spans import Span
from ..formatting import prose

_STYLES = {"bold": "b", "italic": "i", "strikethrough": "s", "code": "code"}
_LONG_WORD = 16


def as_html(source: str) -> Markup:
    if (tokens := rendering.parse(source)) is None:
        return as_paragraph(source)
    return Markup().join(map(_block, tokens))


def as_paragraph(text: str) -> Markup:
    """Render text that is not Markdown."""
    return Markup("<p>{}</p>").format(prose(text)) if text else Markup()


def as_plain(source: str) -> str:
    return rendering.render(source).text


def _block(token: Token) -> Markup:
    match token.type:
        case "inline":
            return _inline(token.children or [])
        case "fence" | "code_block" | "formula":
            code = rendering.reveal_hidden_characters(token.content.removesuffix("\n"))
            return Markup('<pre tabindex="0" data-language="{}"><code>{}</code></pre>').format(
                rendering.reveal_hidden_characters(token.info.strip()), code
            )
        case "table":
            return Markup().join(_table(token.meta["rows"]))
        case "list_item_open":
            return Markup('<li dir="auto" data-marker="{}">').format(token.meta["marker"])
    # The tag's name comes from the parser, and never from the message's text.
    tag = "h3" if token.type.startswith("heading") else token.tag
    return Markup("</{}>" if token.nesting < 0 else "<{}>").format(tag)


def _table(rows: Sequence[Sequence[str]]) -> Iterator[Markup]:
    yield Markup('<div class="wide" tabindex="0" dir="auto"><table>')
    for number, row in enumerate(rows):
        cells = (_cell("td" if number else "th", text) for text in row)
        yield Markup("<tr>{}</tr>").format(Markup().join(cells))
    yield Markup("</table></div>")


def _cell(tag: str, source: str) -> Markup:
    """Render a table's cell. Only a very long word may be broken, so that short ones stay whole."""
    has_long_word = any(len(word) > _LONG_WORD for word in source.split())
    return Markup('<{0} class="{1}">{2}</{0}>').format(
        tag, "long" if has_long_word else "", _inline(parser.inline(source))
    )


def _inline(tokens: Sequence[Token]) -> Markup:
    """Render inline Markdown. Only web addresses become links.

    An image becomes a link too, so that the page fetches nothing.
    """
    line = rendering.render_inline(tokens)
    starts = {0, len(line.text), *(at for span in line.spans for at in (span.start, span.end))}
    waiting = [*reversed(line.spans)]
    open_spans: list[Span] = []
    pieces = []
    for start, end in pairwise(sorted(starts)):
        while waiting and waiting[-1].start <= start:
            open_spans.append(waiting.pop())
        open_spans = [span for span in open_spans if span.end > start]
        piece = escape(prose(line.text[start:end]))
        for span in reversed(open_spans):
            if span.url:
                piece = Markup('<a href="{}" rel="noreferrer">{}</a>').format(span.url, piece)
            else:
                piece = Markup("<{0}>{1}</{0}>").format(_STYLES[span.kind], piece)
        pieces.append(piece)
    return Markup().join(pieces)
