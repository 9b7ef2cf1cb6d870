"""Holds the process control and reporting that the benchmarks with kills share."""

import argparse
import asyncio
import json
import os
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE

from lastword.testing import Stage
from lastword.testing.fake_telegram.state import Message


class BotProcess:
    """A `lastword run` process that can be killed and started again."""

    def __init__(self, stage: Stage) -> None:
        self.exits: list[int] = []  # the codes of unexpected exits
        self._stage = stage

    async def start(self) -> None:
        with (self._stage.folder / "lastword.log").open("a") as log:
            self.process = await self._stage.spawn("run", stdout=log, stderr=log)

    async def restart_if_exited(self) -> None:
        if self.process.returncode is not None:
            self.exits.append(self.process.returncode)
            await self.start()

    async def kill(self) -> None:
        self.process.kill()
        await self.process.wait()

    async def stop(self) -> None:
        self.process.terminate()
        if code := await self.process.wait():
            self.exits.append(code)


def processes(folder: Path) -> Iterator[tuple[int, int, list[str]]]:
    """Yield the id, parent and arguments of each process whose HOME is under `folder`."""
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if os.fsencode(f"\0HOME={folder}/") in (process / "environ").read_bytes():
                parent = (process / "stat").read_text().rpartition(")")[2].split()[1]
                yield int(process.name), int(parent), (process / "cmdline").read_text().split("\0")


def kill_orphans(folder: Path) -> Counter[str]:
    """Kill the run's remaining processes, and return their count by program."""
    orphans = [*processes(folder)]
    for pid, _, _ in orphans:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    return Counter(Path(words[0]).name for _, _, words in orphans)


async def run_audit(stage: Stage) -> dict:
    process = await stage.spawn("audit", "--json", stdout=PIPE)
    output, _ = await process.communicate()
    return json.loads(output) | {"exit": process.returncode}


def format_message(message: Message) -> str:
    when = time.strftime("%H:%M:%S", time.gmtime(message.date)) + f"{message.date % 1:.3f}"[1:]
    where = f"{message.room.id}/{message.topic}" if message.topic else message.room.id
    words = message.text.replace(" and so on", "").split()
    return f"{when} {where} {' '.join(words)}" + (f" [{message.file.name}]" if message.file else "")


def argument_parser(description: str, *, kills: int, rate: float) -> argparse.ArgumentParser:
    parser = common_arguments(description, kills=kills, rate=rate)
    parser.add_argument("--messages", type=int, default=1000)
    parser.add_argument("--conversations", type=int, default=20)
    return parser


def common_arguments(description: str, *, kills: int, rate: float) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--kills", type=int, default=kills)
    parser.add_argument("--rate", type=float, default=rate, help="messages a second")
    parser.add_argument("--keep", type=Path, help="a new folder for the databases, logs and chats")
    parser.add_argument("--json", action="store_true")
    return parser


def measure_and_print(measure: Callable, options: argparse.Namespace) -> dict:
    if options.keep and options.keep.exists():
        sys.exit(f"{options.keep} exists already.")
    with tempfile.TemporaryDirectory() as scratch:
        report = asyncio.run(measure(options.keep or Path(scratch), options))
    if options.json:
        print(json.dumps(report, indent=2))
    else:
        _print(report)
    return report


def _print(report: dict) -> None:
    for name, value in report.items():
        if isinstance(value, dict):
            value = ", ".join(f"{key}: {item}" for key, item in value.items()) or "none"
        if name != "broken":
            print(f"{name:30}{value}")
    for name, cases in report["broken"].items():
        print(f"{name:30}{len(cases)}", *(f"\n    {case}" for case in cases[:10]))
