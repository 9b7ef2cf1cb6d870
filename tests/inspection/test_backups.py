"""`lastword backup` and `lastword restore`."""

import shutil
import sqlite3
import zipfile
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

import pytest
from typer.testing import CliRunner

from lastword.cli import app
from lastword.cli.backups import write as backup
from lastword.inspect.summary import verdict
from lastword.runtime.store.reports.audit import audit
from lastword.runtime.store.reports.history import History
from lastword.runtime.utils.errors import LastwordError
from lastword.runtime.utils.home import Home
from lastword.runtime.workspace.read_rules import grant_for
from lastword.testing import Gate, final, flood_wait, shell

MARK = "may be a repeat"
THREAD = f"codex/sessions/2026/03/01/rollout-2026-03-01T09-14-02-{'a' * 36}.jsonl"


def run(chat, *arguments):
    result = CliRunner().invoke(app, [*map(str, arguments)], env=chat.env, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def copy_by_hand(chat, copy):
    for ending in ("", "-wal", "-shm"):
        Path(f"{chat.home.database}{ending}").unlink(missing_ok=True)
    shutil.copy(copy, chat.home.database)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != "lock")
    return {path: path.read_bytes() for path in files}


async def held_final(chat, *steps):
    """A flood wait keeps it unsent until the clock goes on."""
    chat.clock.pause()
    chat.fail(flood_wait(900), text="The answer")
    chat.model.will(*steps)
    asked = chat.post("Hello")
    await chat.until(lambda: chat.rows("SELECT id FROM deliveries WHERE error IS NOT NULL"))
    return asked


def test_a_backup_holds_what_was_committed_while_a_write_is_under_way(records, lastword, tmp_path):
    copy = tmp_path / "copy #1?.db"
    with closing(sqlite3.connect(records.path)) as bot:
        bot.execute("PRAGMA journal_mode = WAL")
        bot.execute("SELECT count(*) FROM turns").fetchall()  # later commits stay in the WAL
        records.turn("committed")
        bot.execute("DELETE FROM inbox")
        lastword("backup", copy)

    assert copy.stat().st_mode & 0o777 == 0o600
    assert sorted(path.name for path in tmp_path.glob("*") if path.is_file()) == [copy.name]
    assert "Ada: committed" in lastword("turns", "--database", copy)


@pytest.mark.parametrize(("options", "suffix"), [([], ".db"), (["--full"], ".zip")])
def test_with_no_path_a_backup_goes_into_the_home(records, lastword, options, suffix):
    records.turn("saved")
    said = [lastword("backup", *options) for _ in range(2)]

    written = [*Home(records.path.parent).backups.iterdir()]
    assert [path.suffix for path in written] == [suffix] * 2
    assert all(f"Wrote {path} " in "".join(said) for path in written)
    lastword("restore", written[0])
    assert "saved" in lastword("turns")


@pytest.mark.parametrize("sandbox", ["workspace", "off"])
def test_a_place_that_the_agent_can_read_is_refused(
    records, lastword, tmp_path, monkeypatch, sandbox
):
    places = ["workspace", "project", "writable", "readable", "chat", "granted", "for-project"]
    for name in (*places, "elsewhere"):
        (tmp_path / name).mkdir()
    (tmp_path / "link").symlink_to("workspace")
    records.turn(workspace=str(tmp_path / "chat"))
    records.insert("conversations", id="telegram:1", grants=["unreadable"])
    records.insert(
        "conversations", id="telegram:2", grants=[asdict(grant_for([tmp_path / "granted"]))]
    )
    key = grant_for([tmp_path / "for-project"]).key
    records.insert("project_grants", project_folder="/site", key=key, label="", granted_at="")
    Home(records.path.parent).config.write_text(
        f'[projects]\nsite = "{tmp_path}/project"\n[agent]\nworkspace = "{tmp_path}/workspace"\n'
        f'writable = ["{tmp_path}/writable"]\nreadable = ["{tmp_path}/readable"]\n'
        f'sandbox = "{sandbox}"\n'
    )
    monkeypatch.chdir(tmp_path)

    for place in (*places, "link"):
        with pytest.raises(LastwordError, match=r"The agent can read .*everyone's chats, so"):
            lastword("backup", f"{place}/monday")
        assert [*(tmp_path / place).iterdir()] == []
    with pytest.raises(LastwordError, match=r"The agent can read .*the bot's secrets, so"):
        lastword("backup", "--full", "workspace/monday")

    assert "Wrote" in lastword("backup", "elsewhere/monday")


def test_with_broken_settings_a_backup_goes_only_into_the_home(records, lastword, tmp_path):
    Home(records.path.parent).config.write_text("[agent")

    with pytest.raises(LastwordError, match=r"Cannot tell whether .* give no path .*config\.toml"):
        lastword("backup", tmp_path / "monday")

    assert not (tmp_path / "monday").exists() and "Wrote" in lastword("backup")


def test_a_backup_overwrites_nothing_and_leaves_no_half_file(records, tmp_path):
    with pytest.raises(LastwordError, match="already exists"):
        backup(records.path, records.path)
    with pytest.raises(LastwordError, match=r"Cannot write .*No such file"):
        backup(records.path, tmp_path / "missing" / "copy.db")
    records.path.write_text("not a database" * 100)
    (tmp_path / "backups").mkdir()
    with pytest.raises(LastwordError, match="not a database"):
        backup(records.path, tmp_path / "backups" / "copy.db")
    assert list((tmp_path / "backups").iterdir()) == []


async def test_a_backup_taken_mid_turn_restores_and_the_turn_is_answered(chat, tmp_path):
    chat.model.will(gate := Gate(), final("Lost."))
    asked = chat.post("Hello")
    await gate.reached()
    await chat.flush()
    backup(chat.home.database, tmp_path / "copy.db")
    await chat.crash()
    copy_by_hand(chat, tmp_path / "copy.db")
    chat.model.forget()
    chat.model.will(final("Back."))

    turn = await chat.turn_of(asked)

    assert chat.texts[-1].startswith("Back.") and MARK in chat.texts[-1]
    story = History(chat.home.database).turn_detail(turn.id)
    assert verdict(story).endswith("It was taken up again once after a crash.")


@pytest.mark.parametrize("by_hand", [False, True])
async def test_after_a_restore_possible_repeats_are_marked_and_new_input_is_answered(
    chat, tmp_path, by_hand
):
    asked = await held_final(chat, final("The answer."), final("Red."), final("Green."))
    run(chat, "backup", copy := tmp_path / "copy.db")
    chat.clock.resume()
    await chat.turn_of(asked)
    await chat.event("The build ended.", id="1")
    await chat.stop()

    copy_by_hand(chat, copy) if by_hand else run(chat, "restore", copy)
    await chat.turn_of(asked)
    await chat.event("The build ended.", id="2")

    first, red, again, green = chat.texts
    assert (first, red, green) == ("The answer.", "Red.", "Green.")
    assert again.startswith("The answer.") and MARK in again
    assert "The build ended." in chat.model.last.news
    assert audit(chat.home.database, chat.clock.now()).findings == []


@pytest.mark.slow
async def test_a_full_backup_carries_the_bot_to_new_folders(chat, tmp_path):
    (chat.workspace / "é.txt").write_text("in the file")
    asked = await held_final(
        chat, shell("echo $((6 * 707))"), final("The answer.", files=["é.txt"])
    )
    others = chat.codex_home / THREAD.removeprefix("codex/")
    others.parent.mkdir(parents=True)
    others.write_text("a session of the owner's own")
    run(chat, "backup", "--full", full := tmp_path / "full.zip")
    await chat.stop()
    config = chat.home.config.read_bytes()
    shutil.rmtree(chat.home.path)
    chat.codex_home.rename(tmp_path / "old")
    chat.home, chat.codex_home = Home(chat.folder / "new"), chat.folder / "new codex"
    chat.env |= {"LASTWORD_HOME": str(chat.home.path), "CODEX_HOME": str(chat.codex_home)}
    (chat.folder / "lastword").mkdir()
    (chat.folder / "lastword" / "lastword.db").symlink_to(chat.home.database)  # the kit reads there

    assert "the database, the config, 1 thread." in run(chat, "restore", full)

    assert chat.home.config.read_bytes() == config
    for path in (full, *contents(chat.home.path), *contents(chat.codex_home)):
        assert path.stat().st_mode & 0o777 == 0o600, path
    shutil.copy(tmp_path / "old" / "config.toml", chat.codex_home)
    chat.clock.resume()
    await chat.turn_of(asked)
    assert chat.messages[-1].file.data == b"in the file"
    chat.model.will(final("Yes."))
    await chat.send("Remember?")
    assert any("4242" in result for result in chat.model.last.results)


def test_a_restore_keeps_the_replaced_files_and_any_newer_thread(records, lastword, tmp_path):
    home, thread = Home(records.path.parent), tmp_path / THREAD
    records.turn("before")
    records.insert("conversations", id="telegram:1001", thread="a" * 36)
    home.config.write_text("# before")
    thread.parent.mkdir(parents=True)
    thread.write_text("before")
    lastword("backup", "--full", tmp_path / "full.zip")
    records.turn("since")
    home.config.write_text("# since")
    thread.write_text("before, and since")

    said = lastword("restore", tmp_path / "full.zip")

    (kept,) = map(Home, home.path.glob("replaced-*"))
    assert str(kept.path) in said and "since" not in lastword("turns")
    assert (home.config.read_text(), kept.config.read_text()) == ("# before", "# since")
    assert THREAD in zipfile.ZipFile(tmp_path / "full.zip").namelist()
    assert thread.read_text() == "before, and since"
    lastword("restore", kept.database)
    assert "since" in lastword("turns")


def test_a_damaged_database_can_be_replaced_but_not_under_a_running_bot(
    records, lastword, tmp_path
):
    records.turn("saved")
    lastword("backup", copy := tmp_path / "copy.db")
    records.path.write_text("junk" * 999)
    with Home(records.path.parent).locked(), pytest.raises(LastwordError, match="Stop it first"):
        lastword("restore", copy)
    assert records.path.read_text() == "junk" * 999
    lastword("restore", copy)
    assert "saved" in lastword("turns")


def test_a_bad_backup_is_named_and_changes_nothing(records, lastword, tmp_path):
    lastword("backup", good := tmp_path / "good.db")
    database, bad = good.read_bytes(), tmp_path / "bad"

    def zipped(files):
        with zipfile.ZipFile(bad, "w") as archive:
            for name, data in files.items():
                archive.writestr(name, data)
        return bad.read_bytes()

    link = zipfile.ZipInfo("config.toml")
    link.external_attr = 0o120777 << 16
    strays = ["../x", str(tmp_path / "x"), "outgoing/../x", "codex/config.toml", link]
    cases = [(zipped({"lastword.db": database, it: "x"}), "no backup would") for it in strays]
    cases += [
        (b"", "it is empty"),
        (b"junk" * 999, "it is damaged"),
        (database[:10_000], "it is damaged"),
        (zipped({"lastword.db": database})[:-99], "it is damaged"),
        (zipped({"config.toml": ""}), "no database"),
        (zipped({"lastword.db": database, "config.toml": "="}), "not TOML"),
    ]
    for data, cause in cases:
        bad.write_bytes(data)
        before = contents(tmp_path)
        with pytest.raises(LastwordError, match=f"^Cannot restore {bad}: .*{cause}.*was changed"):
            lastword("restore", bad)
        assert contents(tmp_path) == before
    with pytest.raises(LastwordError, match="No such file"):
        lastword("restore", tmp_path / "missing")
