"""Names the origin of all that goes into a thread, in text that no content can forge."""

import re
from collections.abc import Mapping
from html import escape

_TAGS = ("channel", "lastword", "notify", "quote", "attachment", "transcript", "earlier", "sent")
_INVISIBLE = r"[\u00ad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]*"
_NAMES = "|".join(_INVISIBLE.join(tag) for tag in _TAGS)
# Only our own tags are defused, so that code and markup reach the model as they were written.
_OUR_TAG = re.compile(rf"[<＜](?=[\W_]{{0,16}}?(?:{_NAMES})(?![\w-]))", re.IGNORECASE)


def defuse(text: str) -> str:
    return _OUR_TAG.sub("&lt;", text)


def element(tag: str, attributes: Mapping[str, object], body: str) -> str:
    """`body` must be defused already, or be made of other elements."""
    pairs = "".join(
        f' {name}="{_attribute(value)}"' for name, value in attributes.items() if value is not None
    )
    return f"<{tag}{pairs}>{body}</{tag}>"


def wrap(tag: str, attributes: Mapping[str, object], text: str) -> str:
    return element(tag, attributes, defuse(text))


def _attribute(value: object) -> str:
    return " ".join(escape(str(value), quote=False).replace('"', "&quot;").splitlines())
