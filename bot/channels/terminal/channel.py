"""Implements `Channel` for the terminal: it turns typed lines into input, and prints messages."""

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

_PASTE_S = 0.05  # lines that come this close together make one turn


class TerminalChannel(Channel):
    """The channel behind `lastword chat`.

    `alone` is true if the bot has no other channel, which makes the terminal the default target for
    events.
    """

    name = NAME
    abilities = ChannelAbilities(buttons=True, edits=True, reactions=True, files=True, status=True)
    timeout_s = None  # a client that is suspended or piped into a pager may print much later

    def __init__(self, socket_path: Path, bot: RunningBot, *, alone: bool) -> None:
        self.server = TerminalServer(socket_path, bot, self._run_session)
        self._bot = bot
        self._alone = alone
        # Message ids start from the time, so that they are higher than those of earlier runs.
        self._ids = map(str, itertools.count(int(time.time())))
        self._choices = OpenChoices()
        self._latest: ShownMessage | None = None
        self._last_status = ""
        self._session: TerminalSession | None = None
        self._has_session = asyncio.Event()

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

    # Receiving

    async def _run_session(self, session: TerminalSession) -> None:
        """Serve one client until its input has ended and been answered. Raises `LastwordError`."""
        await self._bot.ready.wait()
        hello = session.hello
        workspace, warnings = self._bot.admit(Path(hello.workspace) if hello.workspace else None)
        place = f"Working in {workspace}. " if workspace else ""
        greeting = (
            f"{place}/help lists the commands.\nCtrl-C stops the work under way, and Ctrl-D leaves."
        )
        for text in (*warnings, *[greeting] * hello.interactive):
            await session.show(plain=text)
        for message in self._unanswered():
            await session.show(markdown=message.markdown, plain=message.plain)
        self._session, self._last_status = session, ""
        self._has_session.set()
        try:
            await session.process_lines(lambda line: self._accept_line(line, session, workspace))
        finally:
            self._session = None
            self._has_session.clear()

    def _unanswered(self) -> list[ShownMessage]:
        """Return the questions that the previous client left open.

        A new client is shown them again, so that nobody answers a question without seeing it.
        """
        if self._bot.is_idle(ADDRESS):
            self._choices.withdraw()
        asked = [self._latest] if self._latest and self._bot.is_asking(ADDRESS) else []
        return [*(self._choices.messages or asked)]

    async def _accept_line(
        self, line: str, session: TerminalSession, workspace: Path | None
    ) -> None:
        """Pass a typed line to the engine as a button press, a command or a message."""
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
            self._choices.withdraw()  # the conversation has moved on from the earlier choices
        unknown = unknown_command(text, self.host.commands)
        inbound = Inbound(
            f"{NAME}:{os.urandom(12).hex()}",
            ADDRESS,
            NAME,
            kind,
            text,
            sender=session.hello.sender,
            person=str(ADDRESS),
            workspace=str(workspace) if workspace else None,
            unknown_command=unknown if kind is Kind.MESSAGE else None,
            message_id=message_id,
            addressed=True,
            gather_s=_PASTE_S if session.hello.interactive and kind is Kind.MESSAGE else 0,
        )
        await self.host.accept([inbound])

    # Sending

    async def until_present(self, address: Address) -> None:
        await self._has_session.wait()

    def split(self, outbound: Outbound) -> Sequence[Part]:
        return [{"kind": type(outbound).__name__, **asdict(outbound)}]

    async def send(self, address: Address, part: Part, *, repeat: bool, key: str) -> Result:
        message_id = next(self._ids)
        match part:
            case {"kind": "Send"}:
                return await self._send_message(message_id, part, repeat)
            case {"kind": "Edit", "text": None, "buttons": buttons}:
                self._choices.withdraw(part["message_id"])
                labels = " ".join(f"[{button['label']}]" for button in buttons)
                await self._show(message_id, plain=labels)
            case {"kind": "Edit", "text": text}:
                return await self._show(message_id, markdown=f"(edited) {text}")
            case {"kind": "React", "emoji": emoji}:
                return await self._show(message_id, plain=emoji)
            case {"kind": "Status", "step": step} if (
                step != self._last_status and not self._choices.messages
            ):
                self._last_status = step
                await self._show(message_id, markdown=f"… {step}")
        return Sent(message_id)  # a label or a status is not kept for a later client

    async def _send_message(self, message_id: str, send: Part, repeat: bool) -> Result:
        notes = [*(f"File: {path}" for path in send["files"]), REPEAT_MARK * repeat]
        buttons = [Button(**button) for button in send["buttons"]]
        message = ShownMessage(
            message_id, send["text"], notes, buttons, self._choices.next_number()
        )
        result = await self._show(message_id, markdown=message.markdown, plain=message.plain)
        if isinstance(result, Sent):
            self._latest, self._last_status = message, ""
            if buttons:
                self._choices.messages.append(message)
        return result

    async def _show(self, message_id: str, *, markdown: str = "", plain: str = "") -> Result:
        if not self._session:
            return Retry("no `lastword chat` is open")
        shown = await self._session.show(markdown=markdown, plain=plain)
        return Sent(message_id) if shown else Unknown("`lastword chat` was closed meanwhile")
