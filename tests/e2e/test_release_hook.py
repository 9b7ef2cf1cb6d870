"""The hook that holds a request back, run as Codex runs it."""

import asyncio
import json
import tomllib
from subprocess import PIPE

import pytest

from lastword.runtime.agents.codex.release_hook import ReleaseHook


@pytest.mark.parametrize("orphan", [False, True])
async def test_it_ends_by_itself_when_its_codex_is_killed(tmp_path, orphan):
    hook = ReleaseHook(tmp_path / "released")
    hook.reset()
    hook.hold("turn-1")
    command = tomllib.loads(hook.overrides()[0])["hooks"]["PreModelRequest"][0]["hooks"][0]
    event = json.dumps({"turn_id": "turn-1"}, separators=(",", ":"))
    # The outer shell stands for Codex. With xtrace, the hook says when it waits.
    parent = await asyncio.create_subprocess_exec(
        *("sh", "-c", 'echo "$1" | sh -xc "$0"; exit', command["command"], event), stderr=PIPE
    )
    await asyncio.wait_for(parent.stderr.readuntil(b"+ sleep"), 30)
    if orphan:  # its parent is the process that adopted it, and lives on. The bot starts again
        hook.reset()
    else:
        parent.kill()
    await asyncio.wait_for(parent.stderr.read(), 30)  # until the last holder of the pipe has gone
    await parent.wait()
    assert parent.stderr.at_eof()
