"""The machine that the bot runs on: its folders and settings, and its process."""

import asyncio
import logging
import os
import re
import shutil
import subprocess
import tempfile
from collections import deque
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from lastword import hide_secret
from lastword.app import App
from lastword.bootstrap.sandbox import _build_policy
from lastword.cli import backups
from lastword.config.settings import parse
from lastword.runtime.store import erasures, schema
from lastword.runtime.utils import secrets
from lastword.runtime.utils.fault_isolation import Hang
from lastword.runtime.utils.home import Home
from lastword.testing.clock import SkippingClock
from tests.simulation.agent import ABILITIES, SimulatedAgent
from tests.simulation.channel import NAME, SimulatedChannel
from tests.simulation.chats import Injected
from tests.simulation.model import EPOCH, SECRET, Disk
from tests.simulation.people import GUEST, OWNER
from tests.simulation.scheduling import InlineWriter, LockstepThread
from tests.simulation.tools import Tools

MOST_RESTARTS = 40  # in one step
PROJECTS = ("site", "notes")  # beside the default workspace. Only the site is a git repository

_MALFORMED_REPORT = re.compile("Seen|Ended")  # what the model's `bad_` actions cause


class Template:
    """What all simulations share, because it is slow to make."""

    def __init__(self, folder):
        self.folder, self.files, self.tools = folder, folder / "template", Tools()
        self._policies = {}
        for name in ("default", "user", "tmp", *PROJECTS):
            (self.files / name).mkdir(parents=True)
        (home := Home(self.files / "lastword")).create()
        schema.migrate(home.database)
        git = ["git", "-C", self.files / "site", "-c", "user.name=Ann", "-c", "user.email=a@b.c"]
        env = {"PATH": os.environ["PATH"]}
        for words in ("init -q -b main --template=", "commit -q --allow-empty -m Begin"):
            subprocess.run([*git, *words.split()], env=env, check=True)

    def build_policy(self, settings, *arguments):
        """Build the real sandbox policy, but only once for each set of projects."""
        if (key := tuple(settings.projects)) not in self._policies:
            self._policies[key] = _build_policy(settings, *arguments)
        return self._policies[key]

    @classmethod
    @contextmanager
    def in_memory(cls):
        """Commits are synced to the disk, so a real one would take most of the time."""
        parent = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
        with tempfile.TemporaryDirectory(prefix="lastword-", dir=parent) as folder:
            yield cls(Path(folder).resolve())


class Life:
    """One process of the bot, from its start to its exit."""

    def __init__(self, loop):
        self.is_alive = True
        self.is_stopping = False
        self.app = self.writer = self.channel = self.task = None
        self.agents = {}
        self._loop = loop
        self._sleeping = []

    def require_alive(self):
        """Cancelled tasks still run their clean-up. In a killed process, it must do nothing."""
        if not self.is_alive:
            raise asyncio.CancelledError

    def sleep_in_thread(self, thread, seconds):
        """Return False if the process has ended meanwhile."""
        self._sleeping.append(thread)
        timer = self._loop.call_later(seconds, thread.resume)
        thread.pause()
        timer.cancel()
        self._sleeping.remove(thread)
        return self.is_alive

    def stop(self):
        """As SIGTERM does."""
        self.is_stopping = True
        self.app.stop()

    def kill(self):
        """As SIGKILL does."""
        self.is_alive = False
        if self.writer:
            self.writer.cut_off()
        for task in asyncio.all_tasks(self._loop):
            task.cancel()
        for thread in [*self._sleeping]:
            thread.resume()
        self._loop.stop()


class Host:
    """It starts the bot again whenever it has ended, as a service manager would."""

    def __init__(self, template, loop, ledger, chats, people, agent_settings):
        self._template, self._loop, self._ledger = template, loop, ledger
        self._chats, self._people, self._agent_settings = chats, people, agent_settings
        self.folder = template.folder / "machine"
        shutil.copytree(template.files, self.folder)
        self.home = Home(self.folder / "lastword")
        self.projects = [*PROJECTS]
        self.tokens_per_day = None
        self.disk = Disk()
        self.updates = deque()
        self.life = None
        self.starts = 0
        self._backup = self.home.path / "backup.db"
        self._cleanup = ExitStack()
        self._cleanup.callback(shutil.rmtree, self.folder)
        self._take_over_threads()
        self._watch_for_errors()

    def close(self):
        self.kill()
        self._cleanup.close()

    def settings(self):
        def named(role):
            configured = self._people.configured.items()
            return [f"{NAME}:{person}" for person, given in configured if given == role]

        agent = {"name": "main", "workspace": self.folder / "default", "timezone": "UTC"}
        return parse(
            agent=agent | self._agent_settings,
            projects={name: self.folder / name for name in self.projects},
            access={
                "owners": named(OWNER),
                "guests": named(GUEST),
                "tokens_per_day": self.tokens_per_day,
            },
            events={"turns_per_hour": 6},
        )

    # The process

    def run(self, seconds, stride=0.0):
        """Let that much time pass, and then more until the bot and its agent are up."""
        deadline, starts = self._loop.time() + seconds, self.starts
        while self._loop.time() < deadline or not self._is_up():
            if self.life and (not self.life.is_alive or self.life.task.done()):
                self.kill()
            if not self.life:
                if self.starts - starts >= MOST_RESTARTS:
                    raise AssertionError("The bot restarts again and again, with no last word.")
                self._start()
            self._loop.run_until(max(deadline, self._loop.time() + 0.25), stride)

    def hand_in(self, update):
        self.updates.append(update)
        self.life.channel.has_updates.set()

    def reload(self):
        """As SIGHUP does."""
        self._loop.create_task(self.life.app.reload())

    def stop(self):
        """Stop the bot in an orderly way, and leave it down."""
        self.life.stop()
        while self.life.is_alive and not self.life.task.done():
            self._loop.run_until(self._loop.time() + 1)
        self.kill()

    def kill(self):
        """Kill the bot, or clear away what is left of it, and leave it down."""
        life, self.life = self.life, None
        if life and life.is_alive and life.task.done():
            life.task.result()
        while life and (life.is_alive or asyncio.all_tasks(self._loop)):
            life.kill()
            self._loop.run_until(self._loop.time())

    def back_up(self):
        self._backup.unlink(missing_ok=True)
        backups.write(self.home.database, self._backup)

    def restore(self):
        backups.restore(self._backup, self.home, {"CODEX_HOME": str(self.folder / "codex")})

    def request_erasure(self, person):
        """Record what `lastword forget` does, and leave the rest to the bot."""
        erasures.add_from_outside(self.home.database, f"{NAME}:{person}", EPOCH + self._loop.time())

    def _is_up(self):
        life = self.life
        is_running = life and life.is_alive and not life.is_stopping and not life.task.done()
        return is_running and life.app.ready.is_set() and not life.agents["main"].is_restarting

    def _start(self):
        self.starts += 1
        self._ledger.note("the bot starts")
        self.life = life = Life(self._loop)
        life.channel = SimulatedChannel(self._chats, self.updates, life)
        life.agents = {
            name: SimulatedAgent(name, self._ledger, self.disk, life) for name in ABILITIES
        }
        tools = self._template.tools
        tools.ledger, tools.life = self._ledger, life
        clock = SkippingClock(lambda: EPOCH + self._loop.time(), self._loop.time)
        clock.pause()  # the loop does the skipping
        env = {"PATH": "/usr/bin:/bin", "HOME": "user", "TMPDIR": "tmp", "CODEX_HOME": "codex"}
        env = {name: str(self.folder / path) for name, path in env.items()}
        env["PATH"] = str(Path(shutil.which("git")).parent)

        async def run():
            life.app = App(
                self.settings(),
                self.home,
                [life.channel],
                replace(tools.extensions, agents=life.agents),
                env=env,
                read=self.settings,
                clock=clock,
            )
            await life.app.run()

        life.task = self._loop.create_task(run())
        life.task.add_done_callback(lambda _: self._loop.stop())

    def _take_over_threads(self):
        def new_writer(path):
            self.life.writer = InlineWriter(path)
            return self.life.writer

        for name, replacement in {
            "lastword.assembly.Writer": new_writer,
            "lastword.decorators.threading": SimpleNamespace(Thread=LockstepThread),
            "lastword.app.build_agents": lambda settings, extensions, *_: extensions.agents,
            "lastword.assembly.schema": SimpleNamespace(migrate=lambda path: None),
            "lastword.bootstrap.sandbox._build_policy": self._template.build_policy,
            "lastword.bootstrap.sandbox.Sandbox.warnings": lambda *_: (),
            "lastword.runtime.maintenance.INDEX_EVERY_S": 86_400,
            "lastword.runtime.monitor.AUDIT_EVERY_S": 86_400,
            # A killed run is given some real seconds, which here would span many steps.
            "lastword.runtime.workspace.checkpoints.journal.HEARTBEAT_S": 0,
            "lastword.runtime.utils.secrets._known": [*secrets._known],
        }.items():
            self._cleanup.enter_context(patch(name, replacement))
        hide_secret(SECRET)

    def _watch_for_errors(self):
        """The bot contains its own bugs, so only its log shows them."""
        handler = logging.Handler()
        handler.emit = self._logged
        for name in ("lastword", "asyncio"):
            logger = logging.getLogger(name)
            self._cleanup.enter_context(patch.object(logger, "propagate", False))
            self._cleanup.enter_context(patch.object(logger, "handlers", [handler]))

    def _logged(self, record):
        is_alive = self.life and self.life.is_alive
        if is_alive and record.exc_info and not _was_injected(record.exc_info[1]):
            self._ledger.fault(f"The bot logged a bug: {logging.Formatter().format(record)}")


def _was_injected(error):
    if isinstance(error, BaseExceptionGroup):
        return all(map(_was_injected, error.exceptions))
    return isinstance(error, Injected | Hang) or bool(_MALFORMED_REPORT.search(str(error)))
