"""Standard output behind the engine's `Channel` protocol. Buttons become numbered choices."""

import itertools
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from runtime.protocols.channel import (
    REPEAT_MARK,
    Channel,
    ChannelAbilities,
    Part,
    Refused,
    Result,
    Sent,
)
from runtime.protocols.messages import Address, Outbound, Role

from ...words import visible

NAME = "terminal"
ADDRESS = Address(NAME, "local")


@dataclass(frozen=True)
class Choice:
    label: str
    data: str
    message_id: str


class TerminalChannel(Channel):
    name = NAME
    abilities = ChannelAbilities(buttons=True, edits=True, reactions=True, files=True, status=True)

    def __init__(self) -> None:
        self.ids = map(str, itertools.count(int(time.time())))  # above those of earlier runs
        self._choices: dict[str, Choice] = {}  # by their number
        self._step = ""
        self._prompting = False

    def resolve(self, address: Address) -> Address | None:
        return address if address == ADDRESS else None

    def role(self, person: str) -> Role:
        return Role.OWNER

    @property
    def default_target(self) -> Address:
        return ADDRESS

    def split(self, outbound: Outbound) -> Sequence[Part]:
        return [{"kind": type(outbound).__name__, **asdict(outbound)}]

    async def send(self, address: Address, part: Part, *, repeat: bool, key: str) -> Result:
        try:
            match part:
                case {"kind": "Status", "step": step}:
                    self._status(step)
                case {"kind": "Send"}:
                    return Sent(self._message(part, repeat))
                case {"kind": "Edit", "text": None, "buttons": buttons}:
                    self.withdraw(part["message_id"])
                    self.show(" ".join(f"[{button['label']}]" for button in buttons))
                case {"kind": "Edit", "text": text}:
                    self.show(f"(edited) {text}")
                case {"kind": "React", "emoji": emoji}:
                    self.show(emoji)
        except OSError as error:
            return Refused(f"the terminal is gone: {error.strerror}", unreachable=True)
        return Sent(next(self.ids))

    def choice(self, answer: str) -> Choice | None:
        """By its number, or by a label that only one choice has."""
        named = [c for c in self._choices.values() if c.label.casefold() == answer.casefold()]
        return self._choices.get(answer) or (named[0] if len(named) == 1 else None)

    def withdraw(self, message_id: str | None = None) -> None:
        """The choices of this message, or all."""
        kept = ((n, c) for n, c in self._choices.items() if message_id not in (None, c.message_id))
        self._choices = dict(kept)

    def prompt(self) -> None:
        if not self._prompting:
            print("> ", end="", flush=True)
        self._prompting = True

    def answered(self) -> None:
        """The person has pressed Enter, which ends the prompt's line."""
        self._prompting = False

    def show(self, text: str) -> None:
        print("\n" * self._prompting + visible(text), flush=True)
        self._prompting = False

    def _status(self, step: str) -> None:
        """Each step once."""
        if step != self._step and not self._choices:
            self.show(f"… {step}")
        self._step = step

    def _message(self, send: Part, repeat: bool) -> str:
        message_id, self._step = next(self.ids), ""
        lines = [send["text"], *(f"File: {path}" for path in send["files"])]
        # Numbers run on while another question is open, so that each means one thing.
        first = max(map(int, self._choices), default=0) + 1
        for number, button in enumerate(send["buttons"], first):
            self._choices[str(number)] = Choice(button["label"], button["data"], message_id)
            lines.append(f"  {number}. {button['label']}")
        self.show("\n".join(filter(None, [*lines, REPEAT_MARK * repeat])))
        return message_id
