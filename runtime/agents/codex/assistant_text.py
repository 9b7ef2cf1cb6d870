"""Tells a model's closing words from its commentary, also where the provider marks neither."""

from collections.abc import Callable

from ...types.agent import Said
from ...utils.secrets import scrub


class Prose:
    def __init__(self, notify: Callable[[Said], None]) -> None:
        self._notify = notify
        self._unmarked: list[str] = []
        self._partial: list[str] = []  # the answer's first parts: alone, they would pass for it all

    def add(self, text: str, phase: str | None) -> None:
        if not phase:
            self._unmarked.append(scrub(text))
            return
        self.more_follows()
        if phase == "partial_answer":
            self._partial.append(scrub(text))
            return
        if closing := phase == "final_answer":
            self._say(self._partial, closing=True)
        self._notify(Said(scrub(text), closing))

    def more_follows(self) -> None:
        self._say(self._unmarked, closing=False)

    def ends(self, *, whole: bool) -> None:
        """Unmarked text is the answer only if the model had nothing to do after it."""
        self._say(self._partial, closing=whole)
        self._say(self._unmarked, closing=whole)

    def _say(self, texts: list[str], *, closing: bool) -> None:
        while texts:
            self._notify(Said(texts.pop(0), closing))
