"""Parses Markdown as a coding agent writes it: CommonMark without the rules that drop text."""

import re
from collections.abc import Callable, Sequence
from itertools import groupby

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, blockquote, heading, list_block, table
from markdown_it.rules_inline import StateInline, emphasis, escape, newline, strikethrough
from markdown_it.token import Token

from . import latex
from .emphasis import allow_without_spaces

_BlockRule = Callable[[StateBlock, int, int, bool], bool]

# A bar inside code or after a backslash does not end a cell.
_CELL_PIECE = re.compile(r"\\.|(?<!`)(`+)(?!`).+?(?<!`)\1(?!`)|`+|[^\\`|]+|.")
_ESCAPED_OR_PATH = re.compile(r"\\\\|(\\[^\W_]|[^\W\d]\\\.\w)")
_NEARBY = 200  # how far to look for the ends of a word
_NEVER_MARKUP = frozenset("\n;,%{}^@/?'\":")  # a backslash before one of these is literal
# Lines that only look like a quote, a heading or a list: ">= 5", "> 5 GB", "# of users", "-".
_COMPARISON = re.compile(r">(?:\S|\s*$|\s+[-$€£]?\d++(?![.)] ))")
_NUMBER_SIGN = re.compile(r"#+\s*$|#\s+[a-z]|#\s.*\s#\s*$")
_LONE_SIGN = re.compile(r"[-*]\s*$")
_SUM_OR_DIFF = re.compile(r"[\s>]*(?:[+=×÷]|@@)")


class _Parser(MarkdownIt):
    """A parser that keeps every link as written. The renderer decides which ones stay links."""

    def validateLink(self, url: str) -> bool:
        return True

    def normalizeLink(self, url: str) -> str:
        return url


def _table(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Parse a table into one token with the rows in `meta`.

    The standard rule would drop the cells that have no column heading.
    """
    first = len(state.tokens)
    if not table(state, start, end, silent):
        return False
    if not silent:
        del state.tokens[first:]
        lines = (start, *range(start + 2, state.line))
        state.push("table", "table", 0).meta["rows"] = [
            _cells(latex.line_text(state, line)) for line in lines
        ]
    return True


def _cells(line: str) -> list[str]:
    cells: list[list[str]] = [[]]
    for piece in _CELL_PIECE.finditer(line.strip().removeprefix("|")):
        if piece[0] == "|":
            cells.append([])
        else:
            cells[-1].append(piece[0].replace("\\|", "|"))
    if not cells[-1]:
        cells.pop()
    return ["".join(cell).strip() for cell in cells]


def _escape(state: StateInline, silent: bool) -> bool:
    r"""Parse a backslash escape, but keep the backslashes of a path, pattern or formula.

    Examples are `me\.config`, `\d+\.` and `\(\pi\)`.
    """
    source, at = state.src, state.pos
    if source[at] != "\\" or source[at + 1 : at + 2] in _NEVER_MARKUP:
        return False
    before = re.split(r"\s", source[max(0, at - _NEARBY) : at])[-1]
    if len(before) == _NEARBY:
        before = before.lstrip("\\")  # it may start in the middle of an escaped backslash
    after = re.split(r"\s", source[at : at + _NEARBY], maxsplit=1)[0]
    if any(_ESCAPED_OR_PATH.findall(before + after)):
        return False
    return escape(state, silent)


def _newline(state: StateInline, silent: bool) -> bool:
    """Parse a line break, and keep the next line's indentation, which the standard rule drops."""
    start = state.pos
    if not newline(state, silent):
        return False
    state.pos = start + 1
    return True


def _unless(lookalike: re.Pattern[str], standard_rule: _BlockRule) -> _BlockRule:
    """Wrap a block rule so that it skips the lines that match `lookalike`."""

    def rule(state: StateBlock, start: int, end: int, silent: bool) -> bool:
        return not lookalike.match(latex.line_text(state, start)) and standard_rule(
            state, start, end, silent
        )

    return rule


_PARSER = _Parser("commonmark", {"html": False}).enable(["table", "strikethrough"])
_PARSER.disable(["html_block", "html_inline", "autolink", "entity", "reference", "lheading"])
_ENDS = ["paragraph", "blockquote"]  # the blocks that a rule may interrupt
_PARSER.block.ruler.before("table", "formula", latex.block, {"alt": _ENDS})
_PARSER.block.ruler.at("blockquote", _unless(_COMPARISON, blockquote), {"alt": [*_ENDS, "list"]})
_PARSER.block.ruler.at("heading", _unless(_NUMBER_SIGN, heading), {"alt": _ENDS})
_PARSER.block.ruler.at("list", _unless(_LONE_SIGN, list_block), {"alt": _ENDS})
_PARSER.block.ruler.at("table", _table, {"alt": ["paragraph"]})
_PARSER.inline.ruler.at("escape", _escape)
_PARSER.inline.ruler.before("escape", "formula", latex.inline)
_PARSER.inline.ruler.at("newline", _newline)
_PARSER.inline.ruler.at("emphasis", allow_without_spaces(emphasis.tokenize))
_PARSER.inline.ruler.at("strikethrough", allow_without_spaces(strikethrough.tokenize))


def blocks(source: str) -> list[Token]:
    """Parse Markdown into block tokens, and add hints for rendering lists.

    A list item's `meta["marker"]` is the bullet or number to show. A list with `meta["joined"]`
    continues the line above it, as the lines of a sum do.
    """
    tokens, lines = _PARSER.parse(source), re.split(r"\r\n?|\n", source)
    has_signs: list[bool] = []  # for each line: whether it stands in a sum or a diff
    for _, group in groupby(lines, key=lambda line: not line.strip()):
        run = list(group)
        has_signs += [any(map(_SUM_OR_DIFF.match, run))] * len(run)
    for token in tokens:
        if token.type == "list_item_open" and token.map:
            alone = _LONE_SIGN.match(lines[token.map[0]].lstrip())
            is_bullet = token.markup in "-*" and not has_signs[token.map[0]] and not alone
            token.meta["marker"] = "•" if is_bullet else token.info + token.markup
        elif token.type == "bullet_list_open" and token.map and (first := token.map[0]):
            token.meta["joined"] = has_signs[first - 1]
    for items in _numbered_lists(tokens):
        # A list that uses "1." throughout is renumbered. Any other numbers are kept.
        if all(item.info == "1" for item in items):
            for number, item in enumerate(items, 1):
                item.meta["marker"] = f"{number}{item.markup}"
    return tokens


def _numbered_lists(tokens: Sequence[Token]) -> list[list[Token]]:
    """Return the items of each numbered list, as a reader would group them.

    The parser ends a list at any block that is not indented far enough, such as the bullets or
    the code under an item. Here only prose, a heading, a rule or the end of its parent ends it.
    """
    lists: list[list[Token]] = []
    unfinished: dict[tuple[int, str], list[Token]] = {}  # by the list's level and its delimiter
    for token in tokens:
        if token.type == "list_item_open" and token.info:
            if (key := (token.level - 1, token.markup)) not in unfinished:
                lists.append(unfinished.setdefault(key, []))
            unfinished[key].append(token)
        elif token.type in ("paragraph_open", "heading_open", "hr"):
            unfinished = {key: items for key, items in unfinished.items() if key[0] < token.level}
        elif token.nesting == -1:
            unfinished = {key: items for key, items in unfinished.items() if key[0] <= token.level}
    return lists


def inline(source: str) -> list[Token]:
    """Parse one line of Markdown, such as a table cell, into inline tokens."""
    return _PARSER.parseInline(source)[0].children or []
