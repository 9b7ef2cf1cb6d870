"""An approval as the chat shows it."""

from collections.abc import Sequence

from ..utils.text import code_block, escape_invisible, escape_markdown

Details = Sequence[tuple[str, str]]  # each with its label

_LINE_CHARS = 200


def request_text(title: str, details: Details) -> str:
    lines = (_detail(label, escape_invisible(text)) for label, text in details)
    return "\n".join([f"**{escape_markdown(title)}**", *lines])


def plain_text(title: str, details: Details) -> str:
    return "\n".join([title, *(f"{label}: {text}" for label, text in details)])


def _detail(label: str, text: str) -> str:
    """As code either way, so that nothing in it becomes a link or passes for another line."""
    if len(text) <= _LINE_CHARS and text == text.strip() and not {*text} & {*"`\n\t"}:
        return f"{label}: `{text}`"
    return f"{label}:\n{code_block(text)}"
