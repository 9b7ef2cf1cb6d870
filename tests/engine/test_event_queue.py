"""A conversation's event queue handles one event at a time, and never re-enters a handler."""

import pytest

from lastword.runtime.utils.event_queue import EventQueue, queued


class Countdown:
    def __init__(self):
        self._events = EventQueue()
        self.log = []

    @queued
    def count(self, number, *, fail_at=None):
        self.log.append(f"start {number}")
        if number:
            self.count(number - 1, fail_at=fail_at)
        if number == fail_at:
            raise ZeroDivisionError
        self.log.append(f"end {number}")


def test_an_event_posted_by_a_handler_runs_after_that_handler_has_returned():
    countdown = Countdown()
    countdown.count(2)
    assert countdown.log == ["start 2", "end 2", "start 1", "end 1", "start 0", "end 0"]


def test_the_first_handlers_exception_reaches_the_caller_after_the_queue_is_drained():
    countdown = Countdown()
    with pytest.raises(ZeroDivisionError):
        countdown.count(1, fail_at=1)
    countdown.count(0)
    assert countdown.log == ["start 1", "start 0", "end 0", "start 0", "end 0"]


def test_a_queued_handlers_exception_is_logged_and_later_events_still_run(caplog):
    countdown = Countdown()
    countdown.count(2, fail_at=1)
    assert countdown.log == ["start 2", "end 2", "start 1", "start 0", "end 0"]
    assert [record.exc_info[0] for record in caplog.records] == [ZeroDivisionError]
