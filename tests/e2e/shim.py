"""Sits between Lastword and the real Codex, and injects faults into their JSON-RPC lines.

The variable SHIM holds the plan, as a JSON object with any of these keys:

- `delay`, `delay_reply`: by method, the seconds by which its requests or responses are late.
- `drop`: the methods whose requests never reach Codex.
- `hold`: a method, and how many of its requests must pile up before any reaches Codex.
- `refuse`: by method, a list of error messages, each of which answers one request.
- `poison`: Codex is killed when a request contains this text.
- `garble`, `method`: a line with this text follows junk, and loses its fields if of that method.
- `log`: a file that gets the method of each request.
"""

import json
import os
import subprocess
import sys
import threading

plan = json.loads(os.environ["SHIM"])
codex = subprocess.Popen(sys.argv[1:], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
lock = threading.Lock()
methods_by_id = {}
held = []


def write(pipe, line):
    with lock:
        pipe.write(line)
        pipe.flush()


def write_later(seconds, pipe, line):
    timer = threading.Timer(seconds, write, [pipe, line])
    timer.daemon = True
    timer.start()


def forward_requests():
    for line in sys.stdin.buffer:
        message = json.loads(line)
        method = message.get("method")
        if method:
            methods_by_id[message.get("id")] = method
        if method and plan.get("log"):
            with open(plan["log"], "a") as log:  # noqa: PTH123
                print(method, file=log)
        if plan.get("poison") and plan["poison"].encode() in line:
            codex.kill()
        elif plan.get("refuse", {}).get(method):
            refusal = {"id": message["id"], "error": {"message": plan["refuse"][method].pop(0)}}
            write(sys.stdout.buffer, json.dumps(refusal).encode() + b"\n")
        elif len(held) < plan.get("hold", {}).get(method, 0):
            held.append(line)
            if len(held) == plan["hold"][method]:
                write(codex.stdin, b"".join(held))
        elif method in plan.get("delay", {}):
            write_later(plan["delay"][method], codex.stdin, line)
        elif method not in plan.get("drop", []):
            write(codex.stdin, line)
    codex.stdin.close()


threading.Thread(target=forward_requests, daemon=True).start()
for line in os.fdopen(codex.stdout.fileno(), "rb"):
    message = json.loads(line)
    method = "method" not in message and methods_by_id.get(message["id"])
    if plan.get("garble") and plan["garble"].encode() in line:
        write(sys.stdout.buffer, b'Not JSON\n[]\n{"id": []}\n')
        if message.get("method") == plan["method"]:
            kept = {key: message["params"].get(key) for key in ("threadId", "turnId")}
            line = json.dumps(message | {"params": kept}).encode() + b"\n"
    if method in plan.get("delay_reply", {}):
        write_later(plan["delay_reply"][method], sys.stdout.buffer, line)
    else:
        write(sys.stdout.buffer, line)
os._exit(0)
