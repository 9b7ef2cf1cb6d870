"""A terminal has no buttons, so each is a choice with a number."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...runtime.types.messages import Button


@dataclass(frozen=True)
class ShownMessage:
    """A message that was shown, with its buttons by their numbers."""

    message_id: str
    markdown: str
    notes: list[str]
    buttons: dict[str, Button]

    @property
    def plain(self) -> str:
        choices = (f"  {number}. {button.label}" for number, button in self.buttons.items())
        return "\n".join(filter(None, [*self.notes, *choices]))


class Choices:
    def __init__(self) -> None:
        self.open: list[ShownMessage] = []

    def numbered(self, buttons: Sequence[Button]) -> dict[str, Button]:
        """Numbers run on while another question is open, so that each means one thing."""
        last = max((int(number) for each in self.open for number in each.buttons), default=0)
        return {str(number): button for number, button in enumerate(buttons, last + 1)}

    def find(self, answer: str) -> tuple[str, Button] | None:
        """With its message's id. By its number, or by a label that only one choice has."""
        named = []
        for offer in self.open:
            for number, button in offer.buttons.items():
                if answer == number:
                    return offer.message_id, button
                if answer.casefold() == button.label.casefold():
                    named.append((offer.message_id, button))
        return named[0] if len(named) == 1 else None

    def withdraw(self, message_id: str | None = None) -> None:
        """Those of this message, or all."""
        self.open = [each for each in self.open if message_id not in (None, each.message_id)]
