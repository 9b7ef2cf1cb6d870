"""Defines the sandbox policy: what commands may read, write, connect to and see.

Each agent translates this one policy into the settings of its own sandbox.
"""

import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

from ..config import AgentOptions
from ..types.agent import Setup
from ..utils import secrets
from ..utils.errors import LastwordError
from ..utils.home import Home
from . import credentials, repositories, toolchains
from .repositories import Repository
from .safe_paths import (
    current_folder,
    folder_name,
    is_inside,
    links_along,
    real_path,
)

# Each tells a program where to find more code to run.
_SEARCH_PATHS = {"PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "BASH_ENV", "ZDOTDIR", "CLASSPATH"}
_SEARCH_PATHS |= {"PYTHONPATH", "VIRTUAL_ENV", "NODE_PATH", "PERL5LIB", "RUBYLIB"}
_ADD_ON_SOFTWARE = Path("/opt")
# These lie among the system's folders, but hold other applications and their settings.
_OTHER_SERVICES = (Path("/usr/src"), Path("/etc/systemd/system"), Path("/etc/environment"))
_GIT_VARIABLES = ("PATH", "HOME", "XDG_CONFIG_HOME")
_READ_BY_EVERY_SHELL = (".bashrc", ".zshenv")


@dataclass(frozen=True)
class Policy:
    """The sandbox's rules for all conversations, as plain data that holds no secret."""

    mode: Literal["workspace", "read-only", "off"]
    network: bool
    hidden: tuple[Path, ...]
    workspaces: tuple[Path, ...]  # A command writes only in its own conversation's.
    writable: tuple[Path, ...]  # Writable from any workspace. Includes `temp` and `cache`.
    read_only: tuple[Path, ...]  # Code in writable folders that runs outside the sandbox.
    branches: Path  # The folder of /branch's worktrees, each of which is a workspace too.
    temp: Path
    cache: Path
    variables: dict[str, str]  # Environment variables that every command gets.
    pass_env: tuple[str, ...]  # Variables that commands see even if they hold credentials.
    user_home: Path
    credentials: tuple[Path, ...]  # These stay denied, even inside a readable folder.
    readable: tuple[Path, ...]  # `agent.readable`
    hosts: tuple[str, ...]  # `agent.hosts`
    launch: Path  # The folder of the launch scripts and the proxy's socket.
    git_environment: dict[str, str]  # The variables by which git finds the user's settings.
    toolchains: tuple[Path, ...] = ()  # Includes the system's folders. May be links.
    git_settings: tuple[Path, ...] = ()  # May be links.
    package_settings: tuple[Path, ...] = ()  # Each is readable while it holds no login.
    withheld: tuple[str, ...] = ()  # Variables that commands never see.
    guest_of: str | None = None  # The conversation, if this is the policy for a guest's turn.
    members_only: tuple[Path, ...] = ()  # Denied to guests, even inside the system's folders.
    assistant: bool = False  # The assistant profile, in which no command runs at all.

    @classmethod
    def build(
        cls,
        options: AgentOptions,
        home: Home,
        env: Mapping[str, str],
        *,
        projects: Iterable[Path] = (),
        hidden: Iterable[Path] = (),
    ) -> Self:
        """Build the policy from the settings, without writing anything to disk.

        `hidden` lists the folders in which the agents keep their logins.
        """
        if options.is_assistant:  # The sandbox's settings must open nothing in this profile.
            options = AgentOptions(name=options.name, profile=options.profile, sandbox="read-only")
        name = "lastword-" + hashlib.sha256(os.fsencode(home.path)).hexdigest()[:12]
        temp = Path(env.get("TMPDIR") or tempfile.gettempdir()).resolve() / name
        cache = (toolchains.user_cache_folder(env) or temp).resolve() / name
        user_home = Path(env.get("HOME") or Path.home()).resolve()
        data = Path(env.get("XDG_DATA_HOME") or user_home / ".local" / "share").resolve()
        linked = [path.resolve() for path in (home.config, home.database) if path.is_symlink()]
        if home.database.is_symlink():  # SQLite keeps the latest writes beside the target.
            linked += [Path(f"{home.database.resolve()}-{suffix}") for suffix in ("wal", "shm")]
        variables = {} if options.sandbox == "off" else toolchains.cache_variables(cache, env)
        for variable in options.pass_env:
            secrets.hide_setting(variable, env.get(variable, ""))
        workspaces = tuple(dict.fromkeys(filter(None, (options.workspace, *projects))))
        launch = home.path.resolve() / "launch"
        if any(map(launch.is_relative_to, workspaces)):
            # Codex ignores a bwrap that is under the folder in which a command runs.
            launch = temp.with_name(f"{name}-launch")
        policy = cls(
            mode=options.sandbox,
            network=options.network,
            hidden=(home.path.resolve(), *hidden, *linked),
            workspaces=workspaces,
            writable=(*options.writable, temp, cache),
            read_only=(),
            branches=data / name,
            temp=temp,
            cache=cache,
            variables=variables | {"TMPDIR": str(temp)},
            pass_env=options.pass_env,
            user_home=user_home,
            credentials=(*credentials.known_stores(user_home, env), launch),
            readable=options.readable,
            hosts=options.hosts,
            launch=launch,
            git_environment={name: env[name] for name in _GIT_VARIABLES if name in env},
            assistant=options.is_assistant,
        )
        return policy.with_read_only([*policy._dotfiles(user_home), launch])

    def with_toolchains(self, env: Mapping[str, str]) -> Self:
        """Return a policy that also lets commands read the toolchains and git's settings.

        Call this after the programs that run outside the sandbox have been made read-only.
        """
        too_wide = (self.user_home, self.temp, Path(tempfile.gettempdir()), Path("/var/tmp"))

        def is_safe(path: Path) -> bool:
            real = real_path(path)
            return not (
                not path.is_absolute()
                or any(folder.is_relative_to(real) for folder in too_wide)
                or self.can_change(path)
                or self.hides(real)
            )

        found = toolchains.ToolchainFinder(self.user_home, env, is_safe).find()
        return replace(
            self,
            toolchains=tuple(found),
            git_settings=tuple(filter(is_safe, toolchains.git_settings(self.user_home, env))),
            package_settings=toolchains.package_settings(self.user_home, env),
            credentials=(*self.credentials, *toolchains.secrets_in(found)),
        )

    @property
    def roots(self) -> tuple[Path, ...]:
        """The folders in which some conversation's commands may write without an approval."""
        if self.mode == "off":
            return ()  # With no sandbox, there is no boundary to guard.
        workspaces = (*self.workspaces, self.branches) if self.mode == "workspace" else ()
        return (*workspaces, *self.writable)

    @property
    def shared_folders(self) -> tuple[Path, ...]:
        """The folders that every member's commands may read, and a guest's may not."""
        software = () if self.user_home.is_relative_to(_ADD_ON_SOFTWARE) else (_ADD_ON_SOFTWARE,)
        return (*self.workspaces, self.branches, *self.writable, *self.readable, *software)

    def with_workspace(self, workspace: Path) -> Self:
        """Return a policy that counts this folder as a workspace, if it is a /branch worktree."""
        if not workspace.is_relative_to(self.branches):
            return self
        return replace(self, workspaces=(*self.workspaces, workspace))

    def for_guests(self, conversation: str) -> Self:
        """Return the policy for a guest's turn in this conversation, whatever the mode.

        The guest gets a temp folder of their own, because the shared one and the caches hold other
        people's files, and code that other people's commands run.
        """
        temp = self.temp / folder_name(conversation)
        members_only = (path for path in self.shared_folders if path not in self.toolchains)
        return replace(
            self,
            guest_of=conversation,
            members_only=(*members_only, *_OTHER_SERVICES),
            readable=(),
            git_settings=(),
            hosts=(),
            mode="read-only",
            network=False,
            writable=(temp,),
            temp=temp,
            cache=temp,
            variables=toolchains.cache_variables(temp, {}) | {"TMPDIR": str(temp)},
            pass_env=(),
            withheld=self.pass_env,
        )

    def for_planning(self) -> Self:
        """Return the policy for a /plan turn, which writes only temporary files, whatever the mode.

        The caches stay writable, because many tools cannot even list or check without them.
        """
        return replace(
            self,
            mode="read-only",
            readable=(*self.readable, *self.writable),
            writable=(self.temp, self.cache),
        )

    def for_setup(self, setup: Setup) -> Self:
        """Return the policy for one run, which is narrower for a guest's turn and for a plan."""
        if setup.read_only:
            return self.for_guests(setup.conversation)
        return self.for_planning() if setup.planning else self

    def with_read_only(self, paths: Iterable[Path]) -> Self:
        """Return a policy in which these paths are read-only. A whole workspace stays writable."""
        policy = self
        for path in sorted({real_path(path) for path in paths}):
            if policy.can_write(path) and path not in self.roots:
                policy = replace(policy, read_only=(*policy.read_only, path))
        return policy

    def hides(self, path: Path) -> bool:
        """Return whether this path is, or leads into, a folder that is hidden from the agent."""
        return is_inside(path, *self.hidden)

    def can_read(self, path: Path) -> bool:
        """Return whether some conversation's commands may read this real path with no approval."""
        if self.mode == "off":
            return True
        enclosing = filter(None, map(self.enclosing_repository, self.workspaces))
        readable = {*self.shared_folders, *self.toolchains, *self.git_settings}
        readable.update(repository.top for repository in enclosing)
        for folder in (path, *path.parents):
            if folder in self.hidden:
                return False
            if folder in readable:
                return True
            if folder in self.credentials:
                return False
        return False

    def enclosing_repository(self, workspace: Path) -> Repository | None:
        """Return the repository around a workspace, unless it is one that tracks the home."""
        found = repositories.find_enclosing(workspace)
        if found and found.top != workspace and self.user_home.is_relative_to(found.top):
            return None
        return found

    def can_write(self, path: Path) -> bool:
        """Return whether some conversation's commands may write at this real path.

        The rule on the nearest enclosing folder decides.
        """
        for folder in (path, *path.parents):
            if folder in self.read_only or folder in self.hidden:
                return False
            if folder in self.roots:
                return True
        return False

    def can_change(self, path: str | Path) -> bool:
        """Return whether a command could alter the file at this path, or where the path leads."""
        if not Path(path).is_absolute():
            return bool(self.roots)  # A relative path is often resolved inside a workspace.
        return any(map(self.can_write, [real_path(path), *links_along(Path(path))]))

    def outside_environment(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return the environment for a program that runs outside the sandbox.

        Its search paths leave out every folder in which a command could plant code. `PWD` is the
        folder in which to start it, which is `/` if commands can write in Lastword's own.
        """
        result = dict(env)
        for name in _SEARCH_PATHS & result.keys():
            places = result.pop(name).split(os.pathsep)
            if safe := [place for place in places if not self.can_change(place)]:
                result[name] = os.pathsep.join(safe)
        result.setdefault("PATH", os.defpath)
        return result | {"PWD": "/" if self.can_write(current_folder()) else str(current_folder())}

    def prepare(self) -> None:
        """Create the agent's temp, cache and launch folders, which a temp cleaner may remove."""
        for folder in (self.temp, self.cache, self.launch):
            try:
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                found = folder.lstat()
            except OSError as error:
                raise LastwordError(f"Cannot create {error.filename}: {error.strerror}.") from None
            if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid():
                raise LastwordError(f"{folder} belongs to someone else. Remove it.")

    def remove_temp(self) -> None:
        """Delete the temp and launch folders. All agents share them, so stop the agents first."""
        for folder in (self.temp, self.launch):
            shutil.rmtree(folder, ignore_errors=True)

    def _dotfiles(self, user_home: Path) -> Iterator[Path]:
        """Yield the dotfiles to keep read-only, because shells and git run commands from them."""
        if self.can_write(user_home):
            yield from user_home.glob(".*")
        # These are protected even if they are missing or are links.
        yield from (user_home / name for name in _READ_BY_EVERY_SHELL)
