"""A full backup restores any config.toml that the bot accepts."""

import codecs
import sqlite3
from contextlib import closing

from lastword.cli import backups
from lastword.runtime.store import schema
from lastword.runtime.utils.home import Home
from lastword.runtime.utils.memos import DATABASE_ID


def test_a_config_with_a_byte_order_mark_is_restored(tmp_path, monkeypatch):
    env = {"CODEX_HOME": str(tmp_path / "codex")}
    monkeypatch.setenv("CODEX_HOME", env["CODEX_HOME"])
    old, new = Home(tmp_path / "old"), Home(tmp_path / "new")
    old.create()
    schema.migrate(old.database)
    old.config.write_bytes(codecs.BOM_UTF8 + b"[telegram]\nallow_users = [1001]\n")
    backups.write(old.database, tmp_path / "full.zip", full_from=old)
    backups.restore(tmp_path / "full.zip", new, env)
    assert new.config.read_bytes() == old.config.read_bytes()


def test_a_restore_does_not_reopen_a_bot_that_has_been_closed(tmp_path, monkeypatch):
    env = {"CODEX_HOME": str(tmp_path / "codex")}
    monkeypatch.setenv("CODEX_HOME", env["CODEX_HOME"])
    home = Home(tmp_path / "home")
    home.create()
    schema.migrate(home.database)
    with closing(sqlite3.connect(home.database)) as db, db:
        db.execute("insert into memos (key, value) values (?, '\"one\"')", [DATABASE_ID])
    home.config.write_text("[access]\nopen = true\n")
    backups.write(home.database, tmp_path / "full.zip", full_from=home)
    home.config.write_text("[access]\nopen = false\n")
    backups.restore(tmp_path / "full.zip", home, env)
    assert "open = false" in home.config.read_text()
