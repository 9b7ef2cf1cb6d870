"""A real Temporal server, and machines that each run a real `lastword worker`."""

import socket
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .codex_home import merged, toml, write_codex_home
from .stage import Stage

TOKEN = "the-token-of-the-workers"
PROJECT = "site"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class TemporalServer:
    """The development server. Without a `database`, a restart forgets all."""

    def __init__(self, database: Path | None = None) -> None:
        self._port = free_port()
        self.address = f"127.0.0.1:{self._port}"
        self._flags = ["--db-filename", str(database)] if database else []
        self.process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        """It does not wait, since the bot and the workers do."""
        command = ["temporal", "server", "start-dev", "--headless", "--ip", "127.0.0.1"]
        self.process = subprocess.Popen(
            [*command, "--port", str(self._port), *self._flags],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()


def configure_workers(stage: Stage, temporal: TemporalServer) -> None:
    """Workers serve the bot's project `site`."""
    port = free_port()
    section = {"temporal": temporal.address, "url": f"http://127.0.0.1:{port}", "token": TOKEN}
    stage.configure(http={"port": port}, workers=section | {"projects": [PROJECT]})


class WorkerMachine:
    """It has its own home, Codex and checkout, and shares only the stage's scripted model."""

    def __init__(self, stage: Stage, folder: Path, name: str, **sections: Any) -> None:
        self.folder = folder = folder.resolve()
        self.name = name
        self.workspace = folder / PROJECT
        self.codex_home = folder / "codex"
        self.env = stage.env | {
            "HOME": str(folder / "home"),
            "TMPDIR": str(folder / "tmp"),
            "CODEX_HOME": str(self.codex_home),
            "LASTWORD_HOME": str(folder / "lastword"),
        }
        self._stage = stage
        self._earlier = 0  # the length of the log when its worker last started
        for each in (PROJECT, "home", "tmp", "lastword"):
            (folder / each).mkdir(parents=True, exist_ok=True)
        settings = {
            "workers": stage.settings["workers"] | {"name": name},
            "projects": {PROJECT: self.workspace},
            "codex": stage.settings["codex"],
        }
        (folder / "lastword" / "config.toml").write_text(toml(merged(settings, sections)), "utf-8")
        write_codex_home(
            self.codex_home, stage.model.url, {"skills": {"bundled": {"enabled": False}}}
        )

    @property
    def log(self) -> str:
        """Since its worker last started."""
        return (self.folder / "log").read_bytes()[self._earlier :].decode()

    async def start(self, *arguments: str, inside: Sequence[str] = ()) -> None:
        """`inside` is a command that runs it. The stage ends it."""
        with (self.folder / "log").open("a") as log:
            self._earlier = log.tell()
            self.process = await self._stage.spawn(
                "worker", *arguments, inside=inside, env=self.env, cwd=self.folder, stderr=log
            )

    async def kill(self) -> None:
        if self.process.returncode is None:
            self.process.kill()
        await self.process.wait()

    async def ready(self) -> None:
        def is_on() -> bool:
            assert self.process.returncode is None, self.log
            return all(words in self.log for words in ("Connected to the bot", "Taking runs"))

        await self._stage.until(is_on, f"the worker {self.name}")
