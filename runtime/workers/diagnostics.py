"""The checks that `lastword doctor` runs for `[workers]`, on the bot and on a worker."""

import asyncio
from collections.abc import AsyncIterator, Collection, Mapping

from ..types.check_result import Finding
from ..utils.errors import LastwordError
from . import connect, temporal
from .config import WorkerOptions

_TIMEOUT_S = 5


async def examine(
    options: WorkerOptions, env: Mapping[str, str], serves: Collection[str], *, bot_is_off: bool
) -> AsyncIterator[Finding]:
    """Check that Temporal and the bot are reachable, and which workers are connected.

    `serves` names the projects of this worker. It is empty on the bot's machine.
    """
    yield await _check_temporal(options, env)
    if bot_is_off:
        yield Finding("workers", "skipped", "Not listed until the bot runs.")
        return
    try:
        async with connect.session(options) as http:
            found = await connect.fetch_workers(http, options)
    except LastwordError as error:
        fix = "\nCheck that it runs, and that workers.url leads to its http.port."
        yield Finding("url", "fail", f"{error}{fix * isinstance(error, connect.BotUnreachable)}")
        return
    yield Finding("url", "ok", f"The bot answers at {options.url}, and accepts the token.")
    for project in (name for name in serves if name not in found):
        yield Finding("workers", "warn", f"{project}: add it to the bot's workers.projects.")
    for project, workers in found.items():
        listed = ", ".join(map("{name} ({running} of {runs} runs)".format_map, workers))
        none = "no worker is connected. Run `lastword worker` on a machine that has this project."
        yield Finding("workers", "ok" if listed else "warn", f"{project}: {listed or none}")


async def _check_temporal(options: WorkerOptions, env: Mapping[str, str]) -> Finding:
    try:
        config = temporal.TemporalConfig(options, env)
        async with asyncio.timeout(_TIMEOUT_S):
            await temporal.probe(client := await config.connect("lastword doctor"))
    except LastwordError as error:
        return Finding("temporal", "fail", str(error))
    except temporal.FAILURES as error:
        fix = "Start it, or check workers.temporal and the TEMPORAL_ variables."
        return Finding("temporal", "fail", f"{config.problem(error)}\n{fix}")
    return Finding("temporal", "ok", f"{config.address}, in the namespace {client.namespace}.")
