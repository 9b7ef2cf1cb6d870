import re
import shutil
from asyncio.subprocess import PIPE
from contextlib import suppress
from pathlib import Path

from tests.programs import require


async def on_site(bot, *machines, inside=()):
    """Start the bot and the workers, and switch the chat to their project."""
    for machine in machines:
        await machine.start(inside=inside)
    await bot.send("/project site")
    for machine in machines:
        await machine.ready()


async def doctor(bot, env):
    """Run `lastword doctor` in `env`. Return its exit code, and each check's verdict and text."""
    process = await bot.spawn("doctor", env=env, stdout=PIPE)
    text = (await process.communicate())[0].decode()
    found = re.findall(r"^(\S+) +(\w+) +(.*(?:\n .*)*)", text, re.MULTILINE)
    return process.returncode, {name: (verdict, text) for verdict, name, text in found}


def without(folder):
    """Return a command prefix under which a program sees `folder` as empty."""
    require(shutil.which("bwrap"), "bwrap", "sudo apt install bubblewrap")
    return ["bwrap", "--die-with-parent", "--dev-bind", "/", "/", "--tmpfs", str(folder)]


def processes(machine, word):
    """Return the ids of the machine's processes that have `word` as an argument."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, UnicodeDecodeError):
            ours = f"HOME={machine.folder}/home\0" in (process / "environ").read_text()
            if ours and word in (process / "cmdline").read_text().split("\0"):
                found.append(int(process.name))
    return found
