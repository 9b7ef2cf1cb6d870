"""An answer that offers choices. Each stands for a command, so no button holds state or expires."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..types.channel import ChannelAbilities
from ..types.messages import COMMAND_BUTTON_PREFIX, Button, Send
from ..utils.text import escape_markdown

MOST_BUTTONS = 20
_DATA_BYTES = 64


@dataclass(frozen=True, slots=True)
class Choice:
    label: str
    command: str  # such as "project site"

    @property
    def fits_a_button(self) -> bool:
        return len((COMMAND_BUTTON_PREFIX + self.command).encode()) <= _DATA_BYTES


@dataclass(frozen=True, slots=True)
class Menu:
    text: str  # Markdown
    choices: Sequence[Choice]

    def as_send(self, can: ChannelAbilities) -> Send:
        """A choice that can be no button is a line with the command to type."""
        keys: list[Button] = []
        lines = []
        for each in self.choices:
            if can.buttons and len(keys) < MOST_BUTTONS and each.fits_a_button:
                keys.append(Button(each.label, COMMAND_BUTTON_PREFIX + each.command))
            else:
                lines.append(
                    f"- {escape_markdown(each.label)}: "
                    f"{escape_markdown(can.command_mark + each.command)}"
                )
        return Send("\n\n".join(filter(None, [self.text, "\n".join(lines)])), buttons=tuple(keys))
