"""Tells emphasis from arithmetic, globs and names, in any script."""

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


def in_any_script(stock: Rule) -> Rule:
    """CommonMark wants a space after bold that ends in punctuation, and many scripts have none."""

    def rule(state: StateInline, silent: bool) -> bool:
        start, known = state.pos, len(state.delimiters)
        if not stock(state, silent):
            return False
        run = state.src[start : state.pos]
        before = state.src[start - 1] if start else " "
        after = state.src[state.pos] if state.pos < state.posMax else " "
        if run[0] == "_" or before.isspace() or after.isspace():
            return True
        foreign = not (before + after).isascii()
        ends_label = len(run) > 1 and before in ":!?."
        for delimiter in state.delimiters[known:]:
            delimiter.open |= foreign and unicodedata.category(after) != "Pe"
            delimiter.close |= (foreign or ends_label) and unicodedata.category(before) != "Ps"
        return True

    return rule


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
        case "**" | "~~" if _UNSPACED.match(inside):
            return False
        case "*" | "_" if before in ("/", ".", "=", "\\") or inside.startswith((*"./)]",)):
            return True
        # 长*宽*高 is a product. Italics can look the same, but missing them loses less.
        case "*" if (
            before.isalnum() and inside.isalnum() and _text(tokens, index + 3)[:1].isalnum()
        ):
            return True
    return follows_operand(tokens, index)


def _text(tokens: Sequence[Token], index: int) -> str:
    is_text = 0 <= index < len(tokens) and tokens[index].type == "text"
    return tokens[index].content if is_text else ""
