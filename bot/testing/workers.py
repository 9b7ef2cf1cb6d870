"""Runs a real Temporal server and real `lastword worker` processes for tests and benchmarks."""

import socket
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .codex_home import merged, write_codex_home, write_toml
from .stage import Stage

TOKEN = "the-token-of-the-workers"
PROJECT = "site"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class TemporalServer:
    """Temporal's development server. Without a `database`, it loses its state on restart."""

    def __init__(self, database: Path | None = None) -> None:
        self._port = free_port()
        self.address = f"127.0.0.1:{self._port}"
        self._flags = ["--db-filename", str(database)] if database else []
        self.process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        """Start the server without waiting for it. The bot and the workers retry until it is up."""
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
    """Configure the stage's bot to run its project `site` on workers."""
    port = free_port()
    section = {"temporal": temporal.address, "url": f"http://127.0.0.1:{port}", "token": TOKEN}
    stage.configure(http={"port": port}, workers=section | {"projects": [PROJECT]})


class WorkerMachine:
    """A simulated machine for one worker, with its own home, Codex and checkout.

    It shares only the scripted model with the stage.
    """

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
        self._log_start = 0  # the length of the log when its worker last started
        for subfolder in (PROJECT, "home", "tmp", "lastword"):
            (folder / subfolder).mkdir(parents=True, exist_ok=True)
        settings = {
            "workers": stage.settings["workers"] | {"name": name},
            "projects": {PROJECT: self.workspace},
            "codex": stage.settings["codex"],
        }
        write_toml(folder / "lastword" / "config.toml", merged(settings, sections))
        write_codex_home(
            self.codex_home, stage.model.url, {"skills": {"bundled": {"enabled": False}}}
        )

    @property
    def log(self) -> str:
        """Return what the worker has logged since it last started."""
        return (self.folder / "log").read_bytes()[self._log_start :].decode()

    async def start(self, *arguments: str, inside: Sequence[str] = ()) -> None:
        """Start the worker, under the command `inside` if given. The stage terminates it."""
        with (self.folder / "log").open("a") as log:
            self._log_start = log.tell()
            self.process = await self._stage.spawn(
                "worker", *arguments, inside=inside, env=self.env, cwd=self.folder, stderr=log
            )

    async def kill(self) -> None:
        if self.process.returncode is None:
            self.process.kill()
        await self.process.wait()

    async def ready(self) -> None:
        """Wait until the worker has connected to the bot and accepts runs."""

        def is_ready() -> bool:
            assert self.process.returncode is None, self.log
            return all(words in self.log for words in ("Connected to the bot", "Taking runs"))

        await self._stage.until(is_ready, f"the worker {self.name}")
