"""Provides Markdown parser rules that leave LaTeX formulas exactly as they were written."""

import re

from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline

_MAX_LINES = 60  # limits the search for the end, so that unclosed formulas stay cheap
_MAX_CHARS = 400
_OPENING = re.compile(r"\\\[|\$\$|\\begin\{[a-zA-Z*]+\}")
_INLINE = re.compile(
    r"\\\((?P<round>[^`]+?)\\\)|\\\[(?P<square>[^`]+?)\\\]|\$\$(?P<double>[^`]+?)\$\$"
    # Prices and shell variables have dollars too, and there may be real Markdown between them.
    r"|\$(?!\s)(?P<single>(?:(?!\*\*|\]\()[^`$\n])+)(?<![\s(\[*_])\$(?![A-Za-z0-9{(])"
)
# If every symbol is escaped, the text is Markdown such as \[1\] or $a\_b$, and not a formula.
_ESCAPED = re.compile(r"(?:\\[\\`*_\[\]<>~|#&!]|[^\\`*_\[\]<>~|#&!])*+")


def block(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Parse a formula that opens at the start of one line and closes on a later line."""
    first = line_text(state, start)
    if state.is_code_block(start) or not (opening := _OPENING.match(first)):
        return False
    closing = {"\\[": "\\]", "$$": "$$"}.get(opening[0]) or opening[0].replace("begin", "end", 1)
    if closing in first[opening.end() :]:
        return False
    for last in range(start + 1, min(end, start + _MAX_LINES)):
        if (text := line_text(state, last)).startswith("```"):
            return False
        if closing in text:
            if not silent:
                formula = state.getLines(start, last + 1, state.blkIndent, False)
                state.push("formula", "", 0).content = formula.strip()
                state.line = last + 1
            return True
    return False


def inline(state: StateInline, silent: bool) -> bool:
    """Parse a formula within a line, and keep it as plain text."""
    found = _INLINE.match(state.src, state.pos, min(state.posMax, state.pos + _MAX_CHARS))
    if not found or (not found["round"] and _ESCAPED.fullmatch(found[found.lastgroup or 0])):
        return False
    if not silent:
        state.pending += found[0]
    state.pos = found.end()
    return True


def line_text(state: StateBlock, number: int) -> str:
    """Return a source line without its indentation or its list and quote markers."""
    return state.src[state.bMarks[number] + state.tShift[number] : state.eMarks[number]]
