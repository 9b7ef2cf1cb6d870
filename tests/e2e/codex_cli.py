"""Runs Codex's own CLI, as the bot's owner would on the same machine."""

import asyncio
import shlex
from subprocess import DEVNULL, PIPE

from codex_cli_bin import bundled_codex_path


async def _run(stage, command, env):
    pipes = {"stdin": DEVNULL, "stdout": PIPE, "stderr": PIPE}
    process = await asyncio.create_subprocess_shell(command, cwd=stage.workspace, env=env, **pipes)
    output, errors = await asyncio.wait_for(process.communicate(), stage.patience_s)
    assert process.returncode == 0, errors.decode()
    return output.decode().strip()


async def codex_exec(stage, *words):
    """Run `codex exec`, and return its answer."""
    return await _run(stage, shlex.join([str(bundled_codex_path()), "exec", *words]), stage.env)


async def take_over(stage, handoff, words):
    """Run the command from the answer to /handoff, with `exec` instead of the interactive UI."""
    [command] = (line for line in handoff.splitlines() if line.startswith("cd "))
    command = f"{command.replace(' resume ', ' exec resume ')} {shlex.quote(words)}"
    env = {name: value for name, value in stage.env.items() if name != "CODEX_HOME"}
    return await _run(stage, command, env)


async def press(stage, person, words):
    """Press the last message's button whose label contains `words`, and return the answer."""
    menu = person.messages[-1]
    [label] = (label for label in menu.buttons if words in label)
    person.tap(label, menu)
    await stage.until(lambda: person.messages[-1] is not menu, f"an answer to {label!r}")
    return person.texts[-1]
