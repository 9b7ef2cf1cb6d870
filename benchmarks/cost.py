"""Measures what Lastword sends to the model: a first request's bytes, and the unchanged prefixes.

A provider charges much less for the beginning of a request if it has just seen that beginning. So
this plays one conversation through a day, and compares each request with the one before it.

Usage: `uv run --extra claude python benchmarks/cost.py [codex] [claude]`. It needs Linux. It exits
with 1 if a first request is larger than the floor's, or if a prefix breaks although the history was
not replaced.
"""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from contenders import CHATS, Contender

from lastword.runtime.agents.codex.session import IDLE_S
from lastword.testing import Chat, final, progress, prose, schedule, shell, tool

FLOORS = {"codex": "floor.py", "claude": "floor_claude.py"}
PATIENCE_S = 300  # Bytes do not depend on the load, so a busy machine may take its time.
REPLACING = {"/compact", "/new"}  # The parts of the day that replace the history.
# A provider's cache is not shared between requests that differ in one of these fields.
CACHE_FIELDS = ("model", "prompt_cache_key", "reasoning", "thinking", "tool_choice", "text")


def use_defaults(stage, agent):
    """Undo the kit's shortcuts, so that the agent runs as it does for a new user."""
    stage.patience_s = PATIENCE_S
    stage.configure(codex=None)
    stage.configure_codex(model=None, skills={"bundled": {"enabled": True}})
    subprocess.run(["git", "init", "-q", stage.workspace], check=True)
    if agent == "claude":
        stage.use_claude()
        del stage.env["ANTHROPIC_MODEL"]
        stage.env["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"


def encoded(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def prompt(request):
    """Return what the model reads, in its order: the tools, the instructions and the history.

    The items' ids are left out, because they are not part of the model's text.
    """
    history = ({key: item[key] for key in item if key != "id"} for item in request.items)
    parts = [request.body.get("tools"), request.body.get("instructions"), *history]
    return b"".join(encoded(part) for part in parts if part)


def unchanged(before, after):
    """Return how many bytes at the start of a request repeat the request before it."""
    if any(before.body.get(field) != after.body.get(field) for field in CACHE_FIELDS):
        return 0
    return len(os.path.commonprefix([prompt(before), prompt(after)]))  # noqa: RUF071


async def first_request_of_floor(agent, folder):
    async with Contender("floor", folder) as floor:
        use_defaults(floor, agent)
        requests = []
        floor.model.respond = lambda request: requests.append(request) or final("Done.")
        url = f"{floor.telegram.url}/bot{floor.telegram.token}"
        program = Path(__file__).with_name(FLOORS[agent])
        await floor.start([sys.executable, program, url, floor.workspace])
        await floor.ask(CHATS[:1])
        return requests[0]


async def let_it_unload(chat):
    """Let the conversation go idle, and wait until its agent no longer has the thread in memory."""
    chat.clock.elapse(2 * IDLE_S)
    if chat.settings["agent"].get("name") == "claude":
        pool = chat.app.engine.agents["claude"].agent.dispatcher.pool
        await chat.until(lambda: not pool.sessions, "Claude Code to exit")
        return
    server = await chat.codex_supervisor.connected()
    async with asyncio.timeout(PATIENCE_S):
        while chat.model.last.thread in (await server.rpc.call("thread/loaded/list", {}))["data"]:
            await asyncio.sleep(0.1)


async def day(chat):
    """Play a day in one chat, and yield the name of each part when it is over."""

    async def turn(text, *steps, press=None):
        chat.model.will(*steps, final("Done."))
        asked = chat.post(text)
        if press:
            await chat.press(press)
        await chat.turn_of(asked)

    def run(command, **arguments):
        return shell(command, yield_time_ms=30_000, **arguments)

    await turn("Hello")
    yield "the first message"

    await turn("Take notes", progress("Writing."), run("echo one > notes.txt"))
    yield "a shell command"

    await chat.send("/undo")
    await turn("What is left?")
    yield "/undo"

    for command in ("/status", "/usage", "/why", "/diff", "/jobs", "/reload"):
        await chat.send(command)
    await turn("Go on")
    yield "other chat commands"

    await chat.send("/remember I use uv")
    await turn("I prefer tea", tool("remember", text="Prefers tea"))
    await turn("Go on")
    yield "memory"

    await turn("Check it in an hour", schedule("Check the build.", in_s=3600))
    chat.model.will(final("The build is green."))
    chat.clock.advance(3600)
    await chat.receives("The build is green.", timeout=PATIENCE_S)
    await chat.settle()
    yield "a job"

    await turn("Leave a mark", run(f"touch {chat.folder}/mark", ask="To mark"), press="Allow")
    await turn("Go on")
    yield "an approval"

    git = {"file_system": {"write": [str(chat.workspace / ".git")]}}
    stage_files = run("git add -A", ask="To stage", additional_permissions=git)
    await turn("Stage it", stage_files, press="Allow for this conversation")
    await turn("Stage it again", stage_files)
    yield "a grant"

    await turn("/plan Tidy up", run("ls"))
    chat.model.will(final("Tidied."))
    await chat.press("Go ahead")
    await chat.receives("Tidied.", timeout=PATIENCE_S)
    await chat.settle()
    yield "a plan"

    await let_it_unload(chat)
    await turn("I am back")
    yield "an idle thread"

    await chat.restart()
    await turn("Go on")
    yield "a restart"

    chat.model.will(prose("<summary>A day of small tasks.</summary>"))
    await chat.send("/compact")
    await chat.receives("ompacted", timeout=PATIENCE_S)
    yield "asking for a summary"

    await turn("Go on")
    yield "/compact"

    await turn("Go on")
    await chat.restart()
    await turn("Go on")
    yield "a restart after that"

    await chat.send("/new")
    await turn("Hello")
    yield "/new"


async def measure(agent, folder):
    """Print an agent's figures, and return whether it misses a target."""
    floor = await first_request_of_floor(agent, folder)
    async with Chat(Path(folder, "ours")) as chat:
        use_defaults(chat, agent)
        requests, missed, repeated = chat.model.requests, False, 0
        print(f"{agent:24}{'Requests':>9}{'Bytes':>11}{'Unchanged':>11}")
        done = 1
        async for name in day(chat):
            pairs = [*zip(requests[done - 1 : -1], requests[done:], strict=True)]
            done = len(requests)
            if not pairs:
                continue
            sent = sum(len(prompt(after)) for _, after in pairs)
            same = sum(unchanged(*pair) for pair in pairs)
            is_broken = same < sum(len(prompt(before)) for before, _ in pairs)
            verdict = ("replaced" if name in REPLACING else "BROKEN") if is_broken else ""
            missed |= verdict == "BROKEN"
            repeated += same
            print(f"{name:24}{len(pairs):9}{sent:11,}{same / sent:11.1%}  {verdict}", flush=True)
        chat.verify()
    total = sum(len(prompt(request)) for request in requests[1:])
    print(f"{'The whole day':24}{len(requests) - 1:9}{total:11,}{repeated / total:11.1%}")
    low, high = len(prompt(floor)), len(prompt(requests[0]))
    print(f"First request to {floor.model}: floor {low:,} bytes, Lastword {high:,} bytes")
    print(f"Ratio {high / low:.3f} (target 1){', MISSED' if high > low else ''}\n")
    return missed or high > low


async def main(agents):
    missed = False
    for agent in agents:
        with TemporaryDirectory() as folder:
            missed |= await measure(agent, folder)
    return missed


if __name__ == "__main__":
    sys.exit(asyncio.run(main(sys.argv[1:] or [*FLOORS])))
