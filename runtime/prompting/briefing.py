"""Builds all that the model is given: its instructions and tools, input, notes and a seed."""

import hashlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from runtime.prompting.envelope import defuse, element, wrap
from runtime.prompting.wording import Wording
from runtime.protocols.agent import Input, Setup, Toolbox
from runtime.protocols.messages import Attachment, Media
from runtime.store.records import Conversation, Item
from runtime.store.store import Store
from runtime.support.options import DeliveryMode
from runtime.turn import message_tool

SEED_TURNS = 20
SEED_CHARS = 24_000
EXCERPT_CHARS = 4_000


class Briefing:
    def __init__(
        self, mode: DeliveryMode, wording: Wording, toolbox: Toolbox | None, store: Store
    ) -> None:
        self._mode = mode
        self._wording = wording
        self._toolbox = toolbox
        self._store = store
        self._instructions = "\n\n".join(map(wording, ("chat", "codex", mode)))
        self._chat_tools = message_tool.toolset(mode, wording)

    def setup(self, conversation: Conversation, workspace: Path) -> Setup:
        """A thread's tools and instructions are fixed, so a change of either needs a new one."""
        toolsets = (self._chat_tools, *(self._toolbox.toolsets() if self._toolbox else ()))
        fixed = repr((self._instructions, toolsets, str(workspace)))
        fingerprint = hashlib.sha256(fixed.encode()).hexdigest()[:16]
        if conversation.fingerprint != fingerprint:
            conversation.thread, conversation.fingerprint = None, fingerprint
        return Setup(
            conversation.thread,
            workspace,
            self._instructions,
            toolsets,
            conversation.model,
            conversation.effort,
            tuple(conversation.grants),
            partial(self._seed, conversation),
        )

    def input(self, item: Item) -> Input:
        inbound = item.inbound
        own = {"sender": inbound.sender, "message_id": inbound.message_id}
        attributes: dict[str, object] = {"source": inbound.source}
        attributes |= {name: value for name, value in inbound.meta.items() if name != "source"}
        attributes |= {name: value for name, value in own.items() if value is not None}
        body = [
            wrap("quote", {}, inbound.quote) if inbound.quote else "",
            defuse(inbound.text),
            *map(self._attachment, inbound.attachments),
        ]
        images = (each.path for each in inbound.attachments if each.media is Media.IMAGE)
        text = element("channel", attributes, "\n".join(filter(None, body)))
        return Input(item.id, text, tuple(filter(None, images)))

    def note(self, key: str) -> str:
        return element("lastword", {}, self._wording(f"notes.{key}"))

    def reminder(self) -> str:
        return self.note(f"reminder_{self._mode}")

    def recovery(self, sent: Sequence[str]) -> str:
        lines = [
            self._wording("notes.recovery"),
            self._wording("notes.recovery_sent" if sent else "notes.recovery_unsent"),
            *(wrap("sent", {}, _excerpt(text, 500)) for text in sent),
        ]
        return element("lastword", {}, "\n".join(lines))

    def _attachment(self, attachment: Attachment) -> str:
        attributes = {"kind": attachment.media, "name": attachment.name, "path": attachment.path}
        if attachment.transcript is not None:
            return element("attachment", attributes, wrap("transcript", {}, attachment.transcript))
        return wrap("attachment", attributes, attachment.problem or "")

    async def _seed(self, conversation: Conversation) -> str:
        lines: list[str] = []
        room = SEED_CHARS
        for source, sender, text in reversed(
            await self._store.transcript(conversation, SEED_TURNS)
        ):
            excerpt = _excerpt(text, EXCERPT_CHARS)
            if (room := room - len(excerpt)) < 0:
                break
            origin = {"source": source, "sender": sender}
            lines.append(wrap("earlier", origin, excerpt) if source else wrap("sent", {}, excerpt))
        if not lines:
            return ""
        return element("lastword", {}, "\n".join([self._wording("notes.seed"), *reversed(lines)]))


def _excerpt(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}…"
