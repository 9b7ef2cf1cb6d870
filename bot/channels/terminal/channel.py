"""The terminal behind the engine's `Channel` protocol: what is shown, and what a line means."""

import asyncio
import itertools
import os
import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from ...runtime.types.channel import (
    REPEAT_MARK,
    Channel,
    ChannelAbilities,
    Part,
    Result,
    Retry,
    Sent,
    Unknown,
)
from ...runtime.types.chat_syntax import parse_command, unknown_command
from ...runtime.types.messages import Address, Button, Inbound, Kind, Outbound, Role
from ...runtime.utils.errors import Stopped
from ...runtime.utils.secrets import scrub
from .choices import OpenChoices, ShownMessage
from .server import TerminalServer
from .session import ADDRESS, NAME, RunningBot, TerminalSession

PASTE_S = 0.05  # lines that come this close together make one turn


class TerminalChannel(Channel):
    """It is `alone` in a bot that `lastword chat` runs for itself."""

    name = NAME
    abilities = ChannelAbilities(buttons=True, edits=True, reactions=True, files=True, status=True)
    timeout_s = None  # a client that is suspended, or piped into a pager, will print it later

    def __init__(self, socket_path: Path, bot: RunningBot, *, alone: bool) -> None:
        self.server = TerminalServer(socket_path, bot, self._run_session)
        self._bot = bot
        self._alone = alone
        self._ids = map(str, itertools.count(int(time.time())))  # above those of earlier runs
        self._choices = OpenChoices()
        self._latest: ShownMessage | None = None
        self._step = ""
        self._reader: TerminalSession | None = None
        self._has_reader = asyncio.Event()

    async def open(self) -> None:
        await self.server.open()

    async def close(self) -> None:
        await self.server.close()

    @property
    def address_form(self) -> str:
        return str(ADDRESS)

    @property
    def default_target(self) -> Address | None:
        return ADDRESS if self._alone else None

    def resolve(self, address: Address) -> Address | None:
        return address if address == ADDRESS else None

    def role(self, person: str) -> Role:
        return Role.OWNER

    # In

    async def _run_session(self, session: TerminalSession) -> None:
        """Until its input has ended and has its last word. Raises `LastwordError`."""
        await self._bot.ready.wait()
        hello = session.hello
        workspace, warnings = self._bot.admit(Path(hello.workspace) if hello.workspace else None)
        greeting = (
            f"Working in {workspace}. /help lists the commands.\n"
            "Ctrl-C stops the work under way, and Ctrl-D leaves."
        )
        for text in (*warnings, *[greeting] * hello.typing):
            await session.show(plain=text)
        for offer in self._left_open():
            await session.show(markdown=offer.markdown, plain=offer.plain)
        self._reader, self._step = session, ""
        self._has_reader.set()
        try:
            await session.take_lines(lambda line: self._take(line, session, workspace))
        finally:
            self._reader = None
            self._has_reader.clear()

    def _left_open(self) -> list[ShownMessage]:
        """The question that the last client did not answer, so that none is answered unseen."""
        if self._bot.is_idle(ADDRESS):
            self._choices.withdraw()
        asked = [self._latest] if self._latest and self._bot.is_asking(ADDRESS) else []
        return [*(self._choices.messages or asked)]

    async def _take(self, line: str, session: TerminalSession, workspace: Path) -> None:
        if not self.host:
            raise Stopped
        if not line:
            return
        kind, text, message_id = Kind.MESSAGE, scrub(line), next(self._ids)
        if choice := self._choices.find(line):
            message_id, button = choice
            kind, text = Kind.PRESS, button.data
            self._choices.withdraw(message_id)
        elif command := parse_command(text, self.host.commands):
            kind, text = Kind.COMMAND, command
        elif self._bot.is_idle(ADDRESS):
            self._choices.withdraw()  # the conversation has moved on from an earlier offer
        inbound = Inbound(
            f"{NAME}:{os.urandom(12).hex()}",
            ADDRESS,
            NAME,
            kind,
            text,
            sender=session.hello.sender,
            person=str(ADDRESS),
            workspace=str(workspace),
            unknown_command=unknown_command(text, self.host.commands)
            if kind is Kind.MESSAGE
            else None,
            message_id=message_id,
            addressed=True,
            gather_s=PASTE_S if session.hello.typing and kind is Kind.MESSAGE else 0,
        )
        await self.host.accept([inbound])

    # Out

    async def until_present(self, address: Address) -> None:
        await self._has_reader.wait()

    def split(self, outbound: Outbound) -> Sequence[Part]:
        return [{"kind": type(outbound).__name__, **asdict(outbound)}]

    async def send(self, address: Address, part: Part, *, repeat: bool, key: str) -> Result:
        message_id = next(self._ids)
        match part:
            case {"kind": "Send"}:
                return await self._message(message_id, part, repeat)
            case {"kind": "Edit", "text": None, "buttons": buttons}:
                self._choices.withdraw(part["message_id"])
                labels = " ".join(f"[{button['label']}]" for button in buttons)
                await self._show(message_id, plain=labels)
            case {"kind": "Edit", "text": text}:
                return await self._show(message_id, markdown=f"(edited) {text}")
            case {"kind": "React", "emoji": emoji}:
                return await self._show(message_id, plain=emoji)
            case {"kind": "Status", "step": step} if (
                step != self._step and not self._choices.messages
            ):
                self._step = step
                await self._show(message_id, markdown=f"… {step}")
        return Sent(message_id)  # a label or a status is not kept for a later client

    async def _message(self, message_id: str, send: Part, repeat: bool) -> Result:
        notes = [*(f"File: {path}" for path in send["files"]), REPEAT_MARK * repeat]
        buttons = [Button(**button) for button in send["buttons"]]
        offer = ShownMessage(message_id, send["text"], notes, buttons, self._choices.next_number())
        result = await self._show(message_id, markdown=offer.markdown, plain=offer.plain)
        if isinstance(result, Sent):
            self._latest, self._step = offer, ""
            if buttons:
                self._choices.messages.append(offer)
        return result

    async def _show(self, message_id: str, *, markdown: str = "", plain: str = "") -> Result:
        if not self._reader:
            return Retry("no `lastword chat` is open")
        shown = await self._reader.show(markdown=markdown, plain=plain)
        return Sent(message_id) if shown else Unknown("`lastword chat` was closed meanwhile")
