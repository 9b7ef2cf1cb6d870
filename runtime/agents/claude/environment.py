"""Prepares the machine for Claude Code: checks its sandbox, and manages its folders."""

import asyncio
import hashlib
import itertools
import os
import shutil
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT

from ...types.agent import Setup
from ...utils.errors import LastwordError
from ...workspace.credentials import config_home
from ...workspace.isolation.hosts import Approve
from ...workspace.isolation.network import CommandNetwork
from ...workspace.policy import Policy
from ...workspace.repositories import read_text_or_empty
from .. import sandbox_text
from . import launch, sandbox

IGNORE_FILE = "ignore"  # It tells git to ignore the placeholders of the sandbox.

_SOCKET_FOLDER_BYTES = 60  # The sandbox keeps sockets there, whose paths must be short.
_TEST_ARGUMENTS = (
    "--unshare-all",
    "--ro-bind",
    "/",
    "/",
    "--dev",
    "/dev",
    "--proc",
    "/proc",
    "true",
)


class ClaudeEnvironment:
    """The folders, variables and network that all Claude Code processes share.

    `config` is Claude Code's own folder, which the policy must hide. `env` is Lastword's
    environment. `policy_now` returns the policy, which changes when the bot gains a workspace.
    """

    def __init__(
        self, policy_now: Callable[[], Policy], config: Path, env: Mapping[str, str]
    ) -> None:
        self._policy_now, policy = policy_now, policy_now()
        self.config = config
        self.env = env
        # This is beside the commands' temp folder and not in it, since they must not write here.
        self._scratch = policy.temp.with_name(f"{policy.temp.name}-claude")
        if len(bytes(self._scratch)) > _SOCKET_FOLDER_BYTES:
            digest = hashlib.sha256(bytes(self._scratch)).hexdigest()[:12]
            self._scratch = Path("/tmp").resolve() / f"lastword-{digest}-claude"
        self._ignored = ""  # The user's global gitignore patterns.
        # A guest's process uses this too, so that it runs nothing that a member's command wrote.
        self.outside_env = policy.outside_environment(env)
        self.network = CommandNetwork("claude", env, mount_links=True)

    @property
    def policy(self) -> Policy:
        return self._policy_now()

    async def sandbox_problem(self) -> str | None:
        """Return why the sandbox cannot start on this machine, or None if it can."""
        if sys.platform != "linux":
            return None
        path = self.outside_env["PATH"]
        if missing := [
            program for program in ("bwrap", "socat") if not shutil.which(program, path=path)
        ]:
            return (
                f"Claude Code's sandbox needs {' and '.join(missing)}. Install the packages "
                "bubblewrap and socat, as with `sudo apt install bubblewrap socat`. "
                f"{sandbox_text.OR_TURN_IT_OFF}"
            )
        failed, cause = await self._run_program("bwrap", *_TEST_ARGUMENTS)
        if not failed:
            return None
        return sandbox_text.cannot_start("Claude Code", cause)

    async def prepare(self) -> None:
        """Check that Claude Code can run, and create its folders. Raises `LastwordError`."""
        launch.binary()
        shutil.rmtree(self._scratch, ignore_errors=True)  # A killed bot leaves files there.
        if self.policy.assistant:
            return
        if self.policy.mode != "off" and (problem := await self.sandbox_problem()):
            raise LastwordError(problem)
        sandbox.at_start(self.policy, (), ())
        self.policy.prepare()
        home = Path(self.env.get("HOME") or Path.home())
        file = config_home(home, self.env) / "git" / "ignore"
        with suppress(OSError):
            unset, name = await self._run_program("git", "config", "--path", "core.excludesFile")
            file = file if unset else Path(name.strip())
        self._ignored = "" if self.policy.hides(file) else read_text_or_empty(file)

    def command_network(self, setup: Setup, approve: Approve) -> AbstractContextManager[None]:
        """Give a run's commands their network. Raises `LastwordError`."""
        return self.network.run(self.policy_for(setup), setup, self.bwrap, approve)

    def policy_for(self, setup: Setup) -> Policy:
        """Return the policy for a run's workspace, narrowed for a guest's turn or a plan."""
        if self.policy.assistant:
            return self.policy
        return self.policy.with_workspace(setup.workspace).for_setup(setup)

    @property
    def bwrap(self) -> str:
        return shutil.which("bwrap", path=self.outside_env["PATH"]) or "bwrap"

    def clean_up(self) -> None:
        """Close the network and delete the temporary folders, once every process has ended."""
        self.network.close()
        scripts = launch.preamble_file(self.config, self._scratch).parent
        for folder in (self._scratch, scripts):
            shutil.rmtree(folder, ignore_errors=True)

    def new_scratch(self, policy: Policy, workspace: Path) -> Path:
        """Create the scratch folder and shell preamble of one process, and return the folder.

        Raises `OSError` or `LastwordError`.
        """
        replace(self.policy, cache=self._scratch).prepare()
        policy.prepare()
        self.config.mkdir(mode=0o700, exist_ok=True)
        # The lowest free number is often the one that the thread had before. Claude Code then has
        # no new path to tell the model, and does not describe its whole sandbox again.
        numbered = (self._scratch / str(number) for number in itertools.count(1))
        (scratch := next(path for path in numbered if not os.path.lexists(path))).mkdir()
        if policy.assistant:
            launch.block_image_copies(scratch)
            return scratch
        ignored = None if policy.mode == "off" else scratch / IGNORE_FILE
        if ignored:
            ignored.write_bytes(os.fsencode(f"{self._ignored}\n{sandbox.placeholders(workspace)}"))
        script = launch.preamble_file(self.config, scratch)
        script.parent.mkdir(exist_ok=True)
        script.write_bytes(
            os.fsencode(launch.preamble(policy, self.env, self.outside_env, ignored))
        )
        return scratch

    async def _run_program(self, *command: str) -> tuple[bool, str]:
        """Run a program outside the sandbox, and return whether it failed and what it printed."""
        child = await asyncio.create_subprocess_exec(
            *command, env=self.outside_env, cwd="/", stdin=DEVNULL, stdout=PIPE, stderr=STDOUT
        )
        output, _ = await child.communicate()
        return bool(child.returncode), output.decode(errors="replace")
