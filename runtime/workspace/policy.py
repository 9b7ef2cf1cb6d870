"""What an agent's commands may read, write, reach and see. Each agent only translates it."""

import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

from runtime.protocols.options import AgentOptions
from runtime.support import secrets
from runtime.support.errors import LastwordError
from runtime.support.home import Home
from runtime.workspace import caches
from runtime.workspace.folders import here, inside, links_to

# Each tells a program where to find more code to run.
_SEARCH_PATHS = {"PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "BASH_ENV", "ZDOTDIR", "CLASSPATH"}
_SEARCH_PATHS |= {"PYTHONPATH", "VIRTUAL_ENV", "NODE_PATH", "PERL5LIB", "RUBYLIB"}
_READ_BY_EVERY_SHELL = (".bashrc", ".zshenv")


@dataclass(frozen=True)
class Policy:
    """Plain data. It holds no secret."""

    mode: Literal["workspace", "read-only", "off"]
    network: bool
    hidden: tuple[Path, ...]
    workspaces: tuple[Path, ...]  # a command writes only in that of its own conversation
    writable: tuple[Path, ...]  # from any workspace. With `temp` and `cache`
    read_only: tuple[Path, ...]  # these run outside the sandbox, though they lie in the above
    branches: Path  # the worktrees of /branch. Each is a workspace too
    temp: Path
    cache: Path
    variables: dict[str, str]  # set for every command
    pass_env: tuple[str, ...]  # commands see these, although they may hold credentials
    withheld: tuple[str, ...] = ()  # and never these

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
        """`hidden` is where the agents keep their logins. Nothing is written yet."""
        name = "lastword-" + hashlib.sha256(os.fsencode(home.path)).hexdigest()[:12]
        temp = Path(env.get("TMPDIR") or tempfile.gettempdir()).resolve() / name
        cache = (caches.of_user(env) or temp).resolve() / name
        user_home = Path(env.get("HOME") or Path.home()).resolve()
        data = Path(env.get("XDG_DATA_HOME") or user_home / ".local" / "share").resolve()
        linked = (each.resolve() for each in (home.config, home.database) if each.is_symlink())
        variables = {} if options.sandbox == "off" else caches.variables(cache, env)
        for each in options.pass_env:
            secrets.hide_setting(each, env.get(each, ""))
        policy = cls(
            mode=options.sandbox,
            network=options.network,
            hidden=(home.path.resolve(), *hidden, *linked),
            workspaces=tuple(dict.fromkeys(filter(None, (options.workspace, *projects)))),
            writable=(*options.writable, temp, cache),
            read_only=(),
            branches=data / name,
            temp=temp,
            cache=cache,
            variables=variables | {"TMPDIR": str(temp)},
            pass_env=options.pass_env,
        )
        return policy.protecting(policy._dotfiles(user_home))

    @property
    def roots(self) -> tuple[Path, ...]:
        """Where the commands of some conversation write without an approval."""
        if self.mode == "off":
            return ()  # there is no outside to guard
        workspaces = (*self.workspaces, self.branches) if self.mode == "workspace" else ()
        return (*workspaces, *self.writable)

    def working_in(self, workspace: Path) -> Self:
        """With a worktree among the workspaces, which the settings do not name."""
        if not workspace.is_relative_to(self.branches):
            return self
        return replace(self, workspaces=(*self.workspaces, workspace))

    def for_guests(self) -> Self:
        """Whatever the mode. The caches and the temp folder hold code that others' commands run."""
        temp = self.temp / "guests"
        return replace(
            self,
            mode="read-only",
            network=False,
            writable=(temp,),
            temp=temp,
            cache=temp,
            variables=caches.variables(temp, {}) | {"TMPDIR": str(temp)},
            pass_env=(),
            withheld=self.pass_env,
        )

    def protecting(self, paths: Iterable[Path]) -> Self:
        """With these read-only. A whole workspace stays as it is."""
        policy = self
        for path in sorted({Path(os.path.realpath(each)) for each in paths}):
            if policy.can_write(path) and path not in self.roots:
                policy = replace(policy, read_only=(*policy.read_only, path))
        return policy

    def hides(self, path: Path) -> bool:
        return any(inside(path, each) for each in self.hidden)

    def can_write(self, path: Path) -> bool:
        """Of a path without links. The nearest folder that has a rule decides."""
        for each in (path, *path.parents):
            if each in self.read_only or each in self.hidden:
                return False
            if each in self.roots:
                return True
        return False

    def can_change(self, path: str | Path) -> bool:
        """Whether a command could alter what is at this path, or where the path leads."""
        if not Path(path).is_absolute():
            return bool(self.roots)  # programs often run in a workspace
        return any(map(self.can_write, [Path(os.path.realpath(path)), *links_to(Path(path))]))

    def outside_environment(self, env: Mapping[str, str]) -> dict[str, str]:
        """For what runs outside the sandbox: it finds no code where a command could put some.

        `PWD` is where such a program should start: `/`, if a command can write in our own folder.
        """
        result = dict(env)
        for name in _SEARCH_PATHS & result.keys():
            places = result.pop(name).split(os.pathsep)
            if safe := [each for each in places if not self.can_change(each)]:
                result[name] = os.pathsep.join(safe)
        result.setdefault("PATH", os.defpath)
        return result | {"PWD": "/" if self.can_write(here()) else str(here())}

    def prepare(self) -> None:
        """Makes the agent's own folders. A temp cleaner may remove them at any time."""
        for folder in (self.temp, self.cache):
            try:
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                found = folder.lstat()
            except OSError as error:
                raise LastwordError(f"Cannot create {error.filename}: {error.strerror}.") from None
            if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid():
                raise LastwordError(f"{folder} belongs to someone else. Remove it.")

    def remove_temp(self) -> None:
        """Once every agent has stopped, since they share it."""
        shutil.rmtree(self.temp, ignore_errors=True)

    def _dotfiles(self, user_home: Path) -> Iterator[Path]:
        """Shells, git and most other programs take commands from them."""
        if self.can_write(user_home):
            yield from user_home.glob(".*")
        yield from (user_home / name for name in _READ_BY_EVERY_SHELL)  # even if missing, or links
