"""Builds everything that the model reads: instructions, tools, input, notes and transcripts."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from .. import message_tool
from ..config import AgentOptions
from ..events.event import looks_like
from ..store.records import ConversationState, InboxItem
from ..store.tool_calls import CallRecord
from ..types.agent import Input, McpTools, Setup, Tool, Toolset
from ..types.agent_base import Agent
from ..types.channel import Channel
from ..types.messages import Attachment, Inbound, Kind, Media
from ..utils.clock import Clock
from ..utils.text import shortened
from ..utils.times import format_time
from ..workspace.attachment_files import short_path
from .envelope import element, escape_envelope, memory_note, wrap
from .templates import PromptTemplates

SEED_CHARS = 24_000  # of the transcript that a new thread starts with
EXCERPT_CHARS = 4_000
RECOVERY_CALLS = 20  # how many of the latest tool calls a recovery note lists
FRESH_S = 60  # a message's timestamp this recent also tells the model the time
TITLE_CHARS = 60
_NOTE_IDS = 2**40  # the ids of notes start here, above those of the inbox
_ASSISTANT_MARK = "assistant-"  # begins the fingerprint of a thread of the assistant profile


class PromptBuilder:
    """Turns the settings, the templates and each input into text for the model."""

    def __init__(
        self,
        options: AgentOptions,
        templates: PromptTemplates,
        tools: Sequence[Tool],
        mcp_tools: McpTools | None,
        clock: Clock,
    ) -> None:
        self._mode = options.delivery
        self._assistant = options.is_assistant
        self.extra_instructions = options.instructions  # a reload changes it
        self._templates = templates
        self._tools = tools
        self._mcp_tools = mcp_tools
        self._zone = options.zone
        self._clock = clock

    def setup(
        self, state: ConversationState, agent: Agent, channel: Channel, workspace: Path
    ) -> tuple[Setup, str]:
        """Return the setup for a conversation's next run, and its fingerprint.

        The fingerprint covers all that is fixed when a thread opens, so a changed one means that
        the thread is outdated.
        """
        templates = self._templates
        # The rule of delivery comes first, because it overrides the agent's own prompt.
        paragraphs = [templates(self._mode), templates("chat", channel=channel.name), agent.prompt]
        instructions = "\n\n".join(filter(None, [*paragraphs, self.extra_instructions]))
        message = message_tool.tool(self._mode, templates, channel.address_form)
        built_in = Toolset(
            message_tool.NAMESPACE, templates("tool.namespace"), (message, *self._tools)
        )
        toolsets = (built_in, *(self._mcp_tools.toolsets() if self._mcp_tools else ()))
        fixed = repr((instructions, toolsets, str(workspace)))
        fingerprint = hashlib.sha256(fixed.encode()).hexdigest()[:16]
        if self._assistant:
            fingerprint = _ASSISTANT_MARK + fingerprint
        # A thread stays in its profile. A coding thread's history is full of the machine's facts.
        same_profile = (state.fingerprint or "").startswith(_ASSISTANT_MARK) == self._assistant
        thread = state.thread if state.agent == agent.name and same_profile else None
        setup = Setup(
            thread,
            workspace,
            instructions,
            toolsets,
            model=state.model,
            effort=state.effort,
            grants=state.grants,
            outdated=thread is not None and state.fingerprint != fingerprint,
            conversation=str(state.address),
            assistant=self._assistant,
        )
        return setup, fingerprint

    def add_timestamp(self, inbound: Inbound) -> Inbound:
        """Add to a person's message the time at which it was received.

        Do this before storing it. A thread recognizes input that it already holds by its exact
        text, so the text must be the same after a restart.
        """
        if inbound.kind is not Kind.MESSAGE:
            return inbound
        return replace(inbound, received=format_time(self._clock.now(), self._zone))

    def input(self, item: InboxItem) -> Input:
        """Wrap an inbox item in its envelope, as input for the model."""
        inbound = item.inbound
        reserved = {"sender": inbound.sender, "message_id": inbound.message_id}
        if inbound.kind is Kind.EVENT and inbound.person:
            del reserved["sender"]  # a background command's output is not its owner's words
        source = inbound.source
        if inbound.kind is Kind.EVENT and looks_like(source, inbound.conversation.channel):
            source = f"event:{source}"  # an event must not pass for a person's message
        attributes: dict[str, object] = {"source": source}
        attributes |= {name: value for name, value in inbound.meta.items() if name != "source"}
        attributes |= {name: value for name, value in reserved.items() if value is not None}
        body = [
            wrap("quote", {}, inbound.quote) if inbound.quote else "",
            escape_envelope(inbound.text),
            *map(self._attachment, inbound.attachments),
        ]
        images = (file.path for file in inbound.attachments if file.media is Media.IMAGE)
        text = element("channel", attributes, "\n".join(filter(None, body)))
        if inbound.received:
            text += "\n" + wrap("received", {}, inbound.received)
        if inbound.goes_ahead:
            text += "\n" + self.note("go_ahead")
        if inbound.permission:
            text += "\n" + self.note("allowed_late", request=inbound.permission.request)
        files = tuple(file.path for file in inbound.attachments if file.path)
        return Input(item.id, text, tuple(filter(None, images)), inbound.key, inbound.skill, files)

    def as_continuation(self, model_input: Input) -> Input:
        """Add a note that this input is the rest of the previous message."""
        return replace(model_input, text=f"{model_input.text}\n{self.note('rest')}")

    def time_of_day(self, items: Iterable[InboxItem]) -> str:
        """Return a note with the current time, or "" if a recent message already carries it.

        The time is not in the instructions, where it would defeat the provider's prompt cache.
        """
        now = self._clock.now()
        dated = (item for item in items if item.inbound.received and not item.inbound.repeats)
        if any(abs(now - (item.received_at or 0)) < FRESH_S for item in dated):
            return ""
        return element(
            "lastword", {}, self._templates("notes.now", time=format_time(now, self._zone))
        )

    def note(self, key: str, **slots: object) -> str:
        """Return a note from the runtime to the model, from a section of prompts/notes.md."""
        escaped = {name: escape_envelope(str(value)) for name, value in slots.items()}
        return element("lastword", {}, self._templates(f"notes.{key}", **escaped))

    def note_as_input(self, key: str) -> Input:
        """Return a note that can be steered into a run, under an id that no thread holds yet."""
        return Input(2 * _NOTE_IDS + int.from_bytes(os.urandom(5)), self.note(key))

    def last_turn_note(self, notes: str, turn: int) -> Input:
        """Return a note about the previous turn, as an input with a fixed id.

        Each line of `notes` is a key of notes.md, which may be followed by the names of files.
        A thread accepts an id only once, even if a crash makes the bot send it again. Repeated
        later, "your last answer did arrive" would be about the wrong answer.
        """
        parts = (line.partition(" ") for line in notes.split("\n"))
        text = "\n".join(self.note(key, files=files) for key, _, files in parts)
        return Input(_NOTE_IDS + turn, text)

    def memory(self, entries: Sequence[str]) -> str:
        """Return the note that holds a person's memory."""
        introduction = self._templates("memory.note" if entries else "memory.note_empty")
        return memory_note(introduction, entries)

    def reminder(self) -> str:
        """Return the note for a model that ended its run without answering."""
        return self.note(f"reminder_{self._mode}")

    def recovery(
        self, sent: Sequence[str], jobs: str = "", calls: Sequence[CallRecord] = ()
    ) -> str:
        """Return the note that tells the model what an interrupted turn has already done."""
        lines = [
            self._templates("notes.recovery"),
            self._templates("notes.recovery_sent" if sent else "notes.recovery_unsent"),
            *(wrap("sent", {}, _excerpt(text, 500)) for text in sent),
            *filter(None, [jobs]),
        ]
        if calls:
            lines.append(self._templates("notes.recovery_calls"))
            lines.extend(map(_call_element, calls[-RECOVERY_CALLS:]))
        return element("lastword", {}, "\n".join(lines))

    def _attachment(self, attachment: Attachment) -> str:
        path = attachment.path
        if path and self._assistant:
            path = short_path(Path(path))
        attributes = {"kind": attachment.media, "name": attachment.name, "path": path}
        if attachment.transcript is not None:
            return element("attachment", attributes, wrap("transcript", {}, attachment.transcript))
        return wrap("attachment", attributes, attachment.problem or attachment.text or "")

    def transcript(self, messages: Sequence[tuple[str | None, str | None, str]]) -> str:
        """Return as many of the latest messages as fit, to give a new thread its history.

        Each message is a source, a sender and a text, oldest first. The bot's own have no source.
        """
        lines: list[str] = []
        remaining = SEED_CHARS
        for source, sender, text in reversed(messages):
            excerpt = _excerpt(text, EXCERPT_CHARS)
            if (remaining := remaining - len(excerpt)) < 0:
                break
            origin = {"source": source, "sender": sender}
            lines.append(wrap("earlier", origin, excerpt) if source else wrap("sent", {}, excerpt))
        if not lines:
            return ""
        return element("lastword", {}, "\n".join([self._templates("notes.seed"), *reversed(lines)]))


def title(items: Iterable[InboxItem]) -> str:
    """Return a short title for a thread, from the first words of its input."""
    texts = []
    for item in items:
        texts.append(item.inbound.text)
        texts += [file.transcript or file.name for file in item.inbound.attachments]
    return shortened(" ".join(texts), TITLE_CHARS)


def _call_element(record: CallRecord) -> str:
    attributes = {"tool": record.name, "outcome": record.outcome or "running"}
    return wrap("call", attributes, _excerpt(record.arguments, 500))


def _excerpt(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}…"
