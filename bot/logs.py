"""One line per record, as text or JSON, with the turn that it is about and with no secret."""

import json
import logging

from runtime.support.clock import stamp
from runtime.support.secrets import scrub, scrub_json

from .settings import LogOptions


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
                "time": stamp(record.created),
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
            stamp(record.created),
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
    for package in ("lastword", "runtime"):
        logging.getLogger(package).setLevel(level.upper())
