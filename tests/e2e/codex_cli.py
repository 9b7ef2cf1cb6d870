"""Codex's own CLI, as its owner runs it beside the bot."""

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
    """Gives its answer."""
    return await _run(stage, shlex.join([str(bundled_codex_path()), "exec", *words]), stage.env)


async def take_over(stage, handoff, words):
    """Runs the command in the answer to /handoff, with `exec` in place of the screen."""
    [command] = (line for line in handoff.splitlines() if line.startswith("cd "))
    command = f"{command.replace(' resume ', ' exec resume ')} {shlex.quote(words)}"
    env = {name: value for name, value in stage.env.items() if name != "CODEX_HOME"}
    return await _run(stage, command, env)


async def press(stage, person, words):
    """The button of the last message that has these words in its label."""
    menu = person.messages[-1]
    [label] = (each for each in menu.buttons if words in each)
    person.tap(label, menu)
    await stage.until(lambda: person.messages[-1] is not menu, f"an answer to {label!r}")
    return person.texts[-1]
