"""Renders Markdown for a terminal, with the same lossless parser that the other channels use."""

from rich.console import Console
from rich.text import Text

from ..markdown.rendering import render

_STYLES = {
    "bold": "bold",
    "italic": "italic",
    "strikethrough": "strike",
    "code": "cyan",
    "pre": "cyan",
    "blockquote": "dim",
    "text_link": "underline",
}


def styled(markdown: str) -> str:
    """Return the text with terminal escape codes, and with each link's target written out."""
    formatted = render(markdown, tabs=True)
    text = Text(formatted.text)
    for span in formatted.spans:
        text.stylize(_STYLES[span.kind], span.start, span.end)
    for span in reversed(formatted.spans):
        if span.url and span.url != formatted.text[span.start : span.end]:
            text = text[: span.end] + span.target + text[span.end :]
    console = Console()
    with console.capture() as captured:
        console.print(text, soft_wrap=True, end="")
    return captured.get()
