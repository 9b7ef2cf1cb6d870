"""Compares the cost of reports and searches on 100,000 and on 1,000,000 stored turns.

Usage: `uv run python benchmarks/history.py`. It needs 3 GB of temporary space. Both databases have
the same daily traffic. It exits with 1 if a query that should not grow with the history takes over
twice as long.
"""

import argparse
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from lastword.inspect.reports import stats_text
from lastword.inspect.text_output import turn_line
from lastword.inspect.timeline import as_text
from lastword.runtime.store.reports.audit import audit
from lastword.runtime.store.reports.history import Filter, History
from lastword.runtime.store.reports.stats import stats
from lastword.runtime.store.reports.unassigned import unassigned_inputs
from lastword.runtime.store.schema import migrate
from lastword.runtime.store.search import index_batch

DAY = 86_400
BUSY = "telegram:1000"
LASTWORD = Path(sys.executable).with_name("lastword")

# Half of the traffic is one chat's. `luck` is a fixed scramble of the id, from 0 to 1008.
_ROWS = """
    CREATE TEMP TABLE plan AS
    WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < :turns),
    timed AS (SELECT id, id * 7919 % 1009 AS luck,
        :now - 60 - (:turns - id) * 86400.0 / :daily AS at FROM n)
    SELECT id, luck, 'telegram:' || (1000 + id % 2 * (id % 49)) AS chat,
        CASE WHEN luck < 20 THEN 'failed' WHEN luck < 30 AND id % 2 THEN 'stopped'
            WHEN luck < 120 THEN 'silent' ELSE 'answered' END AS outcome,
        strftime('%Y-%m-%d %H:%M:%f', at, 'unixepoch') AS began,
        strftime('%Y-%m-%d %H:%M:%f', at + 2 + id * 31 % 997 / 40.0, 'unixepoch') AS ended
    FROM timed;

    INSERT INTO turns (id, conversation, delivery, started_at, ended_at, outcome, released_by,
        model, model_requests, input_tokens, cached_input_tokens, output_tokens, first_word_at,
        final_at, omitted_finals)
    SELECT id, chat, 'message_tool_only', began, ended, outcome,
        iif(outcome = 'answered', iif(luck > 950, 'omitted_final', 'explicit_final'), NULL),
        iif(id % 5, 'small-model', 'large-model'), 1, 9000 + luck, 7000, 200 + luck,
        iif(outcome = 'answered', ended, NULL), iif(outcome = 'answered', ended, NULL), luck > 950
    FROM plan;

    INSERT INTO inbox (id, key, conversation, source, kind, sender, text, addressed, details,
        received_at, handed_at, settled_at, turn_id)
    SELECT id, 'telegram:' || id, chat, 'telegram', 'message', 'User', 'Why did build ' || id
        || ' fail?', outcome != 'silent', '{}', began, began, ended, id FROM plan;

    INSERT INTO deliveries (id, turn_id, target, intent, action, text, details, parts, message_ids,
        state, attempts, answers, created_at, confirmed_at, settled_at)
    SELECT id, id, chat, iif(outcome = 'answered', 'final', 'notice'), 'send',
        printf('%.300c', 'x'), '{}', '[{}]', json_array('' || id), 'confirmed', 1, json_array(id),
        ended, ended, ended FROM plan WHERE outcome != 'silent';

    WITH moment(kind, late, data) AS (VALUES
        ('turn.input', 0, '{"inbox_id": ID, "how": "start"}'),
        ('agent.run', 0, '{"reason": "start"}'),
        ('model.request', 0, '{}'),
        ('tool.call', 1, '{"call": "a", "namespace": "chat", "name": "message", "arguments": {}}'),
        ('send.attempt', 1,
            '{"delivery_id": ID, "part": 0, "repeat": false, "took_s": 0, "result": "confirmed"}'),
        ('tool.result', 1, '{"call": "a", "ok": true, "text": "sent"}'),
        ('model.usage', 1, '{"input_tokens": 9, "cached_input_tokens": 7, "output_tokens": 2}'),
        ('turn.ended', 1, '{"outcome": "OUTCOME"}'))
    INSERT INTO turn_events (turn_id, at, kind, data)
    SELECT id, iif(late, ended, began), kind, replace(replace(data, 'ID', id), 'OUTCOME', outcome)
    FROM plan CROSS JOIN moment
"""


def generate(path, turns, daily, now):
    """Create a database with this many synthetic turns, `daily` a day up to `now`."""
    migrate(path)
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA journal_mode = OFF")
        db.execute("PRAGMA synchronous = OFF")
        for statement in _ROWS.split(";"):
            db.execute(statement, {"turns": turns, "daily": daily, "now": now})
        db.commit()
        db.execute("PRAGMA journal_mode = WAL")
    while index_batch(path, batch=10_000):
        pass


def bounded(path, turns, now):
    """Return the queries whose cost must not grow with the history, including their formatting."""

    def listing(**wanted):
        steps = History(path).follow(Filter(**wanted))
        return [turn_line(summary) for summary in next(steps)]

    def search(text):
        return listing(search=text), unassigned_inputs(path, Filter(search=text), limit=20)

    return {
        "search with no match": lambda: search("no such words"),
        "search with no match, but for one word": lambda: search("build kubernetes"),
        "search with no match, two characters": lambda: search("磁盘"),
        "search that every turn matches": lambda: search("why fail"),
        "list": listing,
        "list, one conversation": lambda: listing(conversation="telegram:1007"),
        "list, failed": lambda: listing(outcome="failed"),
        "list, open in one chat": lambda: listing(conversation=BUSY, outcome="open"),
        "list, both filters and no match": lambda: listing(conversation=BUSY, outcome="stopped"),
        "list, a day last month": lambda: listing(since=now - 31 * DAY, until=now - 30 * DAY),
        "show one turn": lambda: as_text(History(path).turn_detail(turns // 2)),
        "stats of the last week": lambda: stats_text(stats(path, now - 7 * DAY), now - 7 * DAY),
    }


def commands(path, turns, now):
    def process(*arguments):
        command = [LASTWORD, *arguments, "--database", path]
        return lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    return {
        "`lastword turns`": process("turns"),
        "`lastword turns show`": process("turns", "show", str(turns // 2)),
        "`lastword search`, no match": process("search", "no such words"),
        "`lastword stats`": process("stats"),
    }


def unbounded(path, turns, now):
    return {
        "search for one build's number": lambda: History(path).turns(Filter(search="d 54321")),
        "search with no match, whose pieces are common": lambda: History(path).turns(
            Filter(search="telegram:10001")
        ),
        "audit of the last day": lambda: audit(path, now, now - DAY),
        "audit": lambda: audit(path, now),
    }


def compare(small, large, runs):
    """Print each case's median time at both sizes, and return the ratios.

    The two sizes alternate, so that other load on the machine affects both.
    """
    ratios = []
    for name in small:
        times = [[_seconds(cases[name]) for cases in (small, large)] for _ in range(runs)]
        low, high = (1000 * median(column) for column in zip(*times, strict=True))
        print(f"| {name} | {low:,.1f} ms | {high:,.1f} ms | {high / low:.2f} |", flush=True)
        ratios.append(high / low)
    return ratios


def _seconds(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--turns", type=int, default=1_000_000, help="in the larger database")
    parser.add_argument("--daily", type=int, default=2000, help="turns a day")
    options = parser.parse_args()
    now, sizes = time.time(), (options.turns // 10, options.turns)
    with TemporaryDirectory() as folder:
        paths = [Path(folder, f"{turns}.db") for turns in sizes]
        for path, turns in zip(paths, sizes, strict=True):
            generate(path, turns, options.daily, now)
            print(f"{turns:,} turns: {path.stat().st_size / 1e6:,.0f} MB", flush=True)

        def measure(cases, runs):
            return compare(*map(cases, paths, sizes, (now, now)), runs)

        print(f"\n| Reading | {sizes[0]:,} turns | {sizes[1]:,} turns | Ratio |\n|---|--:|--:|--:|")
        worst = max(measure(bounded, 21) + measure(commands, 7))
        measure(unbounded, 1)
    sys.exit(worst > 2)


if __name__ == "__main__":
    main()
