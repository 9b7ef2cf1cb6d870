"""The clients for Codex and Claude Code survive whatever their process writes."""

import json
import sys

import pytest

from lastword.runtime.agents.claude.process import ClaudeProcess
from lastword.runtime.agents.codex.rpc import CodexRpc
from lastword.runtime.agents.process import ProcessExited
from lastword.runtime.utils import safe_json

# Each message is valid in both protocols.
ODD_OUTPUT = """
deep = "[" * 10**5 + "]" * 10**5
print('{"type": "deep", "method": "deep", "params": {"arguments": %s, "id": 7}}' % deep)
print("Not JSON")
print('["not", "an", "object"]')
print('{"type": "next", "method": "next", "params": {"id": 8}}')
print('{"type": "cut", "method": "cut", "par', end="")
"""


async def run_to_exit(process, received):
    await process.read(received.append)
    if isinstance(process, CodexRpc):
        await process.close()
    else:
        await process._child.communicate()


@pytest.mark.parametrize("client", [CodexRpc, ClaudeProcess])
async def test_deep_nesting_and_malformed_lines_do_not_stop_the_reader(client):
    received = []
    await run_to_exit(await client.spawn([sys.executable, "-c", ODD_OUTPUT], {}), received)
    params = [item.params if client is CodexRpc else item["params"] for item in received]
    assert [item["id"] for item in params] == [7, 8]
    assert safe_json.TOO_DEEP in json.dumps(params[0])


async def test_a_call_fails_if_the_process_exits_before_or_while_it_waits():
    process = await CodexRpc.spawn([sys.executable, "-c", "input()"], {})
    unanswered = process.call("ping", {})
    assert not process.idle
    await run_to_exit(process, [])
    for call in (unanswered, process.call("ping", {})):
        with pytest.raises(ProcessExited):
            await call
    assert process.idle
