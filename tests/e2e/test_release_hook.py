"""Runs the release hook, which blocks a model request, in the way that Codex runs it."""

import asyncio
import json
import subprocess
import tomllib
from subprocess import PIPE

import pytest

from lastword.runtime.agents.codex.release_hook import ReleaseHook


@pytest.mark.parametrize("orphan", [False, True])
async def test_the_hook_exits_when_its_codex_is_killed(tmp_path, orphan):
    hook = ReleaseHook(tmp_path / "released")
    hook.reset()
    hook.hold("turn-1")
    command = tomllib.loads(hook.overrides()[0])["hooks"]["PreModelRequest"][0]["hooks"][0]
    event = json.dumps({"turn_id": "turn-1"}, separators=(",", ":"))
    # The outer shell plays Codex. With -x, the hook's trace shows when it starts to wait.
    parent = await asyncio.create_subprocess_exec(
        *("sh", "-c", 'echo "$1" | sh -xc "$0"; exit', command["command"], event), stderr=PIPE
    )
    await asyncio.wait_for(parent.stderr.readuntil(b"+ sleep"), 30)
    if orphan:  # an adopted hook's parent stays alive, so only a restart of the bot ends it
        hook.reset()
    else:
        parent.kill()
    await asyncio.wait_for(parent.stderr.read(), 30)  # ends once every writer has exited
    await parent.wait()
    assert parent.stderr.at_eof()


def test_a_hook_whose_codex_died_before_writing_to_it_ends_at_once(tmp_path):
    command = tomllib.loads(ReleaseHook(tmp_path).overrides()[0])
    command = command["hooks"]["PreModelRequest"][0]["hooks"][0]["command"]
    assert subprocess.run(["sh", "-c", command], input="", text=True, timeout=20).returncode == 0
