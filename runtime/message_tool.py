"""Defines the `message` tool, through which the model speaks, and parses each call of it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

from .config import DeliveryMode
from .prompting.templates import PromptTemplates
from .types.agent import Tool, ToolCall
from .types.messages import Address, Edit, Intent, OutboundMessage, React, ReleasedBy, Send
from .utils import limits
from .utils.citations import strip_citations
from .utils.file_links import shorten_file_links
from .utils.secrets import scrub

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
    """A valid call that sends or edits a message, or reacts to one."""

    target: Address
    outbound: OutboundMessage  # two calls with the same text and files count as one send
    final: bool | None = None  # only the turn machine reads this. It never reaches a channel

    def with_short_file_links(self, folder: str) -> "MessageCall":
        if isinstance(self.outbound, React) or not self.outbound.text:
            return self
        text = shorten_file_links(self.outbound.text, folder)
        return replace(self, outbound=replace(self.outbound, text=text))


@dataclass(frozen=True, slots=True)
class Skip:
    """A call with which the model asks to end the turn without a message."""


@dataclass(frozen=True, slots=True)
class InvalidCall:
    """A call whose arguments were refused."""

    why: str  # a sentence that the model can act on


ParsedCall = MessageCall | Skip | InvalidCall


@dataclass(frozen=True, slots=True)
class DeliveryRules:
    """The settings that decide which of a turn's messages is its final answer."""

    source: Address  # the turn's conversation
    mode: DeliveryMode = DeliveryMode.MESSAGE_TOOL_ONLY
    strict: bool = False  # an omitted `final` is progress
    private: bool = True  # the conversation is a private chat

    def classify(self, call: MessageCall) -> tuple[Intent, ReleasedBy | None]:
        """Return a call's intent and, for a final, how it will release the turn."""
        if call.target != self.source:
            return Intent.CROSS_CHAT, None
        if not isinstance(call.outbound, Send) or self.mode is DeliveryMode.AUTOMATIC:
            return Intent.PROGRESS, None
        if call.final is True:
            return Intent.FINAL, ReleasedBy.EXPLICIT_FINAL
        if call.final is None and not self.strict:
            return Intent.FINAL, ReleasedBy.OMITTED_FINAL
        return Intent.PROGRESS, None


class BadCall(Exception):
    """A tool call has bad arguments. `key` is the section of prompts/results.md that says why."""

    def __init__(self, key: str, **slots: object) -> None:
        self.key, self.slots = key, slots

    def invalid(self, templates: PromptTemplates) -> InvalidCall:
        return InvalidCall(templates(f"results.{self.key}", **self.slots))


def given_arguments(arguments: Any, known: Collection[str]) -> dict[str, Any]:
    """Return the arguments of a built-in tool's call that are not empty, or raise `BadCall`."""
    if not isinstance(arguments, dict):
        raise BadCall("not_an_object")
    given = {name: value for name, value in arguments.items() if value not in (None, "", [])}
    if unknown := sorted(given.keys() - known):
        raise BadCall("unknown_argument", name=unknown[0][:40], known=", ".join(known))
    return given


def string_argument(given: dict[str, Any], name: str) -> str:
    """Return an argument, or "" if it was left out. Raise `BadCall` if it is not a string."""
    if not isinstance(value := given.get(name, ""), str):
        raise BadCall("wrong_type", name=name, kind="a string")
    return value


def is_message(call: ToolCall) -> bool:
    return (call.namespace, call.name) == (NAMESPACE, NAME)


def _arguments(mode: DeliveryMode) -> list[str]:
    return [
        name for name in _ARGUMENTS if name != "final" or mode is DeliveryMode.MESSAGE_TOOL_ONLY
    ]


def tool(mode: DeliveryMode, templates: PromptTemplates, address_form: str) -> Tool:
    """Return the tool's definition. In automatic mode, it has no `final` argument."""
    properties = {
        name: _ARGUMENTS[name] | {"description": templates(f"tool.{name}", address=address_form)}
        for name in _arguments(mode)
    }
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    only_way = templates("tool.only_way") if mode is DeliveryMode.MESSAGE_TOOL_ONLY else ""
    return Tool(NAME, templates("tool.tool", only_way=only_way).strip(), schema)


def parse(
    arguments: Any,
    mode: DeliveryMode,
    source: Address,
    resolve: Callable[[Address], Address | None],
    address_form: str,
) -> MessageCall | Skip:
    """Parse a call's arguments, or raise `BadCall`. File paths are not checked here.

    `resolve` returns None for a target that is not allowed. `address_form` describes the syntax
    of an address, for the error.
    """
    if mode is DeliveryMode.AUTOMATIC and isinstance(arguments, dict):
        arguments = arguments | {"final": None}  # The tool has no such argument, so it is ignored.
    given = given_arguments(arguments, _arguments(mode))
    if not isinstance(final := given.get("final"), bool | None):
        raise BadCall("wrong_type", name="final", kind="true or false")

    outbound: OutboundMessage
    match given.get("action", "send"):
        case "skip":
            return Skip()
        case "send":
            reply_to = _id(given, "reply_to") if "reply_to" in given else None
            files = _files(given)
            outbound = Send(
                _text(given, "text") if "text" in given or not files else "", files, reply_to
            )
        case "edit":
            outbound = Edit(_id(given, "message_id"), _text(given, "text"))
        case "react":
            outbound = React(_id(given, "message_id"), _text(given, "emoji"))
        case _:
            raise BadCall("wrong_type", name="action", kind="send, react, edit or skip")
    target = _target(given, resolve, address_form) if "target" in given else source
    return MessageCall(target, outbound, final)


def _text(given: dict[str, Any], name: str) -> str:
    value = string_argument(given, name)
    if len(value) > limits.SEND_CHARS:
        raise BadCall("too_long", limit=f"{limits.SEND_CHARS:,}")
    # Masked here too, so that a repeat still equals the stored send after a restart.
    if not (value := scrub(strip_citations(value))).strip():
        raise BadCall("missing", name=name)
    return value


def _id(given: dict[str, Any], name: str) -> str:
    return str(given[name]) if type(given.get(name)) is int else _text(given, name).strip()


def _files(given: dict[str, Any]) -> tuple[str, ...]:
    files = given.get("files", [])
    if not isinstance(files, list) or not all(isinstance(path, str) for path in files):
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
