"""The `message` tool: its schema in each mode, and a call parsed into (what to send, `final`)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .config import DeliveryMode
from .prompting.templates import PromptTemplates
from .types.agent import Tool
from .types.messages import Address, Edit, Intent, OutboundMessage, React, ReleasedBy, Send
from .utils import limits
from .utils.citations import strip_citations

NAMESPACE = "chat"
NAME = "message"

_TEXT = {"type": "string"}
_ARGUMENTS: dict[str, dict[str, Any]] = {
    "action": {"type": "string", "enum": ["send", "react", "edit", "skip"]},
    "text": _TEXT,
    "final": {"type": "boolean"},
    "target": _TEXT,
    "files": {"type": "array", "items": _TEXT},
    "reply_to": _TEXT,
    "message_id": _TEXT,
    "emoji": _TEXT,
}


@dataclass(frozen=True, slots=True)
class MessageCall:
    target: Address
    speech: OutboundMessage  # what a channel gets, and the send's identity
    final: bool | None = None  # for the turn machine alone


@dataclass(frozen=True, slots=True)
class Skip:
    pass


@dataclass(frozen=True, slots=True)
class InvalidCall:
    why: str  # a sentence that the model can act on


ParsedCall = MessageCall | Skip | InvalidCall


@dataclass(frozen=True, slots=True)
class DeliveryRules:
    source: Address
    mode: DeliveryMode = DeliveryMode.MESSAGE_TOOL_ONLY
    strict: bool = False  # an omitted `final` is progress
    private: bool = True

    def classify(self, call: MessageCall) -> tuple[Intent, ReleasedBy | None]:
        """What a call is, and what releases the turn once it is confirmed."""
        if call.target != self.source:
            return Intent.CROSS_CHAT, None
        if not isinstance(call.speech, Send) or self.mode is DeliveryMode.AUTOMATIC:
            return Intent.PROGRESS, None
        if call.final is True:
            return Intent.FINAL, ReleasedBy.EXPLICIT_FINAL
        if call.final is None and not self.strict:
            return Intent.FINAL, ReleasedBy.OMITTED_FINAL
        return Intent.PROGRESS, None


class BadCall(Exception):
    """Names a section of prompts/results.md, and fills its slots."""

    def __init__(self, key: str, **slots: object) -> None:
        self.key, self.slots = key, slots

    def invalid(self, templates: PromptTemplates) -> InvalidCall:
        return InvalidCall(templates(f"results.{self.key}", **self.slots))


def _arguments(mode: DeliveryMode) -> list[str]:
    return [
        name for name in _ARGUMENTS if name != "final" or mode is DeliveryMode.MESSAGE_TOOL_ONLY
    ]


def tool(mode: DeliveryMode, templates: PromptTemplates, address_form: str) -> Tool:
    properties = {
        name: _ARGUMENTS[name] | {"description": templates(f"tool.{name}", address=address_form)}
        for name in _arguments(mode)
    }
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    return Tool(NAME, templates("tool.tool"), schema)


def parse(
    arguments: Any,
    mode: DeliveryMode,
    source: Address,
    resolve: Callable[[Address], Address | None],
    address_form: str,
) -> MessageCall | Skip:
    """Raises `BadCall`. The paths of files are still the model's own."""
    if not isinstance(arguments, dict):
        raise BadCall("not_an_object")
    given = {name: value for name, value in arguments.items() if value not in (None, "", [])}
    if unknown := sorted(given.keys() - _ARGUMENTS.keys()):
        raise BadCall("unknown_argument", name=unknown[0][:40], known=", ".join(_arguments(mode)))
    final = given.get("final") if mode is DeliveryMode.MESSAGE_TOOL_ONLY else None
    if not isinstance(final, bool | None):
        raise BadCall("wrong_type", name="final", kind="true or false")

    speech: OutboundMessage
    match given.get("action", "send"):
        case "skip":
            return Skip()
        case "send":
            reply_to = _id(given, "reply_to") if "reply_to" in given else None
            files = _files(given)
            speech = Send(
                _text(given, "text") if "text" in given or not files else "", files, reply_to
            )
        case "edit":
            speech = Edit(_id(given, "message_id"), _text(given, "text"))
        case "react":
            speech = React(_id(given, "message_id"), _text(given, "emoji"))
        case _:
            raise BadCall("wrong_type", name="action", kind="send, react, edit or skip")
    target = _target(given, resolve, address_form) if "target" in given else source
    return MessageCall(target, speech, final)


def _text(given: dict[str, Any], name: str) -> str:
    value = given.get(name, "")
    if not isinstance(value, str):
        raise BadCall("wrong_type", name=name, kind="a string")
    if len(value) > limits.SEND_CHARS:
        raise BadCall("too_long", limit=f"{limits.SEND_CHARS:,}")
    if not (value := strip_citations(value)).strip():
        raise BadCall("missing", name=name)
    return value


def _id(given: dict[str, Any], name: str) -> str:
    return str(given[name]) if type(given.get(name)) is int else _text(given, name).strip()


def _files(given: dict[str, Any]) -> tuple[str, ...]:
    files = given.get("files", [])
    if not isinstance(files, list) or not all(isinstance(each, str) for each in files):
        raise BadCall("wrong_type", name="files", kind="a list of paths")
    if len(files) > limits.SEND_FILES:
        raise BadCall("too_many_files", limit=limits.SEND_FILES)
    return tuple(files)


def _target(
    given: dict[str, Any], resolve: Callable[[Address], Address | None], address_form: str
) -> Address:
    try:
        target = resolve(Address.parse(_text(given, "target")))
    except ValueError:
        raise BadCall("wrong_type", name="target", kind=address_form) from None
    if target is None:
        raise BadCall("target_not_allowed")
    return target
