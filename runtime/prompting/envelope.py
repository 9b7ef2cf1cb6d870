"""Wraps text for the model in XML-like tags, called envelopes, that say where it came from.

Content is escaped so that it cannot close its envelope or forge another.
"""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from html import escape

TAGS = (
    *("channel", "lastword", "notify", "received"),
    *("quote", "attachment", "transcript", "earlier", "sent", "call", "remembered"),
)
_OPENING = re.compile(r"[<＜﹤]([^<＜﹤]*)")
# Only Lastword's own tags are escaped, so that other code and markup reach the model unchanged.
_ENVELOPE_TAG = re.compile(rf"[\W_]*(?:{'|'.join(TAGS)})(?![\w-])", re.IGNORECASE)
_MEMORY_NOTE = re.compile(r'<lastword about="memory">.*?</lastword>\n?', re.DOTALL)


def escape_envelope(text: str) -> str:
    """Escape anything in the text that a model could read as one of the envelope tags."""
    return _OPENING.sub(
        lambda m: f"&lt;{m[1]}" if _ENVELOPE_TAG.match(_normalize(m[1])) else m[0], text
    )


def element(tag: str, attributes: Mapping[str, object], body: str) -> str:
    """Return an element around `body`, which must be escaped already or consist of elements."""
    pairs = "".join(
        f' {name}="{attribute(value)}"' for name, value in attributes.items() if value is not None
    )
    return f"<{tag}{pairs}>{body}</{tag}>"


def wrap(tag: str, attributes: Mapping[str, object], text: str) -> str:
    """Return an element around untrusted text, which is escaped."""
    return element(tag, attributes, escape_envelope(text))


def memory_note(introduction: str, entries: Iterable[str]) -> str:
    """Return the note that gives the model a person's memory."""
    lines = [introduction, *(wrap("remembered", {}, entry) for entry in entries)]
    return element("lastword", {"about": "memory"}, "\n".join(lines))


def without_memory_notes(text: str) -> str:
    return _MEMORY_NOTE.sub("", text)


def attribute(value: object) -> str:
    """Escape a value for use inside an attribute's double quotes, on one line."""
    escaped = escape(str(value), quote=False).replace('"', "&quot;")
    return escape_envelope(" ".join(escaped.splitlines()))


def _normalize(text: str) -> str:
    """Return text as a model may read it: wide letters plain, and no accents or invisibles."""
    if text.isascii():
        return text
    # Normalize each character alone: a long run of accents would take quadratic time to sort.
    letters = "".join(unicodedata.normalize("NFKD", char) for char in text)
    return "".join(char for char in letters if unicodedata.category(char) not in ("Cf", "Mn"))
