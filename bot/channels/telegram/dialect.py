"""Markdown as a coding agent writes it: CommonMark, less the rules that swallow characters."""

import re
from collections.abc import Sequence

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, table
from markdown_it.rules_inline import StateInline, escape
from markdown_it.token import Token

# A bar inside code or after a backslash does not end a cell.
_CELL_PIECE = re.compile(r"\\.|(?<!`)(`+)(?!`).+?(?<!`)\1(?!`)|`+|[^\\`|]+|.")
_ESCAPED_OR_PATH = re.compile(r"\\\\|(\\[^\W_]|[^\W\d]\\\.\w)")
_NEARBY = 200  # how far to look for the ends of a word
_DUNDER = re.compile(r"[a-z][a-z0-9_]*")
_ENDS_OPERAND = re.compile(r"[A-Za-z0-9)\]]")


class _Parser(MarkdownIt):
    """Keeps every link as it was written. The renderer decides which ones Telegram takes."""

    def validateLink(self, url: str) -> bool:
        return True

    def normalizeLink(self, url: str) -> str:
        return url


def _table(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """One token with the rows in `meta`, because the stock rule drops surplus cells."""
    first = len(state.tokens)
    if not table(state, start, end, silent):
        return False
    if not silent:
        del state.tokens[first:]
        lines = (start, *range(start + 2, state.line))
        state.push("table", "table", 0).meta["rows"] = [
            _cells(state.src[state.bMarks[line] + state.tShift[line] : state.eMarks[line]])
            for line in lines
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
    r"""Backslashes stay in a path, a pattern or a formula: `me\.config`, `\d+\.`, `\(\pi\)`."""
    source, at = state.src, state.pos
    if source[at] != "\\":
        return False
    before = re.split(r"\s", source[max(0, at - _NEARBY) : at])[-1]
    if len(before) == _NEARBY:
        before = before.lstrip("\\")  # it may start in the middle of an escaped backslash
    after = re.split(r"\s", source[at : at + _NEARBY], maxsplit=1)[0]
    if any(_ESCAPED_OR_PATH.findall(before + after)):
        return False
    return escape(state, silent)


_PARSER = _Parser("commonmark", {"html": False}).enable(["table", "strikethrough"])
_PARSER.disable(["html_block", "html_inline", "autolink", "entity", "reference"])
_PARSER.block.ruler.at("table", _table, {"alt": ["paragraph"]})
_PARSER.inline.ruler.at("escape", _escape)


def blocks(source: str) -> list[Token]:
    return _PARSER.parse(source)


def inline(source: str) -> list[Token]:
    return _PARSER.parseInline(source)[0].children or []


def follows_operand(tokens: Sequence[Token], index: int) -> bool:
    """As in `2*3*4` and `handlers[name](event)`."""
    return bool(_ENDS_OPERAND.match(_text(tokens, index - 1)[-1:]))


def is_literal(tokens: Sequence[Token], index: int) -> bool:
    """Whether the emphasis that opens here is really arithmetic, a glob or a Python name."""
    before, inside = _text(tokens, index - 1)[-1:], _text(tokens, index + 1)
    match tokens[index].markup:
        case "__":
            return bool(_DUNDER.fullmatch(inside.rstrip("_")))
        case "**" if before == "/" and inside.startswith("/"):
            return True
        case "*" | "_" if before in ("/", ".", "=", "\\") or inside.startswith((*"./)]",)):
            return True
    return follows_operand(tokens, index)


def _text(tokens: Sequence[Token], index: int) -> str:
    return tokens[index].content if index >= 0 and tokens[index].type == "text" else ""
