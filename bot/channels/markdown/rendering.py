"""Turns Markdown into text with spans of formatting, and loses none of its content.

It keeps to what the strictest channel, Telegram, can show.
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
from .spans import MAX_URL, Formatted, Span, is_blank, spaced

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
# Telegram drops control characters, and the others can make code read as something else.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f]")
_HIDDEN = re.compile(r"[\x7f-\x9f\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff]")
_RINGED = re.compile(".\u030a")  # Telegram drops the ring of an å that is written in two pieces


def render(source: str, *, tabs: bool = False) -> Formatted:
    """Without `tabs`, each becomes spaces."""
    source = _printable(source)
    whole = _whole(source, parser.blocks(source), tabs)
    return whole or Formatted((source if tabs else spaced(source)).strip())


def parse(source: str) -> list[Token] | None:
    """For another layout of the blocks. None where `render` would show the source as it is."""
    tokens = parser.blocks(source := _printable(source))
    return tokens if _whole(source, tokens, tabs=True) else None


def render_inline(tokens: Sequence[Token]) -> Formatted:
    _inline(page := _Page(), tokens)
    return page.finish()


def with_marks_shown(code: str) -> str:
    return _HIDDEN.sub(lambda char: f"⟨U+{ord(char[0]):04X}⟩", code)


def _printable(source: str) -> str:
    source = _CONTROL.sub(lambda char: chr(0x2400 + ord(char[0])), source.replace("\r\n", "\n"))
    return _RINGED.sub(lambda letter: unicodedata.normalize("NFC", letter[0]), source)


def _whole(source: str, tokens: Sequence[Token], tabs: bool) -> Formatted | None:
    """The parser gives up silently on a few inputs, such as very deep nesting."""
    _blocks(page := _Page(tabs), tokens)
    result = page.finish()
    kept = "".join([result.text, *page.unseen])
    return None if is_blank(result.text) or _content(source) - _content(kept) else result


def _content(text: str) -> Counter[str]:
    return Counter(_MAY_BE_MARKUP.sub("", text))


@dataclass(eq=False, slots=True)
class _Style:
    kind: str
    url: str = ""
    language: str = ""
    mark: list[int] | None = None  # the start and end of the span that it is extending


class _Page:
    """Collects text under the open styles, nested only in ways that Telegram allows."""

    def __init__(self, tabs: bool = False) -> None:
        self._tabs = tabs
        self.styles: list[_Style] = []
        self.unseen: list[str] = []  # content that went into an entity, or was replaced
        self.indent = ""
        self._pieces: list[str] = []
        self._marks: list[tuple[_Style, list[int]]] = []
        self._length = 0
        self._newlines = 0

    def gap(self, newlines: int) -> None:
        """Written only if more text follows."""
        self._newlines = max(self._newlines, newlines)

    @contextmanager
    def styled(self, kind: str, url: str = "", language: str = "") -> Iterator[None]:
        self.styles.append(_Style(kind, url, language))
        yield
        self.styles.pop()

    def write(self, text: str) -> None:
        if not text:
            return
        styles = self._effective()
        joins_at = self._length
        if self._newlines and self._length:
            self._append("\n" * self._newlines)
        if self._newlines and not any(style.kind == "pre" for style in styles):
            self._append(self.indent)
        self._newlines = 0
        start = self._length
        text = text if self._tabs else spaced(text)
        self._append(text.replace("\u2028", "\n").replace("\u2029", "\n"))
        for style in styles:
            if style.mark and style.mark[1] == joins_at:
                style.mark[1] = self._length
            else:
                style.mark = [start, self._length]
                self._marks.append((style, style.mark))

    def code(self, text: str, kind: str = "code", language: str = "") -> None:
        self.unseen += _HIDDEN.findall(text)
        with self.styled(kind, language=language):
            self.write(with_marks_shown(text))

    def finish(self) -> Formatted:
        spans = [Span(s.kind, start, end, s.url, s.language) for s, (start, end) in self._marks]
        return Formatted("".join(self._pieces), spans)

    def _effective(self) -> list[_Style]:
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


def _blocks(page: _Page, tokens: Sequence[Token]) -> None:
    after_marker = False
    for token in tokens:
        starts_block = token.nesting == 1 or token.type in _WHOLE_BLOCKS
        if token.type == "list_item_open" or token.meta.get("joined"):
            page.gap(1)
        elif starts_block and not (
            after_marker and token.type in ("paragraph_open", "heading_open")
        ):
            page.gap(1 if page.indent else 2)
        after_marker = token.type == "list_item_open"
        match token.type:
            case "inline":
                _inline(page, token.children or [])
            case "heading_open":
                page.styles.append(_Style("bold"))
            case "blockquote_open":
                page.styles.append(_Style("blockquote"))
            case "heading_close" | "blockquote_close":
                page.styles.pop()
            case "list_item_open":
                page.write(f"{token.meta['marker']} ")
                if not token.meta["marker"].startswith(f"{token.info}{token.markup}"):
                    page.unseen.append(token.info)  # a "1." that is shown as a later number
                page.indent += "   "
            case "list_item_close":
                page.indent = page.indent[:-3]
            case "fence" | "code_block":
                _code_block(page, token)
            case "formula":
                page.code(token.content, "pre")
            case "table":
                _table(page, token.meta["rows"])
            case "hr":
                page.write("———")


def _code_block(page: _Page, token: Token) -> None:
    language = token.info.strip()
    if not _LANGUAGE.fullmatch(language):
        page.write(language)
        page.gap(1)
        language = ""
    if code := token.content.removesuffix("\n"):
        page.unseen.append(language)
        page.code(code, "pre", language)


def _inline(page: _Page, tokens: Sequence[Token]) -> None:
    literal: list[bool] = []
    index = 0
    while index < len(tokens):
        token = tokens[index]
        match token.type:
            case "softbreak" | "hardbreak":
                page.gap(1)
            case "code_inline":
                page.code(token.content)
            case "image":
                _link(page, token, token.children or [], follows_operand(tokens, index))
            case "link_open":
                close = next(n for n in range(index, len(tokens)) if tokens[n].type == "link_close")
                _link(page, token, tokens[index + 1 : close], follows_operand(tokens, index))
                index = close
            case "strong_open" | "em_open" | "s_open":
                literal.append(is_literal(tokens, index))
                if literal[-1]:
                    page.write(token.markup)
                else:
                    page.styles.append(_Style(_EMPHASIS[token.tag]))
            case "strong_close" | "em_close" | "s_close":
                if literal.pop():
                    page.write(token.markup)
                else:
                    page.styles.pop()
            case _:
                page.write(token.content)
        index += 1


def _link(page: _Page, token: Token, label: Sequence[Token], is_call: bool) -> None:
    target = str(token.attrGet("href") or token.attrGet("src") or "")
    url = re.sub(r"[\s\"<>\\^`{|}]", lambda char: quote(char[0]), target)
    words = "".join(part.content for part in label)
    linked = any(style.url for style in page.styles)
    if _WEB.fullmatch(url) and len(url.encode()) <= MAX_URL and not linked:
        page.unseen.append(target)
        with page.styled("text_link", url):
            _inline(page, label)
            if is_blank(words):
                page.write(target)
    elif is_call or not target:
        page.write("![" if token.type == "image" else "[")
        _inline(page, label)
        page.write(f"]({target})")
    elif words in ("", target):
        page.unseen.append(words)
        page.code(target)
    else:
        _inline(page, label)
        page.write(" (")
        page.code(target)
        page.write(")")
    if title := token.attrGet("title"):
        page.write(f" ({title})")


def _table(page: _Page, sources: Sequence[Sequence[str]]) -> None:
    """A grid if it is narrow and has no links. Otherwise each row is a few labelled lines."""
    rows = [[parser.inline(cell) for cell in row] for row in sources]
    if grid := _grid(rows):
        page.code(grid[0], "pre")
        page.unseen += grid[1]
        return
    head, *body = rows
    labelled = all(len(cell) <= _LABEL_CHARS for cell in sources[0]) and any(
        len(row) >= len(head) for row in body
    )
    for row in body if labelled else rows:
        for column, cell in enumerate(row):
            if labelled and column < len(head) and head[column]:
                with page.styled("bold"):
                    _inline(page, head[column])
                page.write(": " if cell else ":")
            _inline(page, cell)
            page.gap(1)
        page.gap(2)


def _grid(rows: Sequence[Sequence[Sequence[Token]]]) -> tuple[str, list[str]] | None:
    texts: list[list[str]] = []
    unseen: list[str] = []
    for row in rows:
        texts.append([])
        for cell in row:
            scratch = _Page()
            _inline(scratch, cell)
            shown = scratch.finish()
            # A code block can show neither, and both change what the cell says.
            if any(span.kind in ("text_link", "strikethrough") for span in shown.spans):
                return None
            texts[-1].append(shown.text)
            unseen += scratch.unseen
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
    return "\n".join(line.rstrip() for line in lines), unseen


def _width(text: str) -> int:
    return sum(
        0 if unicodedata.combining(char) else 1 + (unicodedata.east_asian_width(char) in "WF")
        for char in text
    )
