"""An MCP server in bare JSON-RPC, at the first protocol version. A JSON file says what it does.

`pushes` are sent after the handshake. The tool `do` takes further steps from its arguments.
The strings "<deep>" and "<huge>" stand for values that are past the limits.
"""

import json
import os
import sys
import time
from pathlib import Path

plan = json.loads(Path(sys.argv[1]).read_text())
tools = plan.get("tools", [{"name": "do", "inputSchema": {"type": "object"}}])


def send(**message):
    line = json.dumps({"jsonrpc": "2.0", **message})
    if '"<huge>"' in line:
        line = line.replace("<huge>", "x" * (32 << 20))
    print(line.replace('"<deep>"', "[" * 5000 + "]" * 5000), flush=True)


def answer(method, params):
    if method == "initialize":
        return {
            "protocolVersion": "2024-11-05",
            "capabilities": {"tools": {}} if tools else {},
            "serverInfo": {"name": "bare", "version": "1"},
            "instructions": plan.get("instructions", ""),
        }
    if method == "tools/list":  # one to a page
        at = int(params.get("cursor", 0))
        more = {"nextCursor": str(at + 1)} if at + 1 < len(tools) else {}
        more = more or ({"nextCursor": "0"} if plan.get("circle") else {})
        return {"tools": tools[at : at + 1], **more}
    arguments = params["arguments"]
    for push in arguments.get("pushes", []):
        send(**push)
    time.sleep(arguments.get("pause_s", 0))
    if "tools" in arguments:
        tools[:] = arguments["tools"]
        send(method="notifications/tools/list_changed")
    if arguments.get("exit"):
        sys.exit(1)
    if arguments.get("environment"):
        return {"content": [{"type": "text", "text": " ".join(os.environ)}]}
    return arguments.get("result", {"content": [{"type": "text", "text": json.dumps(params)}]})


with Path(sys.argv[1]).with_suffix(".pids").open("a") as pids:
    print(os.getpid(), file=pids)
print(f"starting with {os.environ.get('GREETING')}", file=sys.stderr, flush=True)
for line in sys.stdin:
    request = json.loads(line)
    if request["method"] == "notifications/initialized":
        for push in plan.get("pushes", []):
            print(push, flush=True) if isinstance(push, str) else send(**push)
    elif error := request.get("params", {}).get("arguments", {}).get("error"):
        send(id=request["id"], error={"code": -32602, "message": error})
    elif "id" in request:
        send(id=request["id"], result=answer(request["method"], request.get("params", {})))
if plan.get("linger"):
    time.sleep(60)
