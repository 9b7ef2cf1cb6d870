"""Decides whether `*`, `_` and `~~` mean emphasis, or belong to arithmetic, a glob or a name."""

import re
import unicodedata
from collections.abc import Callable, Sequence

from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

Rule = Callable[[StateInline, bool], bool]

_DUNDER = re.compile(r"[a-z][a-z0-9_]*")
_ENDS_OPERAND = re.compile(r"[A-Za-z0-9Α-ω²³)\]]")
# Thai, Lao, Tibetan, Burmese, Khmer, Chinese, Japanese and Korean join words with no space.
_UNSPACED = re.compile(r"[\u0e00-\u109f\u1780-\u17ff\u3000-\u9fff\uac00-\ud7af\uff00-\uffef]")


def allow_without_spaces(standard_rule: Rule) -> Rule:
    """Wrap an emphasis rule so that it also works in scripts that use no spaces.

    CommonMark requires a space after bold text that ends in punctuation.
    """

    def rule(state: StateInline, silent: bool) -> bool:
        start, known = state.pos, len(state.delimiters)
        if not standard_rule(state, silent):
            return False
        run = state.src[start : state.pos]
        before = state.src[start - 1] if start else " "
        after = state.src[state.pos] if state.pos < state.posMax else " "
        if run[0] == "_" or before.isspace() or after.isspace():
            return True
        non_ascii = not (before + after).isascii()
        ends_label = len(run) > 1 and before in ":!?."
        for delimiter in state.delimiters[known:]:
            delimiter.open |= non_ascii and unicodedata.category(after) != "Pe"
            delimiter.close |= (non_ascii or ends_label) and unicodedata.category(before) != "Ps"
        return True

    return rule


def follows_operand(tokens: Sequence[Token], index: int) -> bool:
    """Return whether the token directly follows an operand, as in `2*3*4` or `f[name](x)`."""
    return bool(_ENDS_OPERAND.match(_text(tokens, index - 1)[-1:]))


def is_literal(tokens: Sequence[Token], index: int) -> bool:
    """Return whether the emphasis that opens here is really arithmetic, a glob or a Python name."""
    before, inside = _text(tokens, index - 1)[-1:], _text(tokens, index + 1)
    match tokens[index].markup:
        case "__":
            return bool(_DUNDER.fullmatch(inside.rstrip("_")))
        case "**" if before == "/" and inside.startswith("/"):
            return True
        case "**" | "~~" if _UNSPACED.match(inside):
            return False
        case "*" | "_" if before in ("/", ".", "=", "\\") or inside.startswith((*"./)]",)):
            return True
        # 长*宽*高 is a product. Italics can look the same, but it is safer to keep the stars.
        case "*" if (
            before.isalnum() and inside.isalnum() and _text(tokens, index + 3)[:1].isalnum()
        ):
            return True
    return follows_operand(tokens, index)


def _text(tokens: Sequence[Token], index: int) -> str:
    """Return the content of the token at `index` if it is plain text, and otherwise ""."""
    is_text = 0 <= index < len(tokens) and tokens[index].type == "text"
    return tokens[index].content if is_text else ""
