"""Sets up logging as text or JSON lines, and keeps secrets out of every record."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager

from .config.settings import LogOptions
from .registry import channel_descriptors
from .runtime.utils.clock import to_timestamp
from .runtime.utils.console import visible
from .runtime.utils.secrets import scrub, scrub_json


class _Formatter(logging.Formatter):
    """Formats a record on one line, with its conversation and turn, and with secrets masked."""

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
        return " ".join(filter(None, parts)) + visible(scrub(trace))


def configure(options: LogOptions, *, quiet: bool = False) -> None:
    """Log to standard error. `quiet` drops info records, which would interrupt a terminal chat."""
    level = "warning" if quiet and options.level == "info" else options.level
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(options.format == "json"))
    # Libraries stay at warnings: their debug records hold URLs and whole messages.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("lastword").setLevel(level.upper())


class _MaskingHandler(logging.Handler):
    """Masks the secrets in each record before it reaches the host program's own handlers."""

    def emit(self, record: logging.LogRecord) -> None:
        record.msg, record.args = scrub(record.getMessage()), ()
        if record.exc_info:
            trace = logging.Formatter().formatException(record.exc_info)
            if (clean := scrub(trace)) != trace:
                record.msg, record.exc_info = f"{record.msg}\n{clean}", None
        # Python uses its last-resort handler only if it finds no other, and it has found this one.
        last = logging.lastResort
        if last and not logging.getLogger().handlers and record.levelno >= last.level:
            last.handle(record)


@contextmanager
def masked() -> Iterator[None]:
    """Mask secrets in Lastword's records, even if the host program has set up the logging."""
    libraries = (
        name for channel in channel_descriptors().values() for name in channel.library_loggers
    )
    loggers = [logging.getLogger(name) for name in ("lastword", *libraries)]
    mask = _MaskingHandler()
    for logger in loggers:
        logger.handlers.insert(0, mask)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(mask)
