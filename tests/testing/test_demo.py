"""Runs `lastword demo` as a user would."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

from lastword.runtime.store.reports.polling import DatabaseReader


def test_the_demo_plays_three_chats_and_leaves_the_users_files_alone(tmp_path, processes_in):
    theirs, temporary = tmp_path / "theirs", tmp_path / "a temporary folder"
    theirs.mkdir()
    temporary.mkdir()
    env = {"PATH": os.environ["PATH"], "TMPDIR": str(temporary), "LASTWORD_AGENT__DELIVERY": "x"}
    env |= dict.fromkeys(("HOME", "CODEX_HOME", "LASTWORD_HOME"), str(theirs))
    program = Path(sys.executable).with_name("lastword")
    result = subprocess.run(
        [program, "demo"], env=env, cwd=theirs, stdin=subprocess.DEVNULL, capture_output=True
    )
    output = result.stdout.decode()

    assert (result.returncode, result.stderr) == (0, b"")
    assert "stood in for" in output
    assert "Bot: There are 3 things to do." in output
    assert "Telegram refused the final" in output
    *command, database = shlex.split(output.splitlines()[-1])
    assert command == [str(program), "inspect", "--database"]
    released = [turn.released_by for turn in DatabaseReader(Path(database)).turns()]
    assert released == ["explicit_final", "omitted_final", "explicit_final"]
    assert [line.split()[3] for line in output.splitlines() if "telegram:1001" in line] == released
    assert list(theirs.iterdir()) == []
    assert processes_in(tmp_path) == []
