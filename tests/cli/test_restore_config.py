"""A full backup restores any config.toml that the bot accepts."""

import codecs

from lastword.cli import backups
from lastword.runtime.store import schema
from lastword.runtime.utils.home import Home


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
