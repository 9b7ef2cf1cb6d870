"""Reading the database does not get slower as the history grows."""

import sqlite3
import time

import pytest

from benchmarks.history import bounded, generate
from lastword.runtime.store.reports.audit import audit


@pytest.mark.slow
def test_reading_takes_no_more_sqlite_steps_in_a_longer_history(tmp_path, monkeypatch):
    now, sizes = time.time(), (2000, 8000)
    for turns in sizes:
        generate(tmp_path / f"{turns}.db", turns, 50, now)
    assert audit(tmp_path / "2000.db", now).findings == []
    ticks, connect = [], sqlite3.connect

    def counting(*arguments, **options):
        db = connect(*arguments, **options)
        db.set_progress_handler(lambda: ticks.append(1), 10)
        return db

    def steps(reading):
        ticks.clear()
        reading()
        return len(ticks)

    monkeypatch.setattr(sqlite3, "connect", counting)
    small, large = (bounded(tmp_path / f"{turns}.db", turns, now) for turns in sizes)
    growth = {name: steps(large[name]) / steps(small[name]) for name in small}
    assert {name: ratio for name, ratio in growth.items() if ratio > 1.3} == {}
