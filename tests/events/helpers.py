"""Stand-ins and builders that the tests of events, jobs and MCP sources share."""

import asyncio
import json
import os
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from lastword.runtime.config import SourceOptions
from lastword.runtime.mcp.manager import McpManager
from lastword.runtime.prompting.templates import PromptTemplates
from lastword.runtime.types.agent import ToolCall
from lastword.runtime.types.messages import Address
from lastword.runtime.utils.errors import InboxFull
from lastword.runtime.utils.memos import Memos
from lastword.testing import shell
from lastword.testing.clock import SkippingClock
from tests.polling import eventually

OWNER = Address("telegram", "1001")
SERVERS = Path(__file__).with_name("servers")


class FakeInbox:
    """An `Accept` callable that collects events, in place of the engine."""

    def __init__(self):
        self.events = {}
        self.full = False
        self.refusals = 0
        self.poison = None  # an event with this text meets a programming error

    async def __call__(self, inbounds):
        if self.full:
            self.refusals += 1
            raise InboxFull("Too many events are waiting.")
        if any(inbound.text == self.poison for inbound in inbounds):
            raise ZeroDivisionError
        for inbound in inbounds:
            self.events.setdefault(inbound.key, inbound)

    @property
    def texts(self):
        return [event.text for event in self.events.values()]


def memos():
    return Memos({}, lambda key, value: json.dumps(value))


@asynccontextmanager
async def running(part):
    task = asyncio.create_task(part.run())
    try:
        yield part
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


def push(content, method="notifications/claude/channel", **meta):
    return {"method": method, "params": {"content": content, "meta": meta}}


def bare(folder, **plan):
    """Return the settings of a source that runs servers/bare.py with this plan."""
    file = folder / "plan.json"
    file.write_text(json.dumps(plan))
    args = ["-S", str(SERVERS / "bare.py"), str(file)]
    return {"command": sys.executable, "args": args, "surface_notifications": True}


def pids(folder):
    """Return the process id of each `bare` server that was started."""
    file = folder / "plan.pids"
    return [int(pid) for pid in file.read_text().split()] if file.exists() else []


def arguments(**properties):
    return {"type": "object", "properties": properties}


def nested(depth):
    """Return the schema of `depth` objects, one inside the other."""
    return arguments(a=nested(depth - 1)) if depth else {"type": "string"}


def build(options, inbox=None, known=None, clock=None, name="peers", default=OWNER):
    return McpManager(
        {name: SourceOptions(**options)},
        lambda: default,
        inbox or FakeInbox(),
        known or memos(),
        clock or SkippingClock(),
        {"PATH": os.environ["PATH"]},
        PromptTemplates(),
        channels=["telegram"],
    )


@asynccontextmanager
async def connected(*args, **options):
    async with running(build(*args, **options)) as sources:
        await eventually(sources.toolsets)
        yield sources


def call(sources, name="do", **steps):
    return sources.call(ToolCall("1", "source_peers", name, steps))


def names(sources):
    return [tool.name for toolset in sources.toolsets() for tool in toolset.tools]


def tool(name, **fields):
    return {"name": name, "inputSchema": {"type": "object"}, **fields}


def after(flag):
    """Return a shell command that waits until the file `flag` exists."""
    return f"until [ -e {flag} ]; do sleep 0.02; done"


def leave_running(command):
    """Return a model step that starts a command and leaves it running in the background."""
    return shell(command, yield_time_ms=250)


def sources(turns):
    return [[inbound.source for inbound in turn.inputs] for turn in turns]
