"""What `lastword doctor` checks of `[workers]`, on the bot and on a worker."""

import asyncio
from collections.abc import AsyncIterator, Collection, Mapping

from ..types.check_result import Finding
from ..utils.errors import LastwordError
from . import connect, temporal
from .config import WorkerOptions

_PATIENCE_S = 5


async def examine(
    options: WorkerOptions, env: Mapping[str, str], serves: Collection[str], *, bot_is_off: bool
) -> AsyncIterator[Finding]:
    """`serves` has a worker's own projects, and is empty on the bot."""
    yield await _temporal(options, env)
    if bot_is_off:
        yield Finding("workers", "skipped", "Not listed until the bot runs.")
        return
    try:
        async with connect.session(options) as http:
            found = await connect.workers(http, options)
    except LastwordError as error:
        fix = "\nCheck that it runs, and that workers.url leads to its http.port."
        yield Finding("url", "fail", f"{error}{fix * isinstance(error, connect.Unreachable)}")
        return
    yield Finding("url", "ok", f"The bot answers at {options.url}, and takes the token.")
    for project in (each for each in serves if each not in found):
        yield Finding("workers", "warn", f"{project}: add it to the bot's workers.projects.")
    for project, workers in found.items():
        on = ", ".join("{name} ({running} of {runs} runs)".format_map(each) for each in workers)
        none = "none is on. Run `lastword worker` on a machine that has it."
        yield Finding("workers", "ok" if on else "warn", f"{project}: {on or none}")


async def _temporal(options: WorkerOptions, env: Mapping[str, str]) -> Finding:
    try:
        server = temporal.Server(options, env)
        async with asyncio.timeout(_PATIENCE_S):
            await temporal.probe(client := await server.connect("lastword doctor"))
    except LastwordError as error:
        return Finding("temporal", "fail", str(error))
    except temporal.FAILURES as error:
        fix = "Start it, or check workers.temporal and the TEMPORAL_ variables."
        return Finding("temporal", "fail", f"{server.problem(error)}\n{fix}")
    return Finding("temporal", "ok", f"{server.address}, in the namespace {client.namespace}.")
