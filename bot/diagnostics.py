"""The report that `lastword doctor` prints, and what a channel is given to add its checks."""

import textwrap
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from .runtime.access.roles import AccessControl
from .runtime.types.check_result import Finding
from .runtime.utils.console import say
from .runtime.utils.errors import LastwordError
from .runtime.utils.home import Home

_LABELS = {"ok": "ok", "warn": "warn", "fail": "FAIL", "skipped": "-"}


class CheckWarning(LastwordError):
    """The bot can run, but perhaps not as its owner expects."""


class DoctorReport:
    """Prints one line for each check as it finishes, and remembers whether any failed."""

    def __init__(self) -> None:
        self.passed = True
        self.printed: set[str] = set()  # the names of the checks so far
        self._current = ""

    @contextmanager
    def check(self, name: str) -> Iterator[None]:
        """Run a named check. A `LastwordError` in the block becomes its result."""
        self._current = name
        try:
            yield
        except CheckWarning as warning:
            self.add(Finding(name, "warn", str(warning)))
        except LastwordError as error:
            self.add(Finding(name, "fail", str(error)))

    def ok(self, text: str) -> None:
        """Report that the current check passed."""
        self.add(Finding(self._current, "ok", text))

    def skip(self, names: Iterable[str], until: str) -> None:
        """Report that these checks cannot run until something else is fixed."""
        for name in names:
            self.add(Finding(name, "skipped", f"Not checked until {until}."))

    def add(self, finding: Finding) -> None:
        self.passed &= finding.verdict != "fail"
        self.printed.add(finding.check)
        text = textwrap.indent(finding.text, " " * 17).lstrip()
        say(f"{_LABELS[finding.verdict]:6}{finding.check:11}{text}")


@dataclass(frozen=True)
class ChannelDiagnosis:
    """What `ChannelDescriptor.diagnose` works with.

    The two functions read the database and raise `LastwordError`, so call them inside a check.
    """

    report: DoctorReport
    home: Home
    read_access: Callable[[], AccessControl]
    # Returns the text of the check "people", for all channels. If no channel reports that check,
    # `doctor` does so afterwards.
    describe_people: Callable[[], str]
