"""When the scheduler fires the schedules of config.toml."""

from datetime import datetime

import pytest

from lastword.runtime.config import ScheduleOptions
from lastword.runtime.jobs.pending import PendingJobs
from lastword.runtime.jobs.scheduler import Scheduler
from lastword.runtime.jobs.schedules import Schedule
from lastword.runtime.utils.clock import Clock
from lastword.runtime.utils.errors import LastwordError
from lastword.testing.clock import SkippingClock
from tests.events.helpers import OWNER, FakeInbox, memos, running
from tests.polling import eventually, run_ready_tasks


def scheduler(options, inbox, memos, clock):
    """Return a scheduler with these schedules. It has no jobs, so it lacks what only they need."""
    result = Scheduler(
        PendingJobs([], None, None, None, clock, None),
        accept=inbox,
        is_unanswered=None,
        channels=None,
        access=None,
        templates=None,
        memos=memos,
        clock=clock,
    )
    result.set_schedules(
        [Schedule(name, section, lambda: OWNER, clock.now()) for name, section in options.items()]
    )
    return result


class Bench(Clock):
    """One schedule in Berlin's time zone, and a clock that only the test moves."""

    def __init__(self, cron, start):
        self.cron, self.inbox, self.memos = cron, FakeInbox(), memos()
        self.time = datetime.fromisoformat(start).timestamp()

    def now(self):
        return self.time

    async def sleep_between_polls(self, seconds):
        await run_ready_tasks()

    def start(self):
        options = ScheduleOptions(cron=self.cron, timezone="Europe/Berlin", prompt="Report.")
        return running(scheduler({"daily": options}, self.inbox, self.memos, self))

    async def advance(self, hours=0, minutes=0):
        self.time += 3600 * hours + 60 * minutes
        await run_ready_tasks(10)

    async def live(self, hours):
        async with self.start():
            await self.advance()
            for _ in range(hours * 6):
                await self.advance(minutes=10)

    @property
    def fired(self):
        return [event.meta["due"][5:] for event in self.inbox.events.values()]


async def test_a_schedule_fires_once_per_due_time():
    bench = Bench("0 9 * * *", "2026-06-01T08:00+02:00")
    await bench.live(hours=30)
    assert bench.fired == ["06-01T09:00:00+02:00", "06-02T09:00:00+02:00"]
    first, _ = bench.inbox.events.values()
    assert (first.source, first.conversation, first.text) == ("schedule:daily", OWNER, "Report.")


@pytest.mark.parametrize(
    ("cron", "start", "fired"),
    [
        ("30 2 * * *", "2026-03-29T00:00+01:00", ["03-29T03:00:00+02:00"]),
        ("30 2 * * *", "2026-10-25T00:00+02:00", ["10-25T02:30:00+02:00"]),
        ("30 2 * * *", "2026-10-25T02:10+01:00", []),
        (
            "30 * * * *",
            "2026-10-25T02:00+02:00",
            [f"10-25T0{t}" for t in ("2:30:00+02:00", "2:30:00+01:00", "3:30:00+01:00")]
            + ["10-25T04:30:00+01:00"],
        ),
    ],
    ids=["skipped hour", "repeated hour", "begun in the repeat", "hourly"],
)
async def test_daylight_saving_neither_skips_nor_repeats_a_firing(cron, start, fired):
    bench = Bench(cron, start)
    await bench.live(hours=4)
    assert bench.fired == fired


async def test_times_missed_during_downtime_fire_once():
    bench = Bench("0 9 * * *", "2026-06-01T08:00+02:00")
    await bench.live(hours=0)
    await bench.advance(hours=24 * 5 + 2)
    await bench.live(hours=1)
    await bench.live(hours=1)
    assert bench.fired == ["06-01T09:00:00+02:00"]


async def test_a_crash_before_the_memo_is_stored_repeats_nothing():
    bench = Bench("0 9 * * *", "2026-06-01T08:00+02:00")
    await bench.live(hours=0)
    before = bench.memos.get("schedule:daily")
    await bench.live(hours=2)
    bench.memos.set("schedule:daily", before)
    await bench.live(hours=1)
    assert len(bench.fired) == 1


async def test_a_changed_rule_does_not_fire_for_past_times():
    bench = Bench("0 9 * * *", "2026-06-01T06:00+02:00")
    await bench.live(hours=0)
    await bench.advance(hours=2)
    bench.cron = "0 7 * * *"
    await bench.live(hours=1)
    assert bench.fired == []


async def test_setting_the_clock_back_repeats_a_time_only_if_it_was_over_a_day_fast():
    bench = Bench("0 9 * * *", "2026-06-10T08:00+02:00")
    await bench.live(hours=2)
    await bench.advance(hours=-2)
    await bench.live(hours=2)
    assert bench.fired == ["06-10T09:00:00+02:00"]
    await bench.advance(hours=-24 * 7 - 2)  # it had been a week fast
    await bench.live(hours=2)
    assert bench.fired[1:] == ["06-03T09:00:00+02:00"]


async def test_a_failing_schedule_is_retried_and_does_not_delay_the_others(caplog):
    inbox, clock = FakeInbox(), SkippingClock()
    hourly = {
        name: ScheduleOptions(cron="0 * * * *", prompt=name) for name in ("poison", "healthy")
    }
    inbox.poison = "poison"
    async with running(scheduler(hourly, inbox, memos(), clock)):
        await eventually(lambda: clock.advance(1800) or inbox.texts)
        await eventually(lambda: "ZeroDivisionError" in caplog.text)
        assert set(inbox.texts) == {"healthy"}
        inbox.poison = None
        await eventually(lambda: clock.elapse(60) or "poison" in inbox.texts)


async def test_a_schedule_waits_for_a_full_inbox_and_then_fires_once():
    inbox, clock = FakeInbox(), SkippingClock()
    inbox.full = True
    options = {"yearly": ScheduleOptions(cron="0 0 1 1 *", prompt="Report.")}
    async with running(scheduler(options, inbox, memos(), clock)):
        clock.advance(366 * 86_400)
        await eventually(lambda: clock.elapse(5) or inbox.refusals > 3)
        inbox.full = False
        await eventually(lambda: clock.elapse(5) or inbox.texts)
    assert inbox.texts == ["Report."]


def test_a_schedule_without_a_time_zone_uses_utc(monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    schedule = Schedule("daily", ScheduleOptions(cron="0 9 * * *", prompt="Go."), lambda: OWNER, 0)
    assert schedule.due.isoformat() == "1970-01-01T09:00:00+00:00"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"cron": "61 * * * *"}, "cron: .*bad minute"),
        ({"cron": "0 0 9 * * *"}, "cron: .*number of fields"),
        ({"cron": "@daily"}, "cron: .*number of fields"),
        ({"cron": "0 0 31 2 *"}, "cron: .*day-of-month"),
        ({"cron": "0 0 */20 * MON#5"}, "cron: .*no date matches"),
        ({"timezone": "Berlin"}, "timezone"),
        ({"timezone": "Europe"}, "timezone"),
        ({"timezone": "../x"}, "timezone"),
        ({}, "nowhere to send"),
    ],
)
def test_an_error_names_the_wrong_setting(options, cause):
    daily = ScheduleOptions(**{"cron": "0 9 * * *", "prompt": "Report."} | options)
    with pytest.raises(LastwordError, match=f"schedules.daily.*{cause}"):
        Schedule("daily", daily, lambda: None, Clock().now())


async def test_overdue_schedules_fire_in_the_order_of_their_times():
    bench = Bench("", "2026-06-01T08:00+02:00")
    options = {
        f"at{hour}": ScheduleOptions(cron=f"0 {hour} * * *", timezone="Europe/Berlin", prompt="Go.")
        for hour in (11, 9, 10)
    }
    for hours_down in (0, 5):
        await bench.advance(hours_down)
        async with running(scheduler(options, bench.inbox, bench.memos, bench)):
            await bench.advance()
    assert [due[6:11] for due in bench.fired] == ["09:00", "10:00", "11:00"]
