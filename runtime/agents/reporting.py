"""Holds what the built-in agents share as they report a run's text, output and activity."""

import re
from collections.abc import Callable
from functools import partial

from ..types.agent import Alive, Said, StepOutput
from ..utils.clock import Clock, Timer
from ..utils.secrets import scrub, scrub_fragment
from ..utils.text import without_escape_codes

OUTPUT_CHARS = 2_000
LIVE_EVERY_S = 1.0  # how often a running command's output is reported
LIVE_BUFFER_CHARS = 16_000  # how much of that output is searched for secrets
_LIVE_CHARS = 500  # and how much is reported
_UNFINISHED_CODE = re.compile(r"\x1b(\[[0-?]*)?\Z")
_HEARTBEATS_PER_STALL_TIMEOUT = 20


def output_tail(output: str) -> str:
    """Return the end of a command's output, as plain text and with secrets masked.

    Colour codes go before the last search for secrets, since they may stand in the middle of one,
    as after `grep --color`.
    """
    return scrub(without_escape_codes(scrub(output)[-LIVE_BUFFER_CHARS:]))[-OUTPUT_CHARS:]


def live_tail(output: str) -> str:
    """Like `output_tail`, but for a running command, whose output may stop in mid-secret."""
    whole = _UNFINISHED_CODE.sub("", output[-LIVE_BUFFER_CHARS:])
    return scrub_fragment(without_escape_codes(whole)).rstrip()[-_LIVE_CHARS:]


class LiveOutput:
    """Collects the chunks that commands print, and reports each one's tail once a second."""

    def __init__(self, report: Callable[[StepOutput], None], clock: Clock) -> None:
        self._report = report
        self._clock = clock
        self._buffers: dict[str, str] = {}  # by step id
        self._timers: dict[str, Timer] = {}

    def add(self, step: str, chunk: str) -> None:
        self._buffers[step] = (self._buffers.get(step, "") + chunk)[-LIVE_BUFFER_CHARS:]
        if step not in self._timers:
            self._timers[step] = self._clock.call_later(LIVE_EVERY_S, partial(self._flush, step))

    def finish(self, step: str) -> None:
        self._buffers.pop(step, None)
        if timer := self._timers.pop(step, None):
            timer.cancel()

    def close(self) -> None:
        for step in list(self._buffers):
            self.finish(step)

    def _flush(self, step: str) -> None:
        del self._timers[step]
        self._report(StepOutput(step, live_tail(self._buffers[step])))


class AssistantText:
    """Reports the model's text as commentary or as its closing answer.

    Some providers mark neither. Their text is buffered until the model's next step shows which it
    was.
    """

    def __init__(self, report: Callable[[Said], None]) -> None:
        self._report = report
        self._unmarked: list[str] = []
        # The first parts of an answer. Reported alone, they would be taken for the whole of it.
        self._partial: list[str] = []

    def add(self, text: str, phase: str | None = None) -> None:
        """Take a piece of text. `phase` is the provider's mark for it, if there is one."""
        if not phase:
            self._unmarked.append(scrub(text))
            return
        self.more_follows()
        if phase == "partial_answer":
            self._partial.append(scrub(text))
            return
        if closing := phase == "final_answer":
            self._flush(self._partial, closing=True)
        self._report(Said(scrub(text), closing))

    def more_follows(self) -> None:
        """Report the unmarked text as commentary, because the model has continued to work."""
        self._flush(self._unmarked, closing=False)

    def finish(self, *, is_answer: bool) -> None:
        """Report all buffered text. It is the answer only if the model had nothing more to do."""
        self._flush(self._partial, closing=is_answer)
        self._flush(self._unmarked, closing=is_answer)

    def _flush(self, texts: list[str], *, closing: bool) -> None:
        while texts:
            self._report(Said(texts.pop(0), closing))


class Heartbeat:
    """Tells the engine that a run has not stalled, without a report for every streamed word."""

    def __init__(
        self, report: Callable[[Alive], None], clock: Clock, stall_timeout_s: float
    ) -> None:
        self._report = report
        self._clock = clock
        self._interval_s = stall_timeout_s / _HEARTBEATS_PER_STALL_TIMEOUT
        self._last_beat = clock.monotonic()

    def beat(self) -> None:
        if (now := self._clock.monotonic()) - self._last_beat > self._interval_s:
            self._last_beat = now
            self._report(Alive())
