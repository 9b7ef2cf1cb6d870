"""Turns a model's prose into the answer, for a model that has not used the `message` tool.

Such a model often imitates its input: it wraps the answer in Lastword's envelopes, or it writes the
tool call as JSON. Neither is meant for a person, and an envelope may hold the bot's instructions.
"""

import re
from typing import Any

from ..prompting.envelope import TAGS
from ..utils import safe_json

_CODE = r"(?P<code>```.*?(?:```|\Z)|`[^`\n]*`)"
# Most envelopes go with their content. One that is never closed runs to the end.
_INTERNAL_TAGS = "|".join(tag for tag in TAGS if tag not in ("channel", "sent"))
_INTERNAL = rf"<(?P<tag>{_INTERNAL_TAGS})(?:\s[^<>]*)?(?<!/)>.*?(?:</(?P=tag)>|\Z)"
# Any other tag goes alone, and what it encloses is the answer.
_WRAPPER = rf"</?(?:{'|'.join(TAGS)}|tool_call)(?:\s[^<>]*)?>"
_MARKUP = re.compile(f"{_CODE}|{_INTERNAL}|{_WRAPPER}", re.DOTALL)
_NAMES_MESSAGE_TOOL = re.compile(r'"name"\s*:\s*"(?:\w{1,20}[._]{1,2})?message"')
_FENCE = re.compile(r"\A```\w*|```\Z")


def readable(prose: str) -> str:
    """Return the part of the prose that answers the person, or "" if there is none."""
    text = _without_envelopes(prose)
    bare = _FENCE.sub("", text).strip()
    value = _json_object(bare)
    if _NAMES_MESSAGE_TOOL.search(bare) and '"arguments"' in bare:
        return _final_text(value.get("arguments"))
    if bare.startswith("{") and bare.endswith("}"):
        if value.keys() >= {"name", "arguments"}:  # a call of another tool, which never ran
            return ""
        if value.keys() >= {"text", "final"}:
            return _final_text(value)
    return text


def _without_envelopes(text: str) -> str:
    return _MARKUP.sub(lambda match: match["code"] or "", text).strip()


def _json_object(text: str) -> dict[str, Any]:
    """Parse the text between the outermost braces. Return {} if it is not JSON."""
    try:
        braced = text[text.index("{") : text.rindex("}") + 1]
        value: dict[str, Any] = safe_json.loads(braced.encode())
    except ValueError:
        return {}
    return value


def _final_text(arguments: object) -> str:
    """Return the text of a `message` call, unless it is progress or is meant for another chat."""
    match arguments:
        case {"final": False} | {"target": str()}:
            return ""
        case {"text": str(text)}:
            return _without_envelopes(text)
    return ""
