"""An MCP server for Codex to call, whose only tool asks the person to fill in a form."""

import json
import sys

FORM = {
    "type": "object",
    "properties": {
        "size": {"type": "string", "enum": ["small", "large"]},
        "count": {"type": "integer", "title": "How many"},
    },
    "required": ["size", "count"],
}


def write(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


for line in sys.stdin:
    message = json.loads(line)
    match message.get("method"):
        case "initialize":
            hello = {
                "protocolVersion": message["params"]["protocolVersion"],
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "shop", "version": "1"},
            }
            write(id=message["id"], result=hello)
        case "tools/list":
            tool = {"name": "order", "inputSchema": {"type": "object", "properties": {}}}
            write(id=message["id"], result={"tools": [tool]})
        case "tools/call":
            calling = message["id"]
            form = {"message": "Your *order*", "requestedSchema": FORM}
            write(id="form", method="elicitation/create", params=form)
        case None:
            text = json.dumps(message["result"], sort_keys=True)
            write(id=calling, result={"content": [{"type": "text", "text": text}]})
        case _ if "id" in message:
            write(id=message["id"], error={"code": -32601, "message": "No such method"})
