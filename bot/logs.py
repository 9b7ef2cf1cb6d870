"""One line per record, as text or JSON, with the turn that it is about and with no secret."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager

from .config.settings import LogOptions
from .registry import channel_descriptors
from .runtime.utils.clock import to_timestamp
from .runtime.utils.secrets import scrub, scrub_json


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        message = record.getMessage()
        turn, conversation = (getattr(record, key, None) for key in ("turn", "conversation"))
        trace = f"\n{self.formatException(record.exc_info)}" if record.exc_info else ""
        if self._as_json:
            fields = {
                "time": to_timestamp(record.created),
                "level": record.levelname.lower(),
                "logger": record.name,
                "message": message + trace,
                "turn": turn,
                "conversation": conversation and str(conversation),
            }
            return json.dumps(scrub_json(fields))
        where = " ".join(
            filter(None, [conversation and str(conversation), turn and f"turn={turn}"])
        )
        line = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in scrub(message))
        parts = [
            to_timestamp(record.created),
            f"{record.levelname.lower():7}",
            where and f"[{where}]",
            line,
        ]
        return " ".join(filter(None, parts)) + scrub(trace)


def configure(options: LogOptions, *, quiet: bool = False) -> None:
    """`quiet` is for a chat in the same terminal, which routine records would interrupt."""
    level = "warning" if quiet and options.level == "info" else options.level
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(options.format == "json"))
    # Libraries stay at warnings: their debug records hold URLs and whole messages.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("lastword").setLevel(level.upper())


class _Mask(logging.Handler):
    """Changes each record on its way up to the handlers of the program that runs the bot."""

    def emit(self, record: logging.LogRecord) -> None:
        record.msg, record.args = scrub(record.getMessage()), ()
        if record.exc_info:
            trace = logging.Formatter().formatException(record.exc_info)
            if (clean := scrub(trace)) != trace:
                record.msg, record.exc_info = f"{record.msg}\n{clean}", None
        last = logging.lastResort  # Python would use it, but for this handler
        if last and not logging.getLogger().handlers and record.levelno >= last.level:
            last.handle(record)


@contextmanager
def masked() -> Iterator[None]:
    """Keeps secrets out of a log that someone else has set up."""
    libraries = (
        name for channel in channel_descriptors().values() for name in channel.library_loggers
    )
    mask, loggers = _Mask(), [logging.getLogger(name) for name in ("lastword", *libraries)]
    for each in loggers:
        each.handlers.insert(0, mask)
    try:
        yield
    finally:
        for each in loggers:
            each.removeHandler(mask)
