"""The `remember` tool, with which the model adds to a person's memory or corrects it."""

from collections.abc import Sequence
from typing import Any

from .. import notices
from ..message_tool import NAMESPACE, BadCall, given_arguments, string_argument
from ..outbox.outbox import Outbox
from ..prompting.envelope import escape_envelope
from ..prompting.templates import PromptTemplates
from ..store.store import Store
from ..types.agent import Tool, ToolCall, ToolResult
from ..types.messages import Address, Inbound, Kind
from .memories import EntryRefused, Memories, as_entry

NAME = "remember"
_ARGUMENTS = ("text", "forget")


class RememberTool:
    """Implements the tool. `offered` is False if the bot has a custom tool of the same name."""

    def __init__(
        self,
        memories: Memories,
        outbox: Outbox,
        store: Store,
        templates: PromptTemplates,
        *,
        offered: bool,
    ) -> None:
        self._memories = memories
        self._outbox = outbox
        self._store = store
        self._templates = templates
        self._offered = offered and memories.enabled

    @property
    def tools(self) -> list[Tool]:
        properties = {name: {"type": "string"} for name in _ARGUMENTS}
        schema = {"type": "object", "properties": properties, "additionalProperties": False}
        return [Tool(NAME, self._templates("memory.tool"), schema)] if self._offered else []

    def handles(self, call: ToolCall) -> bool:
        return self._offered and (call.namespace, call.name) == (NAMESPACE, NAME)

    async def call(self, arguments: Any, address: Address, inputs: Sequence[Inbound]) -> ToolResult:
        """Change the memory for the turn that has this input, and return once that is on disk."""
        if not (person := self._memories.owner(address, inputs)):
            return self._result(False, "not_private")
        if not all(map(_is_persons_own_message, inputs)):
            return self._result(False, "outside_input")
        try:
            result = self._change(address, person, *_parse(arguments))
        except BadCall as bad:
            return self._result(False, "refused", why=bad.invalid(self._templates).why)
        except EntryRefused as refused:
            return self._result(False, "refused", why=notices.words(refused.notice))
        await self._store.commit()
        return result

    def _change(self, address: Address, person: str, text: str, forget: str) -> ToolResult:
        """Make the change and announce it. Nothing is awaited, so the two share one commit.

        A repeat after a crash or a retry finds the change made, and announces nothing.
        """
        entries = self._memories.entries(person)
        if text in entries and (forget == text or forget not in entries):
            return self._result(True, "unchanged")
        if forget and forget not in entries:
            return self._result(False, "unknown_entry")
        added = None
        if text:
            added = self._memories.add(person, text, replacing=forget)
        else:
            self._memories.remove(person, forget)
        # The announcements belong to no turn, because a stop or a restart drops a turn's notices.
        if forget:
            self._outbox.notify(address, notices.plain("memory_removed", entry=forget), silent=True)
        if added:
            self._outbox.notify(address, notices.plain("memory_saved", entry=added), silent=True)
        return self._result(True, "changed")

    def _result(self, ok: bool, key: str, **slots: object) -> ToolResult:
        return ToolResult(ok, escape_envelope(self._templates(f"memory.{key}", **slots)))


def _is_persons_own_message(inbound: Inbound) -> bool:
    """A job does not count: the model wrote its text, perhaps at an outside event's request."""
    return inbound.kind is Kind.MESSAGE and "forwarded_from" not in inbound.meta


def _parse(arguments: Any) -> tuple[str, str]:
    """Return the entry to save and the entry to forget. One of them may be empty."""
    given = given_arguments(arguments, _ARGUMENTS)
    text, forget = (as_entry(string_argument(given, name)) for name in _ARGUMENTS)
    if not (text or forget):
        raise BadCall("missing", name="text")
    return text, forget
