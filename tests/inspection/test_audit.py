"""`lastword audit` finds each violation, and accepts what is only slow."""

import json

import pytest

from lastword.runtime.store.reports.audit import audit
from lastword.runtime.store.tables import JOB_KEY
from lastword.runtime.utils.limits import RESTARTS
from tests.inspection.records import CHAT, DAY, HOUR


def findings(records):
    return [str(finding) for finding in audit(records.path, records.now).findings]


def test_a_healthy_database_has_no_findings(records, lastword):
    for outcome in ("answered", "silent", "stopped", "failed", "failed", None):
        records.turn(outcome=outcome)
    records.sql("UPDATE deliveries SET state = 'failed' WHERE turn_id = 5")
    reply = records.send(intent="notice")
    records.input("status", kind="command", reply_id=reply, settled_at=records.ago(1))
    records.input("stop:3", kind="press", settled_at=records.ago(1))

    assert "the promise holds" in lastword("audit")
    assert json.loads(lastword("audit", "--json"))["inputs"] == {
        "answered": 2,
        "skipped": 1,
        "notice": 2,
        "unreachable": 1,
        "in_flight": 1,
    }


@pytest.mark.parametrize(
    ("doctoring", "finding"),
    [
        ("DELETE FROM deliveries", "turn 1 counts as answered, but has no confirmed final"),
        ("UPDATE deliveries SET intent = 'progress'", "turn 1 counts as answered, but"),
        ("UPDATE deliveries SET state = 'unknown'", "turn 1 counts as answered, but"),
        ("UPDATE deliveries SET turn_id = 1, intent = 'final'", "turn 1 has 2 confirmed finals"),
        ("UPDATE deliveries SET state = 'sending'", "send 1 was closed while still sending"),
        ("UPDATE inbox SET turn_id = NULL", "input 1 was closed with no turn and no reply"),
        ("UPDATE inbox SET turn_id = NULL, reply_id = 9", "input 1 was answered by send 9, which"),
        ("UPDATE inbox SET settled_at = NULL", "input 1 has waited since"),
        ("DELETE FROM turns", "input 1 belongs to turn 1, which does not exist"),
        ("UPDATE turns SET outcome = 'silent'", "input 1 was addressed to the bot, but turn 1"),
        ("UPDATE turns SET outcome = 'failed'", "turn 1 counts as failed, although its final"),
        ("UPDATE turns SET outcome = 'stopped'", "turn 1 ended as stopped with no notice"),
        ("UPDATE turns SET outcome = NULL", "turn 1 ended with no known outcome"),
        ("UPDATE turns SET outcome = NULL, ended_at = NULL", "turn 1 is open, but nothing has"),
        ("""UPDATE deliveries SET details = '{"buttons": [{}]}'""", "turn 2 ended as failed with"),
    ],
)
def test_each_kind_of_broken_row_is_a_finding(records, lastword, doctoring, finding):
    records.turn(age=2 * DAY)
    records.turn(age=2 * DAY, outcome="failed")
    assert findings(records) == []
    records.sql(doctoring)
    assert finding in lastword("audit", exit_code=1)


def test_messages_refused_at_the_limit_count_as_notices(records, lastword):
    records.turn()
    refusal = records.send("Too many are waiting.", intent="notice")
    for _ in range(3):
        records.input(reply_id=refusal, settled_at=records.ago(1))
    assert lastword("audit").startswith("4 inputs: 3 ended in a notice, 1 answered.")


def test_the_audit_says_why_input_got_no_last_word(records, lastword):
    turn = records.turn(outcome="stopped", age=2 * DAY)
    records.sql("DELETE FROM deliveries")
    records.input(settled_at=records.ago(2 * DAY))
    records.sql("UPDATE inbox SET dropped = 'its sender is no longer allowed'")
    reply = records.send(intent="notice", state="failed", error="the chat is no longer allowed")
    records.input("status", kind="command", reply_id=reply, settled_at=records.ago(1))
    records.turn(outcome="failed")
    records.sql("UPDATE deliveries SET state = 'failed', error = 'blocked' WHERE turn_id = 2")

    assert set(lastword("audit").splitlines()[1:]) == {
        "Dropped 2 inputs: its sender is no longer allowed",
        "Could not reply to 1 input: the chat is no longer allowed",
        "Could not reply to 1 input: blocked",
        "No findings: the promise holds.",
    }
    assert "no notice: its sender is no longer allowed" in lastword("turns", "show", turn)
    assert "Removed 1 turn, 2 inputs" in lastword("prune", "--older-than", "1d")


@pytest.mark.parametrize(
    ("first", "again", "found"),
    [
        ("lost", {}, True),
        ("confirmed", {}, True),
        ("lost", {"repeat": True}, False),
        ("lost", {"digest": "other"}, False),
        ("never_left", {}, False),
    ],
)
def test_an_unmarked_repeat_of_a_part_that_may_have_arrived_is_a_finding(
    records, first, again, found
):
    turn = records.turn()
    progress, final = records.send(turn_id=turn, intent="progress"), 1
    records.attempt(turn, progress, first, part=1, digest="same")
    records.attempt(turn, final, "confirmed", **{"part": 1, "digest": "same"} | again)
    finding = "send 1 repeated part 2 with no mark, after send 2 had it"
    assert findings(records) == [finding] * found


def test_progress_followed_by_silence_is_a_finding(records):
    turn = records.turn(outcome="silent")
    records.send("👍", turn_id=turn, intent="progress", action="react")
    assert findings(records) == []
    records.send("on it", turn_id=turn, intent="progress")
    assert findings(records) == ["turn 1 sent progress and then fell silent"]


def test_input_may_wait_behind_a_long_turn_and_just_after_it(records):
    turn = records.turn(outcome=None, age=5 * HOUR)
    records.input(age=4 * HOUR)
    assert findings(records) == []
    records.end(turn)
    assert findings(records) == []
    assert [f.id for f in audit(records.path, records.now + HOUR).findings] == [2]


def test_an_event_may_wait_out_the_hourly_cap(records):
    records.input(kind="event", age=0.9 * HOUR)
    stranded = records.input(kind="event", age=2 * HOUR)
    assert [f.id for f in audit(records.path, records.now).findings] == [stranded]


def test_a_flood_wait_of_any_length_is_not_a_stuck_send(records):
    topic = "telegram:-100/7"
    turn = records.turn(outcome=None, age=3 * DAY, conversation=topic)
    send = records.send(age=3 * DAY, turn_id=turn, target=topic, state="pending", attempts=1)
    records.attempt(turn, send, "flood_wait", age=3 * DAY, wait_s=4 * DAY)
    records.insert("memos", key="flood:telegram:-100", value=json.dumps(records.now + DAY))
    assert findings(records) == []

    records.sql("UPDATE memos SET value = ?", json.dumps(records.now - HOUR))
    assert findings(records) == [
        f"send 1 to {topic} has not been tried since {records.ago(HOUR)} UTC"
    ]


def test_a_send_that_is_being_retried_is_in_flight_for_a_day(records):
    turn = records.turn(outcome=None, age=6 * HOUR)
    send = records.send(age=6 * HOUR, turn_id=turn, state="pending", attempts=700)
    records.send("waits behind it", age=5 * HOUR, intent="notice", state="pending")
    records.attempt(turn, send, "never_left", age=20)
    assert findings(records) == []

    records.sql("UPDATE deliveries SET created_at = ?", records.ago(2 * DAY))
    assert [text[:44] for text in findings(records)] == [
        "send 1 to telegram:1001 has not got through "
    ]


def test_an_untried_send_is_stuck_unless_it_has_just_reached_the_front_of_the_queue(records):
    records.send(age=2 * HOUR, intent="notice", settled_at=records.ago(1))
    records.send(age=2 * HOUR, intent="notice", state="pending")
    assert findings(records) == []
    records.sql("DELETE FROM deliveries WHERE id = 1")
    assert "send 2 to telegram:1001 has not been tried" in findings(records)[0]


def test_since_leaves_out_finished_work_but_not_unfinished_work(records, lastword):
    records.input(age=9 * DAY, settled_at=records.ago(9 * DAY))
    records.turn(age=8 * DAY)
    records.turn()
    assert "closed with no turn" in lastword("audit", exit_code=1)
    assert lastword("audit", "--since", "7d").startswith("1 input: 1 answered.\nNo findings")
    records.input(age=9 * DAY, conversation="telegram:5")
    assert "input 4 has waited since" in lastword("audit", "--since", "7d", exit_code=1)


def test_input_that_ran_in_another_folder_is_a_finding(records):
    for folder in ("/site", "/notes"):
        records.turn(details={"origin": {"folder": "/site"}}, origin={"folder": folder})
    records.turn(origin={"folder": "/notes"})
    assert findings(records) == ["input 2 was asked for in /site, but its turn worked in /notes"]


def test_a_restart_loop_is_a_finding(records):
    records.turn(outcome=None, restarts=RESTARTS)
    records.turn(outcome="failed", restarts=RESTARTS + 1)
    records.turn(outcome=None, restarts=40)
    assert findings(records) == ["turn 3 is still open after 40 restarts"]


@pytest.mark.parametrize(("second_due", "made", "found"), [(9, 20, 1), (7, 20, 0), (9, 4, 0)])
def test_jobs_that_fired_out_of_order_are_a_finding(records, second_due, made, found):
    for due, age, fired in ((8, 20, 5), (second_due, made, 3)):
        job = {"conversation": CHAT, "prompt": "call", "rule": "once", "outcome": "fired"}
        times = {"created_at": age, "counted_at": age, "due_at": due, "ended_at": fired}
        job |= {name: records.ago(seconds) for name, seconds in times.items()}
        number = records.insert("jobs", turn_id=1, workspace="/site", chain=0, **job)
        records.input(kind="job", key=f"{JOB_KEY}{number}:1")
    assert findings(records) == ["job 2 fired after job 1, which was due later"] * found


def add_call(records, outcome, *, repeatable=False):
    call = {"key": "k", "turn_id": 1, "conversation": CHAT, "name": "refund", "arguments": "{}"}
    call |= {"started_at": records.ago(50), "ended_at": outcome and records.ago(40)}
    records.insert("tool_calls", outcome=outcome, repeatable=repeatable, **call)


@pytest.mark.parametrize(
    ("first", "repeatable", "found"),
    [("returned", False, 1), ("in_doubt", False, 1), ("failed", False, 0), ("returned", True, 0)],
)
def test_a_repeated_tool_call_is_a_finding(records, first, repeatable, found):
    records.turn(outcome="failed", took=30)
    add_call(records, first, repeatable=repeatable)
    add_call(records, "returned", repeatable=repeatable)
    finding = "call 2 of the tool refund repeated call 1, which may have taken effect"
    assert findings(records) == [finding] * found


def test_a_tool_call_in_doubt_needs_a_notice(records):
    records.turn(outcome="failed")
    add_call(records, "in_doubt")
    finding = "call 1 of the tool refund is in doubt, and its chat has had no notice since"
    assert findings(records) == [finding]
    records.send(intent="notice", age=40)
    assert findings(records) == []


@pytest.mark.parametrize(("age", "found"), [(HOUR, 0), (2 * DAY, 1)])
def test_a_tool_call_that_never_ends_is_a_finding(records, age, found):
    records.turn(outcome="stopped", age=age)
    add_call(records, None)
    finding = "call 1 of the tool refund has no result, long after its turn ended"
    assert findings(records) == [finding] * found
