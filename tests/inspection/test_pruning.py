"""`lastword prune` deletes old data, and nothing that is still needed."""

import io
import os

import pytest

from lastword.runtime.store.pruning import Pruned, prune
from lastword.runtime.store.reports.audit import audit
from lastword.runtime.utils.errors import LastwordError
from lastword.runtime.utils.home import Home
from lastword.runtime.workspace import attachment_files
from tests.inspection.records import DAY, HOUR

OLD = 40 * DAY


def prune_a_month(records):
    return prune(Home(records.path.parent), records.now - 30 * DAY)


def ids(records, table):
    return [row_id for (row_id,) in records.sql(f"SELECT id FROM {table} ORDER BY id")]


def attach(records, path, age=OLD):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("content")
    os.utime(path, (records.now - age, records.now - age))
    records.turn(age=age, details={"attachments": [{"path": str(path)}, {"path": None}]})
    return path


def test_old_turns_are_deleted_with_all_their_rows(records, lastword):
    for outcome in ("answered", "silent", "stopped", "failed") * 51:  # more than one batch
        records.turn("a private matter", outcome=outcome, age=OLD)
    reply = records.send(intent="notice", age=OLD)
    records.input("status", kind="command", age=OLD, reply_id=reply, settled_at=records.ago(OLD))
    records.input("stop:3", kind="press", age=OLD, settled_at=records.ago(OLD))
    call = {"key": "k", "conversation": "telegram:1001", "name": "refund", "repeatable": False}
    records.insert("tool_calls", turn_id=1, arguments="a private matter", started_at="", **call)
    recent = records.turn()

    said = lastword("prune", "--older-than", "30d")

    assert said == "Removed 204 turns, 206 inputs, 154 sends and 0 files.\n"
    assert ids(records, "turns") == [recent]
    for table in ("inbox", "deliveries", "turn_events"):
        assert records.sql(f"SELECT DISTINCT turn_id FROM {table}") == [(recent,)]
    assert audit(records.path, records.now).findings == []
    assert b"a private matter" not in records.path.read_bytes()


def test_nothing_unanswered_or_unsent_is_deleted(records):
    records.turn(outcome=None, age=OLD)
    records.input(age=OLD)
    records.send(age=OLD, intent="notice", state="pending")
    records.send(age=OLD, turn_id=records.turn(age=OLD), intent="cross_chat", state="pending")
    records.input(age=OLD, turn_id=records.turn(age=OLD))
    unread = records.turn(age=OLD, outcome="failed")
    records.send("the answer that /last can fetch", age=OLD, turn_id=unread, state="unknown")
    unreached = records.turn(age=OLD, outcome="failed")
    records.sql("UPDATE deliveries SET state = 'failed' WHERE turn_id = ?", unreached)
    reply = records.send(age=OLD, intent="notice", state="failed")
    records.input(kind="command", age=OLD, reply_id=reply, settled_at=records.ago(OLD))
    before = [ids(records, table) for table in ("turns", "inbox", "deliveries", "turn_events")]

    assert prune_a_month(records) == Pruned()
    assert [ids(records, t) for t in ("turns", "inbox", "deliveries", "turn_events")] == before


def test_a_send_stays_while_a_kept_input_points_to_it(records):
    records.turn(age=OLD, outcome="stopped")
    records.input("stop", kind="command", reply_id=1, settled_at=records.ago(1))
    assert prune_a_month(records) == Pruned()


def test_a_duplicate_of_a_pruned_input_is_still_dropped_for_a_week(records):
    records.turn(age=8 * DAY)
    records.turn("a private matter", age=2 * HOUR)

    assert prune(Home(records.path.parent), records.now - HOUR).turns == 2

    assert records.sql("SELECT key, text, sender, details FROM inbox") == [
        ("key-1", "", None, "{}")
    ]
    report = audit(records.path, records.now)
    assert (report.inputs, report.findings) == ({}, [])


def test_files_are_deleted_with_their_turn(records, tmp_path):
    folder = tmp_path / "workspace/.lastword/attachments"
    attach(records, folder / "1/old.png")
    attach(records, folder / "2/gone.png").unlink()
    recent = attach(records, folder / "3/new.png", age=HOUR)
    sent, resent = (records.path.parent / f"outgoing/{name}/a.pdf" for name in "ab")
    for path in (sent, resent):
        path.parent.mkdir(parents=True)
        path.touch()
    files = {"files": [str(sent), str(resent), str(recent)]}
    records.send(age=OLD, turn_id=1, intent="progress", details=files)
    records.send(state="pending", details={"files": [str(resent)]})

    assert prune_a_month(records).files == 2

    assert not (folder / "1").exists() and not sent.parent.exists()
    assert recent.exists() and resent.exists()


def test_an_edited_attachment_is_kept(records, lastword, tmp_path):
    def receive(label):
        source = io.BytesIO(b"as sent")
        relative = attachment_files.path_for("telegram:1", label, "a.txt", source)
        path = attachment_files.save(tmp_path, relative, source)
        records.turn(age=OLD, details={"attachments": [{"path": str(path)}]})
        return path

    untouched, edited, with_a_neighbour = receive("1"), receive("2"), receive("3")
    from_old_release = attach(records, tmp_path / ".lastword/attachments/4/a.txt")
    for path in (edited, from_old_release, with_a_neighbour.with_name("notes.txt")):
        path.write_text("the agent's work")

    said = lastword("prune", "--older-than", "30d")

    assert said.endswith("and 2 files.\nKept 2 attachments that the agent has edited.\n")
    assert not untouched.parent.exists() and not with_a_neighbour.exists()
    for path in (edited, from_old_release, with_a_neighbour.with_name("notes.txt")):
        assert path.read_text() == "the agent's work"


@pytest.mark.parametrize("depth", [1, 2, 3, 4])
def test_no_link_is_followed_out_of_the_workspace(records, tmp_path, depth):
    parts = (".lastword", "attachments", "1", "notes.txt")
    precious = tmp_path.joinpath("elsewhere", *parts)
    precious.parent.mkdir(parents=True)
    precious.write_text("keep")
    link = tmp_path.joinpath("workspace", *parts[:depth])
    link.parent.mkdir(parents=True)
    link.symlink_to(tmp_path.joinpath("elsewhere", *parts[:depth]))
    path = tmp_path.joinpath("workspace", *parts)
    records.turn(age=OLD, details={"attachments": [{"path": str(path)}]})

    assert prune_a_month(records).turns == 1
    assert precious.read_text() == "keep"


def test_a_file_that_is_not_an_attachment_is_kept(records, tmp_path):
    other = attach(records, tmp_path / "a/b/c/notes.txt")
    climbing = attach(records, tmp_path / "workspace/.lastword/attachments/../notes.txt")
    assert prune_a_month(records).files == 0
    assert other.exists() and climbing.exists()


def test_prune_needs_an_age_or_the_setting(records, lastword):
    records.turn(age=OLD)
    with pytest.raises(LastwordError, match="Nothing was removed"):
        lastword("prune")
    (records.path.parent / "config.toml").write_text("[store]\nretention_days = 30\n")
    assert "Removed 1 turn," in lastword("prune")


def test_a_backup_cannot_be_pruned_since_its_files_are_the_live_ones(records, lastword):
    said = lastword("prune", "--older-than", "1d", "--database", records.path, exit_code=2)
    assert "No such option" in said


@pytest.mark.parametrize(("cutoff", "why"), [("3m", "months"), ("2999-01-01", "future")])
def test_an_age_that_would_delete_everything_is_refused(records, lastword, cutoff, why):
    kept = records.turn(age=DAY)
    assert why in lastword("prune", "--older-than", cutoff, exit_code=2)
    assert ids(records, "turns") == [kept]
