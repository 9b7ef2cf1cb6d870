"""The format of the log that `lastword run` writes."""

import logging

from lastword.logs import _Formatter


def test_an_exception_cannot_send_control_characters_to_the_terminal():
    error = ValueError("No order \x1b[2J\r7")
    record = logging.makeLogRecord({"msg": "A tool raised.", "exc_info": (ValueError, error, None)})
    assert _Formatter(as_json=False).format(record).endswith("\nValueError: No order \\x1b[2J\\r7")
