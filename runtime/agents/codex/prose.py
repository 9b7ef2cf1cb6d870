"""Tells a model's closing words from its commentary, also where the provider marks neither."""

from collections.abc import Callable

from runtime.protocols.agent import Said
from runtime.support.secrets import scrub


class Prose:
    def __init__(self, notify: Callable[[Said], None]) -> None:
        self._notify = notify
        self._unmarked: list[str] = []

    def add(self, text: str, phase: str | None) -> None:
        if phase:
            self.more_follows()
            self._notify(Said(scrub(text), closing=phase == "final_answer"))
        else:
            self._unmarked.append(scrub(text))

    def more_follows(self) -> None:
        self.ends(whole=False)

    def ends(self, *, whole: bool) -> None:
        """Unmarked text is the answer only if the model had nothing to do after it."""
        texts, self._unmarked = self._unmarked, []
        for text in texts:
            self._notify(Said(text, closing=whole))
