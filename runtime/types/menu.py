"""Defines a message that offers choices, each of which runs a chat command.

A button carries its whole command, so it needs no stored state and never expires.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from ..utils.text import escape_markdown
from .channel import ChannelAbilities
from .messages import COMMAND_BUTTON_PREFIX, Button, Send

MAX_BUTTONS = 20  # on one message
_MAX_DATA_BYTES = 64  # in one button


@dataclass(frozen=True, slots=True)
class Choice:
    label: str
    command: str  # without the slash, such as "project site"

    @property
    def fits_a_button(self) -> bool:
        return len((COMMAND_BUTTON_PREFIX + self.command).encode()) <= _MAX_DATA_BYTES


@dataclass(frozen=True, slots=True)
class Menu:
    text: str  # Markdown
    choices: Sequence[Choice]

    def as_send(self, abilities: ChannelAbilities) -> Send:
        """Render the menu. A choice that cannot be a button is listed with the command to type."""
        buttons: list[Button] = []
        lines = []
        for choice in self.choices:
            if abilities.buttons and len(buttons) < MAX_BUTTONS and choice.fits_a_button:
                buttons.append(Button(choice.label, COMMAND_BUTTON_PREFIX + choice.command))
            else:
                command = escape_markdown(abilities.command_mark + choice.command)
                lines.append(f"- {escape_markdown(choice.label)}: {command}")
        text = "\n\n".join(filter(None, [self.text, "\n".join(lines)]))
        return Send(text, buttons=tuple(buttons))
