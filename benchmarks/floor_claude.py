"""The speed baseline for Claude Code: the smallest bot that connects it to Telegram.

It has no storage, retries, sandbox or formatting. Usage: floor_claude.py BOT_URL WORKSPACE
"""

import asyncio
import json
import sys
from importlib.util import find_spec
from pathlib import Path
from subprocess import DEVNULL, PIPE

import aiohttp

COMMAND = [
    Path(find_spec("claude_agent_sdk").origin).with_name("_bundled") / "claude",
    *("--print", "--verbose", "--input-format=stream-json", "--output-format=stream-json"),
    *("--setting-sources=", "--strict-mcp-config", "--allowedTools=mcp__chat__message"),
    "--tools=Bash,Read,Edit,Write,Grep,Glob,Agent,TaskStop,AskUserQuestion",
    '--mcp-config={"mcpServers": {"chat": {"type": "sdk", "name": "chat"}}}',
]
SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}}
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "chat", "version": "1"},
    },
    "tools/list": {"tools": [{"name": "message", "description": "Reply.", "inputSchema": SCHEMA}]},
    "tools/call": {
        "content": [{"type": "text", "text": "Delivered."}],
        "_meta": {"claude/endTurn": True},
    },
}


async def main(url, workspace):
    processes = {}

    def write(chat, **frame):
        processes[chat].stdin.write(json.dumps(frame).encode() + b"\n")

    async def telegram(method, **params):
        async with http.post(f"{url}/{method}", json=params) as response:
            return (await response.json())["result"]

    async def read(chat):
        async for line in processes[chat].stdout:
            match json.loads(line):
                case {"request_id": number, "request": {"message": rpc}}:
                    if rpc["method"] == "tools/call":
                        text = rpc["params"]["arguments"]["text"]
                        await telegram("sendMessage", chat_id=chat, text=text)
                    result = RESULTS.get(rpc["method"], {})
                    body = {
                        "mcp_response": {"jsonrpc": "2.0", "id": rpc.get("id"), "result": result}
                    }
                    response = {"subtype": "success", "request_id": number, "response": body}
                    write(chat, type="control_response", response=response)

    async def turn(chat, text):
        if chat not in processes:
            pipes = {"stdin": PIPE, "stdout": PIPE, "stderr": DEVNULL, "limit": 1 << 26}
            processes[chat] = await asyncio.create_subprocess_exec(*COMMAND, cwd=workspace, **pipes)
            tasks.create_task(read(chat))
            write(chat, type="control_request", request_id="1", request={"subtype": "initialize"})
        write(chat, type="user", message={"role": "user", "content": text})

    async with aiohttp.ClientSession() as http, asyncio.TaskGroup() as tasks:
        offset = 0
        while True:
            for update in await telegram("getUpdates", offset=offset, timeout=30):
                offset, message = update["update_id"] + 1, update["message"]
                await turn(message["chat"]["id"], message["text"])


asyncio.run(main(*sys.argv[1:]))
