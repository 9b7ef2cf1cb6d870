import asyncio
from datetime import datetime

import pytest

from lastword.runtime.config import ScheduleOptions
from lastword.runtime.jobs import schedules
from lastword.runtime.utils.clock import Clock
from lastword.runtime.utils.errors import LastwordError
from lastword.testing.clock import SkippingClock
from tests.events.helpers import OWNER, Inbox, memos, running, until


class Bench(Clock):
    """A schedule in Berlin, under a clock that the test sets."""

    def __init__(self, cron, start):
        self.cron, self.inbox, self.memos = cron, Inbox(), memos()
        self.time = datetime.fromisoformat(start).timestamp()

    def now(self):
        return self.time

    async def poll_interval(self, seconds):
        await asyncio.sleep(0)

    def start(self):
        options = ScheduleOptions(cron=self.cron, timezone="Europe/Berlin", prompt="Report.")
        return running(
            schedules.Schedules({"daily": options}, lambda: OWNER, self.inbox, self.memos, self)
        )

    async def advance(self, hours=0, minutes=0):
        self.time += 3600 * hours + 60 * minutes
        for _ in range(10):
            await asyncio.sleep(0)

    async def live(self, hours):
        async with self.start():
            await self.advance()
            for _ in range(hours * 6):
                await self.advance(minutes=10)

    @property
    def fired(self):
        return [event.meta["due"][5:] for event in self.inbox.events.values()]


async def test_it_fires_once_per_due_time():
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
async def test_through_a_change_of_daylight_saving(cron, start, fired):
    bench = Bench(cron, start)
    await bench.live(hours=4)
    assert bench.fired == fired


async def test_downtime_is_made_up_once():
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


async def test_a_changed_rule_makes_nothing_up():
    bench = Bench("0 9 * * *", "2026-06-01T06:00+02:00")
    await bench.live(hours=0)
    await bench.advance(hours=2)
    bench.cron = "0 7 * * *"
    await bench.live(hours=1)
    assert bench.fired == []


async def test_a_clock_that_is_set_back():
    bench = Bench("0 9 * * *", "2026-06-10T08:00+02:00")
    await bench.live(hours=2)
    await bench.advance(hours=-2)
    await bench.live(hours=2)
    assert bench.fired == ["06-10T09:00:00+02:00"]
    await bench.advance(hours=-24 * 7 - 2)  # it had been a week fast
    await bench.live(hours=2)
    assert bench.fired[1:] == ["06-03T09:00:00+02:00"]


async def test_a_fault_stays_in_its_schedule_and_the_prompt_still_comes(caplog):
    inbox, clock = Inbox(), SkippingClock()
    hourly = {
        name: ScheduleOptions(cron="0 * * * *", prompt=name) for name in ("poison", "healthy")
    }
    inbox.poison = "poison"
    async with running(schedules.Schedules(hourly, lambda: OWNER, inbox, memos(), clock)):
        await until(lambda: clock.advance(1800) or inbox.texts)
        await until(lambda: "ZeroDivisionError" in caplog.text)
        assert set(inbox.texts) == {"healthy"}
        inbox.poison = None
        await until(lambda: clock.elapse(60) or "poison" in inbox.texts)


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
def test_bad_settings_are_named(options, cause):
    daily = ScheduleOptions(**{"cron": "0 9 * * *", "prompt": "Report."} | options)
    with pytest.raises(LastwordError, match=f"schedules.daily.*{cause}"):
        schedules.Schedules({"daily": daily}, lambda: None, Inbox(), memos(), Clock())


async def test_overdue_schedules_fire_in_the_order_of_their_times():
    bench = Bench("", "2026-06-01T08:00+02:00")
    options = {
        f"at{hour}": ScheduleOptions(cron=f"0 {hour} * * *", timezone="Europe/Berlin", prompt="Go.")
        for hour in (11, 9, 10)
    }
    for hours_down in (0, 5):
        await bench.advance(hours_down)
        service = schedules.Schedules(options, lambda: OWNER, bench.inbox, bench.memos, bench)
        async with running(service):
            await bench.advance()
    assert [due[6:11] for due in bench.fired] == ["09:00", "10:00", "11:00"]
