"""Renders Markdown as plain text with formatting spans, without losing any of its content.

The output keeps to what Telegram, the strictest channel, can show.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import zip_longest
from urllib.parse import quote

from markdown_it.token import Token

from . import parser
from .emphasis import follows_operand, is_literal
from .spans import MAX_URL, Formatted, Span, expand_tabs, is_blank

_GRID_COLUMNS = 44  # a wider code block wraps on a phone
_LABEL_CHARS = 60  # a longer column heading is not repeated on every row
_WHOLE_BLOCKS = ("fence", "code_block", "formula", "table", "hr")
_EMPHASIS = {"strong": "bold", "em": "italic", "s": "strikethrough"}

# Telegram refuses the whole message for a link whose host has no dot.
_WEB = re.compile(
    r"https?://(?:[^\W_][\w-]*\.)+[^\W_][\w-]*(?::[1-9]\d{0,3}|:[1-5]\d{4})?(?:[/?#].*)?", re.I
)
_LANGUAGE = re.compile(r"[\w+#.-]{1,24}", re.ASCII)
_MAY_BE_MARKUP = re.compile(r"""[\s*_~`#<>|:!"'()\[\]\\-]+""")
# Telegram drops control characters. Hidden characters can make code read as something else.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f]")
_HIDDEN = re.compile(r"[\x7f-\x9f\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff]")
_RINGED = re.compile(".\u030a")  # Telegram drops the ring of an å that is written in two pieces


def render(source: str, *, tabs: bool = False) -> Formatted:
    """Render Markdown, or return its source as plain text if rendering would lose content.

    Tabs become spaces unless `tabs` is true.
    """
    source = _printable(source)
    rendered = _render_lossless(source, parser.blocks(source), tabs)
    return rendered or Formatted((source if tabs else expand_tabs(source)).strip())


def parse(source: str) -> list[Token] | None:
    """Return the block tokens for a caller that lays them out itself, such as the web page.

    Return None if rendering would lose content, in which case the source should be shown.
    """
    tokens = parser.blocks(source := _printable(source))
    return tokens if _render_lossless(source, tokens, tabs=True) else None


def render_inline(tokens: Sequence[Token]) -> Formatted:
    _write_inline(builder := _TextBuilder(), tokens)
    return builder.finish()


def reveal_hidden_characters(code: str) -> str:
    """Replace invisible characters in code with their code points, such as ⟨U+202E⟩."""
    return _HIDDEN.sub(lambda char: f"⟨U+{ord(char[0]):04X}⟩", code)


def _printable(source: str) -> str:
    """Replace the characters that Telegram would drop with equivalents that it keeps."""
    source = _CONTROL.sub(lambda char: chr(0x2400 + ord(char[0])), source.replace("\r\n", "\n"))
    return _RINGED.sub(lambda letter: unicodedata.normalize("NFC", letter[0]), source)


def _render_lossless(source: str, tokens: Sequence[Token], tabs: bool) -> Formatted | None:
    """Render the tokens, or return None if any of the source's content is missing.

    The parser silently gives up on a few inputs, such as very deep nesting.
    """
    _write_blocks(builder := _TextBuilder(tabs), tokens)
    result = builder.finish()
    kept = "".join([result.text, *builder.consumed])
    return (
        None if is_blank(result.text) or _count_content(source) - _count_content(kept) else result
    )


def _count_content(text: str) -> Counter[str]:
    """Count the characters that cannot be markup, all of which must survive rendering."""
    return Counter(_MAY_BE_MARKUP.sub("", text))


@dataclass(eq=False, slots=True)
class _Style:
    kind: str
    url: str = ""
    language: str = ""
    bounds: list[int] | None = None  # the start and end of the span that it is extending


class _TextBuilder:
    """Accumulates text and spans, and nests styles only in ways that Telegram allows."""

    def __init__(self, tabs: bool = False) -> None:
        self._tabs = tabs
        self.styles: list[_Style] = []
        self.consumed: list[str] = []  # source text that became part of a span, or was replaced
        self.indent = ""
        self._pieces: list[str] = []
        self._ranges: list[tuple[_Style, list[int]]] = []
        self._length = 0
        self._newlines = 0

    def gap(self, newlines: int) -> None:
        """Request line breaks, which are written only if more text follows."""
        self._newlines = max(self._newlines, newlines)

    @contextmanager
    def styled(self, kind: str, url: str = "", language: str = "") -> Iterator[None]:
        self.styles.append(_Style(kind, url, language))
        yield
        self.styles.pop()

    def write(self, text: str) -> None:
        if not text:
            return
        styles = self._effective_styles()
        joins_at = self._length
        if self._newlines and self._length:
            self._append("\n" * self._newlines)
        if self._newlines and not any(style.kind == "pre" for style in styles):
            self._append(self.indent)
        self._newlines = 0
        start = self._length
        text = text if self._tabs else expand_tabs(text)
        self._append(text.replace("\u2028", "\n").replace("\u2029", "\n"))
        for style in styles:
            if style.bounds and style.bounds[1] == joins_at:
                style.bounds[1] = self._length
            else:
                style.bounds = [start, self._length]
                self._ranges.append((style, style.bounds))

    def code(self, text: str, kind: str = "code", language: str = "") -> None:
        self.consumed += _HIDDEN.findall(text)
        with self.styled(kind, language=language):
            self.write(reveal_hidden_characters(text))

    def finish(self) -> Formatted:
        spans = [Span(s.kind, start, end, s.url, s.language) for s, (start, end) in self._ranges]
        return Formatted("".join(self._pieces), spans)

    def _effective_styles(self) -> list[_Style]:
        """Return the open styles, without the combinations that Telegram refuses."""
        outermost: dict[str, _Style] = {}
        for style in self.styles:
            outermost.setdefault(style.kind, style)
        if "text_link" in outermost:
            outermost.pop("code", None)
        elif "code" in outermost or "pre" in outermost:
            return [style for style in outermost.values() if style.kind not in _EMPHASIS.values()]
        return list(outermost.values())

    def _append(self, text: str) -> None:
        self._pieces.append(text)
        self._length += len(text)


def _write_blocks(builder: _TextBuilder, tokens: Sequence[Token]) -> None:
    after_marker = False
    for token in tokens:
        starts_block = token.nesting == 1 or token.type in _WHOLE_BLOCKS
        if token.type == "list_item_open" or token.meta.get("joined"):
            builder.gap(1)
        elif starts_block and not (
            after_marker and token.type in ("paragraph_open", "heading_open")
        ):
            builder.gap(1 if builder.indent else 2)
        after_marker = token.type == "list_item_open"
        match token.type:
            case "inline":
                _write_inline(builder, token.children or [])
            case "heading_open":
                builder.styles.append(_Style("bold"))
            case "blockquote_open":
                builder.styles.append(_Style("blockquote"))
            case "heading_close" | "blockquote_close":
                builder.styles.pop()
            case "list_item_open":
                builder.write(f"{token.meta['marker']} ")
                if not token.meta["marker"].startswith(f"{token.info}{token.markup}"):
                    builder.consumed.append(token.info)  # a "1." that is shown as a later number
                builder.indent += "   "
            case "list_item_close":
                builder.indent = builder.indent[:-3]
            case "fence" | "code_block":
                _write_code_block(builder, token)
            case "formula":
                builder.code(token.content, "pre")
            case "table":
                _write_table(builder, token.meta["rows"])
            case "hr":
                builder.write("———")


def _write_code_block(builder: _TextBuilder, token: Token) -> None:
    language = token.info.strip()
    if not _LANGUAGE.fullmatch(language):
        builder.write(language)
        builder.gap(1)
        language = ""
    if code := token.content.removesuffix("\n"):
        builder.consumed.append(language)
        builder.code(code, "pre", language)


def _write_inline(builder: _TextBuilder, tokens: Sequence[Token]) -> None:
    literal: list[bool] = []
    index = 0
    while index < len(tokens):
        token = tokens[index]
        match token.type:
            case "softbreak" | "hardbreak":
                builder.gap(1)
            case "code_inline":
                builder.code(token.content)
            case "image":
                _write_link(builder, token, token.children or [], follows_operand(tokens, index))
            case "link_open":
                close = next(n for n in range(index, len(tokens)) if tokens[n].type == "link_close")
                _write_link(
                    builder, token, tokens[index + 1 : close], follows_operand(tokens, index)
                )
                index = close
            case "strong_open" | "em_open" | "s_open":
                literal.append(is_literal(tokens, index))
                if literal[-1]:
                    builder.write(token.markup)
                else:
                    builder.styles.append(_Style(_EMPHASIS[token.tag]))
            case "strong_close" | "em_close" | "s_close":
                if literal.pop():
                    builder.write(token.markup)
                else:
                    builder.styles.pop()
            case _:
                builder.write(token.content)
        index += 1


def _write_link(builder: _TextBuilder, token: Token, label: Sequence[Token], is_call: bool) -> None:
    """Write a link, or spell out its target if Telegram would refuse it as a link."""
    target = str(token.attrGet("href") or token.attrGet("src") or "")
    url = re.sub(r"[\s\"<>\\^`{|}]", lambda char: quote(char[0]), target)
    words = "".join(part.content for part in label)
    linked = any(style.url for style in builder.styles)
    if _WEB.fullmatch(url) and len(url.encode()) <= MAX_URL and not linked:
        builder.consumed.append(target)
        with builder.styled("text_link", url):
            _write_inline(builder, label)
            if is_blank(words):
                builder.write(target)
    elif is_call or not target:
        builder.write("![" if token.type == "image" else "[")
        _write_inline(builder, label)
        builder.write(f"]({target})")
    elif words in ("", target):
        builder.consumed.append(words)
        builder.code(target)
    else:
        _write_inline(builder, label)
        builder.write(" (")
        builder.code(target)
        builder.write(")")
    if title := token.attrGet("title"):
        builder.write(f" ({title})")


def _write_table(builder: _TextBuilder, sources: Sequence[Sequence[str]]) -> None:
    """Write a table as a grid if it is narrow and has no links, or else as labelled lines."""
    rows = [[parser.inline(cell) for cell in row] for row in sources]
    if grid := _grid(rows):
        builder.code(grid[0], "pre")
        builder.consumed += grid[1]
        return
    head, *body = rows
    labelled = all(len(cell) <= _LABEL_CHARS for cell in sources[0]) and any(
        len(row) >= len(head) for row in body
    )
    for row in body if labelled else rows:
        for column, cell in enumerate(row):
            if labelled and column < len(head) and head[column]:
                with builder.styled("bold"):
                    _write_inline(builder, head[column])
                builder.write(": " if cell else ":")
            _write_inline(builder, cell)
            builder.gap(1)
        builder.gap(2)


def _grid(rows: Sequence[Sequence[Sequence[Token]]]) -> tuple[str, list[str]] | None:
    """Return a table as aligned text with the content that it consumed, or None if unsuitable."""
    texts: list[list[str]] = []
    consumed: list[str] = []
    for row in rows:
        texts.append([])
        for cell in row:
            scratch = _TextBuilder()
            _write_inline(scratch, cell)
            shown = scratch.finish()
            # A code block cannot show links or strikethrough, and both affect the meaning.
            if any(span.kind in ("text_link", "strikethrough") for span in shown.spans):
                return None
            texts[-1].append(shown.text)
            consumed += scratch.consumed
    if max(map(len, texts)) > _GRID_COLUMNS // 2:
        return None
    widths = [max(map(_width, column)) for column in zip_longest(*texts, fillvalue="")]
    if sum(widths) + 2 * (len(widths) - 1) > _GRID_COLUMNS:
        return None
    texts.insert(1, ["─" * width for width in widths])
    lines = (
        "  ".join(
            text + " " * (width - _width(text)) for text, width in zip(row, widths, strict=False)
        )
        for row in texts
    )
    return "\n".join(line.rstrip() for line in lines), consumed


def _width(text: str) -> int:
    """Return the number of columns that `text` takes in a monospace font."""
    return sum(
        0 if unicodedata.combining(char) else 1 + (unicodedata.east_asian_width(char) in "WF")
        for char in text
    )
