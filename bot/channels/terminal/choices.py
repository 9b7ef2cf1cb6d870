"""Keeps track of the numbered choices that stand for buttons in a terminal."""

from dataclasses import dataclass

from ...runtime.types.chat_syntax import find_choice, number_choices
from ...runtime.types.messages import Button


@dataclass(frozen=True)
class ShownMessage:
    """A message that the terminal has shown, kept so that its choices can be answered."""

    message_id: str
    markdown: str
    notes: list[str]  # lines to show below the text, such as the paths of its files
    buttons: list[Button]
    first_number: int

    @property
    def plain(self) -> str:
        """Return the lines that follow the Markdown: the notes, then the numbered choices."""
        choices = number_choices((button.label for button in self.buttons), self.first_number)
        return "\n".join(filter(None, [*self.notes, *(f"  {line}" for line in choices)]))


class OpenChoices:
    """The messages whose choices can still be picked."""

    def __init__(self) -> None:
        self.messages: list[ShownMessage] = []

    def next_number(self) -> int:
        """Return the first unused number, so that no number means two choices at once."""
        return max((shown.first_number + len(shown.buttons) for shown in self.messages), default=1)

    def find(self, answer: str) -> tuple[str, Button] | None:
        """Return the button that `answer` picks, with the id of its message."""
        choices = {
            number: (shown.message_id, button)
            for shown in self.messages
            for number, button in enumerate(shown.buttons, shown.first_number)
        }
        labels = {number: button.label for number, (_, button) in choices.items()}
        picked = find_choice(answer, labels)
        return choices[picked] if picked else None

    def withdraw(self, message_id: str | None = None) -> None:
        """Close the choices of one message, or of all messages if no id is given."""
        self.messages = [
            shown for shown in self.messages if message_id not in (None, shown.message_id)
        ]
