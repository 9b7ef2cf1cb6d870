"""Stands between Lastword and the real Codex, and delays, drops, refuses or garbles lines."""

import json
import os
import subprocess
import sys
import threading

plan = json.loads(os.environ["SHIM"])
codex = subprocess.Popen(sys.argv[1:], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
lock = threading.Lock()
asked = {}


def write(pipe, line):
    with lock:
        pipe.write(line)
        pipe.flush()


def later(seconds, pipe, line):
    timer = threading.Timer(seconds, write, [pipe, line])
    timer.daemon = True
    timer.start()


def inwards():
    for line in sys.stdin.buffer:
        message = json.loads(line)
        method = message.get("method")
        if method:
            asked[message.get("id")] = method
        if method and plan.get("log"):
            with open(plan["log"], "a") as log:  # noqa: PTH123
                print(method, file=log)
        if plan.get("poison") and plan["poison"].encode() in line:
            codex.kill()
        elif plan.get("refuse", {}).get(method):  # each of these errors answers one call
            refusal = {"id": message["id"], "error": {"message": plan["refuse"][method].pop(0)}}
            write(sys.stdout.buffer, json.dumps(refusal).encode() + b"\n")
        elif method in plan.get("delay", {}):
            later(plan["delay"][method], codex.stdin, line)
        elif method not in plan.get("drop", []):
            write(codex.stdin, line)
    codex.stdin.close()


threading.Thread(target=inwards, daemon=True).start()
for line in os.fdopen(codex.stdout.fileno(), "rb"):
    message = json.loads(line)
    method = "method" not in message and asked.get(message["id"])
    if plan.get("garble") and plan["garble"].encode() in line:
        write(sys.stdout.buffer, b'Not JSON\n[]\n{"id": []}\n')
        if message.get("method") == plan["method"]:
            kept = {key: message["params"].get(key) for key in ("threadId", "turnId")}
            line = json.dumps(message | {"params": kept}).encode() + b"\n"
    if method in plan.get("delay_reply", {}):
        later(plan["delay_reply"][method], sys.stdout.buffer, line)
    else:
        write(sys.stdout.buffer, line)
os._exit(0)
