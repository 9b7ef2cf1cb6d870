"""Names the origin of all that goes into a thread, in text that no content can forge."""

import re
import unicodedata
from collections.abc import Mapping
from html import escape

_TAGS = (
    *("channel", "lastword", "notify", "received"),
    *("quote", "attachment", "transcript", "earlier", "sent", "call"),
)
_OPENING = re.compile(r"[<＜﹤]([^<＜﹤]*)")
# Only our own tags are defused, so that code and markup reach the model as they were written.
_OUR_NAME = re.compile(rf"[\W_]*(?:{'|'.join(_TAGS)})(?![\w-])", re.IGNORECASE)


def escape_envelope(text: str) -> str:
    return _OPENING.sub(lambda m: f"&lt;{m[1]}" if _OUR_NAME.match(_as_read(m[1])) else m[0], text)


def element(tag: str, attributes: Mapping[str, object], body: str) -> str:
    """`body` must be defused already, or be made of other elements."""
    pairs = "".join(
        f' {name}="{attribute(value)}"' for name, value in attributes.items() if value is not None
    )
    return f"<{tag}{pairs}>{body}</{tag}>"


def wrap(tag: str, attributes: Mapping[str, object], text: str) -> str:
    return element(tag, attributes, escape_envelope(text))


def attribute(value: object) -> str:
    escaped = escape(str(value), quote=False).replace('"', "&quot;")
    return escape_envelope(" ".join(escaped.splitlines()))


def _as_read(text: str) -> str:
    """With wide letters made plain, and without accents or invisible characters."""
    if text.isascii():
        return text
    # One by one, since sorting a long run of accents takes quadratic time.
    letters = "".join(unicodedata.normalize("NFKD", each) for each in text)
    return "".join(each for each in letters if unicodedata.category(each) not in ("Cf", "Mn"))
