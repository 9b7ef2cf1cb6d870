"""Builds all that the model is given: its instructions and tools, input, notes and a seed."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from .. import message_tool
from ..config import AgentOptions
from ..events.event import looks_like
from ..store.records import ConversationState, InboxItem
from ..store.tool_calls import CallRecord
from ..types.agent import Input, Setup, Tool, Toolbox, Toolset
from ..types.agent_base import Agent
from ..types.channel import Channel
from ..types.messages import Attachment, Inbound, Kind, Media
from ..utils.clock import Clock
from ..utils.secrets import scrub
from ..utils.text import shortened
from ..utils.times import format_time
from .envelope import element, escape_envelope, wrap
from .templates import PromptTemplates

SEED_CHARS = 24_000
EXCERPT_CHARS = 4_000
RECOVERY_CALLS = 20  # the latest ones are listed in a recovery's note
FRESH_S = 60
TITLE_CHARS = 60
_NOTE_IDS = 2**40  # above those of the inbox


class PromptBuilder:
    def __init__(
        self,
        options: AgentOptions,
        templates: PromptTemplates,
        own: Sequence[Tool],
        sources: Toolbox | None,
        clock: Clock,
    ) -> None:
        self._mode = options.delivery
        self.extra_instructions = options.instructions  # a reload changes it
        self._templates = templates
        self._own = own
        self._sources = sources
        self._zone = options.zone
        self._clock = clock

    def setup(
        self, state: ConversationState, agent: Agent, channel: Channel, workspace: Path
    ) -> tuple[Setup, str]:
        """With its fingerprint, which covers all that is fixed when a thread opens."""
        templates = self._templates
        paragraphs = (templates("chat", channel=channel.name), agent.prompt, templates(self._mode))
        instructions = "\n\n".join(filter(None, [*paragraphs, self.extra_instructions]))
        message = message_tool.tool(self._mode, templates, channel.address_form)
        ours = Toolset(message_tool.NAMESPACE, templates("tool.namespace"), (message, *self._own))
        toolsets = (ours, *(self._sources.toolsets() if self._sources else ()))
        fixed = repr((instructions, toolsets, str(workspace)))
        fingerprint = hashlib.sha256(fixed.encode()).hexdigest()[:16]
        thread = state.thread if state.agent == agent.name else None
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
        )
        return setup, fingerprint

    def add_timestamp(self, inbound: Inbound) -> Inbound:
        """Before it is stored, since a thread knows input that it holds by its exact text."""
        if inbound.kind is not Kind.MESSAGE:
            return inbound
        return replace(inbound, received=format_time(self._clock.now(), self._zone))

    def input(self, item: InboxItem) -> Input:
        inbound = item.inbound
        own = {"sender": inbound.sender, "message_id": inbound.message_id}
        if inbound.kind is Kind.EVENT and inbound.person:
            del own["sender"]  # a command's output is not the word of the person whose it was
        source = inbound.source
        if inbound.kind is Kind.EVENT and looks_like(source, inbound.conversation.channel):
            source = f"event:{source}"  # only what a channel says may pass for a person's word
        attributes: dict[str, object] = {"source": source}
        attributes |= {name: value for name, value in inbound.meta.items() if name != "source"}
        attributes |= {name: value for name, value in own.items() if value is not None}
        body = [
            wrap("quote", {}, inbound.quote) if inbound.quote else "",
            escape_envelope(inbound.text),
            *map(self._attachment, inbound.attachments),
        ]
        images = (each.path for each in inbound.attachments if each.media is Media.IMAGE)
        text = element("channel", attributes, "\n".join(filter(None, body)))
        if inbound.received:
            text += "\n" + wrap("received", {}, inbound.received)
        if inbound.permission:
            text += "\n" + self.note("allowed_late", request=inbound.permission.request)
        files = tuple(each.path for each in inbound.attachments if each.path)
        return Input(item.id, text, tuple(filter(None, images)), inbound.key, inbound.skill, files)

    def as_continuation(self, given: Input) -> Input:
        return replace(given, text=f"{given.text}\n{self.note('rest')}")

    def time_of_day(self, items: Iterable[InboxItem]) -> str:
        """Empty if a message says it already. In the instructions, it would defeat the cache."""
        now = self._clock.now()
        dated = (item for item in items if item.inbound.received)
        if any(abs(now - (each.received_at or 0)) < FRESH_S for each in dated):
            return ""
        return element(
            "lastword", {}, self._templates("notes.now", time=format_time(now, self._zone))
        )

    def note(self, key: str, **slots: object) -> str:
        defused = {name: escape_envelope(str(value)) for name, value in slots.items()}
        return element("lastword", {}, self._templates(f"notes.{key}", **defused))

    def note_as_input(self, key: str) -> Input:
        """Return a note that can be steered into a run, under an id that no thread holds yet."""
        return Input(2 * _NOTE_IDS + int.from_bytes(os.urandom(5)), self.note(key))

    def last_turn_note(self, key: str, turn: int) -> Input:
        """As an input, which a thread takes only once, whatever a crash makes the bot forget.

        Told again later, "your last answer did arrive" would be about another answer.
        """
        return Input(_NOTE_IDS + turn, self.note(key))

    def reminder(self) -> str:
        return self.note(f"reminder_{self._mode}")

    def recovery(
        self, sent: Sequence[str], jobs: str = "", calls: Sequence[CallRecord] = ()
    ) -> str:
        lines = [
            self._templates("notes.recovery"),
            self._templates("notes.recovery_sent" if sent else "notes.recovery_unsent"),
            *(wrap("sent", {}, _excerpt(text, 500)) for text in sent),
            *filter(None, [jobs]),
        ]
        if calls:
            lines.append(self._templates("notes.recovery_calls"))
            lines.extend(map(_call, calls[-RECOVERY_CALLS:]))
        return element("lastword", {}, "\n".join(lines))

    def _attachment(self, attachment: Attachment) -> str:
        attributes = {"kind": attachment.media, "name": attachment.name, "path": attachment.path}
        if attachment.transcript is not None:
            return element("attachment", attributes, wrap("transcript", {}, attachment.transcript))
        return wrap("attachment", attributes, attachment.problem or "")

    def transcript(self, said: Sequence[tuple[str | None, str | None, str]]) -> str:
        """From each message's source, sender and text, oldest first. Ours have no source."""
        lines: list[str] = []
        room = SEED_CHARS
        for source, sender, text in reversed(said):
            excerpt = _excerpt(text, EXCERPT_CHARS)
            if (room := room - len(excerpt)) < 0:
                break
            origin = {"source": source, "sender": sender}
            lines.append(wrap("earlier", origin, excerpt) if source else wrap("sent", {}, excerpt))
        if not lines:
            return ""
        return element("lastword", {}, "\n".join([self._templates("notes.seed"), *reversed(lines)]))


def title(items: Iterable[InboxItem]) -> str:
    inbounds = (item.inbound for item in items)
    texts = ([each.text, *(a.transcript or a.name for a in each.attachments)] for each in inbounds)
    return shortened(scrub(" ".join(chain(*texts))), TITLE_CHARS)


def _call(record: CallRecord) -> str:
    attributes = {"tool": record.name, "outcome": record.outcome or "running"}
    return wrap("call", attributes, _excerpt(record.arguments, 500))


def _excerpt(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}…"
