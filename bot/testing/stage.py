"""Sets up everything around a bot under test: fake services, folders and `config.toml`."""

import asyncio
import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from subprocess import DEVNULL
from typing import Any, Self, TypeVar

from ..runtime.store import schema
from ..runtime.store.reports.polling import DatabaseReader, Row
from ..runtime.store.reports.polling import Turn as Turn  # the package exports it
from ..runtime.utils.clock import Clock
from ..runtime.utils.home import Home
from .codex_home import merged, write_codex_home, write_toml
from .fake_telegram.server import FakeTelegram
from .fake_transcriber import FakeTranscriber
from .model import ScriptedModel
from .sync import PATIENCE_S

T = TypeVar("T")

USERS = range(1001, 1010)  # the allowed users, of whom the first is the owner
GROUP = -1001000000001  # an allowed supergroup

_POLL_S = 0.01
_INHERITED_ENV = ("PATH", "LANG", "LC_ALL", "LD_LIBRARY_PATH", "PYTHONPATH")


class Stage:
    """A test environment with no bot in it yet. Use `async with`, and `spawn` to run one."""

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
            "codex": {"tools": "namespaced"},  # the script imitates one of Codex's own models
            "voice": {"url": self.transcriber.url},
        }
        self.env = {name: os.environ[name] for name in _INHERITED_ENV if name in os.environ} | {
            "HOME": str(folder / "home"),
            "TMPDIR": str(folder / "tmp"),
            "CODEX_HOME": str(self.codex_home),
            # Codex would otherwise send a test's made-up login to OpenAI after a 401.
            "CODEX_REFRESH_TOKEN_URL_OVERRIDE": self.model.url,
            "LASTWORD_HOME": str(self.home.path),
        }
        self._codex_config: dict[str, Any] = {}
        self._database = DatabaseReader(self.home.database)
        self._cleanup = AsyncExitStack()
        for path in (self.workspace, folder / "home", folder / "tmp"):
            path.mkdir(parents=True, exist_ok=True)
        self.home.create()
        write_toml(self.home.config, self.settings)
        write_codex_home(self.codex_home, self.model.url)

    async def __aenter__(self) -> Self:
        for server in (self.telegram, self.model, self.transcriber):
            await self._cleanup.enter_async_context(server)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._cleanup.aclose()

    # Before the bot starts

    def configure(self, **sections: dict[str, Any] | None) -> None:
        """Merge sections into the bot's `config.toml`. A value of None removes its key."""
        self.settings = merged(self.settings, sections)
        write_toml(self.home.config, self.settings)

    def configure_codex(self, **config: Any) -> None:
        """Merge settings into Codex's `config.toml`. `model=None` selects its default model."""
        kept = merged(self._codex_config, config)
        self._codex_config = kept | {key: None for key, value in config.items() if value is None}
        write_codex_home(self.codex_home, self.model.url, self._codex_config)

    def use_claude(self, *, default: bool = True) -> None:
        """Point the real Claude Code at the scripted model, and make it the default agent.

        With `default=False`, Codex stays the default, and `/agent` can switch to Claude Code.
        """
        self.configure(agent={"name": "claude"} if default else {})
        self.env |= {
            "ANTHROPIC_BASE_URL": self.model.url.removesuffix("/v1"),
            "ANTHROPIC_API_KEY": "sk-ant-made-up-for-a-test",
            "ANTHROPIC_MODEL": "mock-model",
            "CLAUDE_CODE_MAX_RETRIES": "0",
        }

    def prompts(self, **texts: str) -> None:
        """Override prompt templates. For example, `chat="…"` replaces `chat.md`."""
        folder = self.folder / "prompts"
        self.configure(agent={"prompts": folder})
        folder.mkdir(exist_ok=True)
        for name, text in texts.items():
            (folder / f"{name}.md").write_text(text, "utf-8")

    async def spawn(
        self, *arguments: str, inside: Sequence[str] = (), **options: Any
    ) -> asyncio.subprocess.Process:
        """Start `lastword ARGUMENTS` as a subprocess, which is terminated when the stage closes.

        `inside` is a command to run it under. `options` are asyncio's subprocess options.
        """
        # Without -P, Python could import the home folder, also named lastword, as the package.
        program = (sys.executable, "-P", "-c", "from lastword.cli import main; main()")
        options = {"env": self.env, "cwd": self.folder, "stdin": DEVNULL, **options}
        process = await asyncio.create_subprocess_exec(*inside, *program, *arguments, **options)
        self._cleanup.push_async_callback(_terminate, process)
        return process

    # What happened

    @property
    def turns(self) -> list[Turn]:
        """Return the bot's turns, oldest first. There are none until its database is migrated."""
        return self._database.turns() if schema.check(self.home.database) else []

    def rows(self, query: str, *values: Any) -> list[Row]:
        """Run a read-only SQL query on the bot's database, and return its rows."""
        return self._database.rows(query, values)

    async def until(self, condition: Callable[[], T | None], what: str = "the condition") -> T:
        """Poll `condition` until it returns a true value, and return that value.

        The wait fails after `patience_s`, with `what` in the message.
        """
        __tracebackhide__ = True
        loop = asyncio.get_running_loop()
        deadline = loop.time() + self.patience_s
        while True:
            self._raise_if_failed()
            if value := condition():
                return value
            if loop.time() > deadline:
                raise AssertionError(f"Waited {self.patience_s:g} s in vain for {what}.")
            await asyncio.sleep(_POLL_S)

    def _raise_if_failed(self) -> None:
        """Raise a failure of the scripted model or of the bot, so that a wait ends early."""
        __tracebackhide__ = True
        if self.model.problems:
            raise AssertionError(self.model.problems[0])


async def _terminate(process: asyncio.subprocess.Process) -> None:
    for signal_number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError, TimeoutError):
            process.send_signal(signal_number)
            await asyncio.wait_for(process.wait(), 10)
