"""Matrix has no buttons, so a message numbers its choices, and carries their data unseen."""

from collections.abc import Sequence

from ...runtime.types.chat_syntax import number_choices
from ...runtime.types.messages import Button
from ...runtime.utils.secrets import scrub
from . import html
from .client import Json

CHOICES = "lastword.choices"  # in a message's content: each choice's data
PASSING = "lastword.passing"  # a status or a toast, which leaves the choices before it open
KEYCAPS = [f"{digit}\ufe0f\u20e3" for digit in range(1, 10)]
_LABEL_CHARS = 100


def offered(content: Json, buttons: Sequence[Button]) -> Json:
    if not buttons:
        return content
    lines = number_choices(map(label, buttons))
    text = "\n".join([*lines, "", "Send a number, or react with it."])
    return html.with_lines(content, text) | {CHOICES: [each.data for each in buttons]}


def label(button: Button) -> str:
    """On one line, so that it cannot pass for another choice."""
    return " ".join(scrub(button.label).split())[:_LABEL_CHARS]


def chosen(message: Json, number: int) -> str | None:
    data = message["content"].get(CHOICES, ())
    return str(data[number - 1]) if 0 < number <= len(data) else None
