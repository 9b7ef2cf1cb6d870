"""The speed baseline: the smallest bot that passes text between Telegram and one warm Codex.

It has no storage, retries or formatting. Usage: floor.py BOT_URL WORKSPACE
"""

import asyncio
import itertools
import json
import sys
from subprocess import DEVNULL, PIPE

import aiohttp
from codex_cli_bin import bundled_codex_path

FLAGS = [
    *("-c", "agents.interrupt_message=false"),
    *("-c", 'features.code_mode.direct_only_tool_namespaces=["chat"]'),
    *("-c", "features.shell_snapshot=false"),
]
SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}}
MESSAGE = {"type": "function", "name": "message", "description": "Reply.", "inputSchema": SCHEMA}
TOOLS = [{"type": "namespace", "name": "chat", "description": "The chat.", "tools": [MESSAGE]}]


async def main(url, workspace):
    command = [bundled_codex_path(), "app-server", *FLAGS]
    pipes = {"stdin": PIPE, "stdout": PIPE, "stderr": DEVNULL, "limit": 1 << 26}
    codex = await asyncio.create_subprocess_exec(*command, **pipes)
    numbers, answers, threads, chats = itertools.count(1), {}, {}, {}

    def write(**message):
        codex.stdin.write(json.dumps(message).encode() + b"\n")

    def call(method, **params):
        write(id=(number := next(numbers)), method=method, params=params)
        return answers.setdefault(number, asyncio.Future())

    async def telegram(method, **params):
        async with http.post(f"{url}/{method}", json=params) as response:
            return (await response.json())["result"]

    async def send(number, params):
        text = params["arguments"]["text"]
        await telegram("sendMessage", chat_id=chats[params["threadId"]], text=text)
        content = [{"type": "inputText", "text": "Delivered."}]
        write(id=number, result={"success": True, "contentItems": content})

    async def read():
        async for line in codex.stdout:
            match json.loads(line):
                case {"id": number, "result": result}:
                    answers.pop(number).set_result(result)
                case {"method": "item/tool/call", "id": number, "params": params}:
                    tasks.create_task(send(number, params))
                case {"method": "thread/tokenUsage/updated", "params": params}:
                    call("turn/interrupt", threadId=params["threadId"], turnId=params["turnId"])

    async def turn(chat, text):
        if chat not in threads:
            started = await call("thread/start", cwd=workspace, dynamicTools=TOOLS)
            threads[chat] = started["thread"]["id"]
            chats[threads[chat]] = chat
        call("turn/start", threadId=threads[chat], input=[{"type": "text", "text": text}])

    async with aiohttp.ClientSession() as http, asyncio.TaskGroup() as tasks:
        tasks.create_task(read())
        client = {"name": "floor", "version": "1"}
        await call("initialize", clientInfo=client, capabilities={"experimentalApi": True})
        write(method="initialized")
        offset = 0
        while True:
            for update in await telegram("getUpdates", offset=offset, timeout=30):
                offset, message = update["update_id"] + 1, update["message"]
                tasks.create_task(turn(message["chat"]["id"], message["text"]))


asyncio.run(main(*sys.argv[1:]))
