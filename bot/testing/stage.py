"""All that surrounds a bot under test: the stand-ins, the folders, the settings."""

import asyncio
import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from subprocess import DEVNULL
from typing import Any, Self, TypeVar

from ..runtime.store.reports.polling import DatabaseReader, Row, Turn
from ..runtime.utils.clock import Clock
from ..runtime.utils.home import Home
from .codex_home import merged, toml, write_codex_home
from .fake_telegram.server import FakeTelegram
from .fake_transcriber import FakeTranscriber
from .model import ScriptedModel
from .sync import PATIENCE_S

T = TypeVar("T")

USERS = range(1001, 1010)  # allowed; the first is the owner
GROUP = -1001000000001  # an allowed supergroup

_POLL_S = 0.01
_INHERITED = ("PATH", "LANG", "LC_ALL", "LD_LIBRARY_PATH", "PYTHONPATH")


class Stage:
    """Use it with `async with`. `spawn` runs `lastword` on it, as a process of its own."""

    def __init__(self, folder: Path, clock: Clock | None = None) -> None:
        self.folder = folder = folder.resolve()
        self.telegram = FakeTelegram(clock)
        self.model = ScriptedModel()
        self.transcriber = FakeTranscriber()
        self.home = Home(folder / "lastword")
        self.workspace = folder / "workspace"
        self.codex_home = folder / "codex"
        self.patience_s = PATIENCE_S
        self.settings: dict[str, Any] = {
            "telegram": {
                "token": self.telegram.token,
                "api_url": self.telegram.url,
                "allow_users": [*USERS],
                "allow_groups": [GROUP],
            },
            "agent": {"workspace": self.workspace},
            "codex": {"tools": "namespaced"},  # as for Codex's own models, which the script plays
            "voice": {"url": self.transcriber.url},
        }
        self.env = {name: os.environ[name] for name in _INHERITED if name in os.environ} | {
            "HOME": str(folder / "home"),
            "TMPDIR": str(folder / "tmp"),
            "CODEX_HOME": str(self.codex_home),
            "LASTWORD_HOME": str(self.home.path),
        }
        self._codex_config: dict[str, Any] = {}
        self._watch = DatabaseReader(self.home.database)
        self._cleanup = AsyncExitStack()
        for path in (self.workspace, folder / "home", folder / "tmp"):
            path.mkdir(parents=True, exist_ok=True)
        self.home.create()
        self.home.config.write_text(toml(self.settings), "utf-8")
        write_codex_home(self.codex_home, self.model.url)

    async def __aenter__(self) -> Self:
        for server in (self.telegram, self.model, self.transcriber):
            await self._cleanup.enter_async_context(server)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._cleanup.aclose()

    # Before the bot starts

    def configure(self, **sections: dict[str, Any] | None) -> None:
        """Lays sections over the bot's `config.toml`, key by key. None removes one."""
        self.settings = merged(self.settings, sections)
        self.home.config.write_text(toml(self.settings), "utf-8")

    def configure_codex(self, **config: Any) -> None:
        """The same for Codex's `config.toml`. `model=None` gives Codex's default model."""
        kept = merged(self._codex_config, config)
        self._codex_config = kept | {key: None for key, value in config.items() if value is None}
        write_codex_home(self.codex_home, self.model.url, self._codex_config)

    def use_claude(self, *, default: bool = True) -> None:
        """The real Claude Code answers, from the same script. Else it is there for `/agent`."""
        self.configure(agent={"name": "claude"} if default else {})
        self.env |= {
            "ANTHROPIC_BASE_URL": self.model.url.removesuffix("/v1"),
            "ANTHROPIC_API_KEY": "sk-ant-made-up-for-a-test",
            "ANTHROPIC_MODEL": "mock-model",
            "CLAUDE_CODE_MAX_RETRIES": "0",
        }

    def prompts(self, **texts: str) -> None:
        """`chat="…"` replaces `chat.md`."""
        folder = self.folder / "prompts"
        self.configure(agent={"prompts": folder})
        folder.mkdir(exist_ok=True)
        for name, text in texts.items():
            (folder / f"{name}.md").write_text(text, "utf-8")

    async def spawn(
        self, *arguments: str, inside: Sequence[str] = (), **options: Any
    ) -> asyncio.subprocess.Process:
        """`lastword ARGUMENTS`, with asyncio's subprocess options. It ends with the stage."""
        # -P, or the home, a folder called lastword, could be imported in the package's place.
        program = (sys.executable, "-P", "-c", "from lastword.cli import main; main()")
        options = {"env": self.env, "cwd": self.folder, "stdin": DEVNULL, **options}
        process = await asyncio.create_subprocess_exec(*inside, *program, *arguments, **options)
        self._cleanup.push_async_callback(_end, process)
        return process

    # What happened

    @property
    def turns(self) -> list[Turn]:
        """Oldest first."""
        return self._watch.turns() if self.home.database.exists() else []

    def rows(self, query: str, *values: Any) -> list[Row]:
        """Any read-only SQL."""
        return self._watch.rows(query, values)

    async def until(self, condition: Callable[[], T | None], what: str = "the condition") -> T:
        """The condition's first true value."""
        __tracebackhide__ = True
        loop = asyncio.get_running_loop()
        deadline = loop.time() + self.patience_s
        while True:
            self._check()
            if value := condition():
                return value
            if loop.time() > deadline:
                raise AssertionError(f"Waited {self.patience_s:g} s in vain for {what}.")
            await asyncio.sleep(_POLL_S)

    def _check(self) -> None:
        """Raises what makes further waiting pointless."""
        __tracebackhide__ = True
        if self.model.problems:
            raise AssertionError(self.model.problems[0])


async def _end(process: asyncio.subprocess.Process) -> None:
    for how in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError, TimeoutError):
            process.send_signal(how)
            await asyncio.wait_for(process.wait(), 10)
