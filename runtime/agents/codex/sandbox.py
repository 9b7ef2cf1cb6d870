"""Translates the sandbox policy into Codex's permission profile and shell environment."""

import copy
import fnmatch
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from fnmatch import fnmatchcase
from pathlib import Path

from codex_cli_bin import bundled_package_dir

from ...types.agent import Setup
from ...utils import secrets
from ...utils.errors import LastwordError
from ...workspace import protected_files
from ...workspace.effective_policy import EffectivePolicy, resolve_policy
from ...workspace.isolation import wrapper
from ...workspace.isolation.hosts import Approve, Pause
from ...workspace.isolation.network import CommandNetwork, is_isolated
from ...workspace.isolation.scripts import with_shims
from ...workspace.policy import Policy
from ...workspace.read_rules import paths_except
from ...workspace.safe_paths import ATTACHMENTS, is_inside, is_real
from . import assistant, auth, launch
from .config import CodexOptions, configured_home
from .schema import Json

PROFILE = "lastword"

# Codex cannot allow a folder inside a denied one, so its home is denied entry by entry.
# One pattern stands for all its databases, whose files come and go.
_READABLE = {"skills", "plugins", "tmp", "AGENTS.md"}
# These hold no secret.
_READABLE |= {"installation_id", ".sandbox_migration", "thread-writer-locks"}
_DATABASES = "*.sqlite*"
_MADE_LATER = {"auth.json", ".credentials.json", "sessions", "archived_sessions", "history.jsonl"}
_MADE_LATER |= {"session_index.jsonl", "session_index.jsonl.lock"}  # The threads' titles.

_ENVIRONMENT_SECTION = "shell_environment_policy"


class CodexSandbox:
    """Prepares Codex's environment, and the sandbox config of each thread.

    `env` is Lastword's environment. The policy must hide Codex's home.
    """

    def __init__(
        self, current_policy: Callable[[], Policy], options: CodexOptions, env: Mapping[str, str]
    ) -> None:
        self._current_policy = current_policy
        self.options = options
        self.codex_home = configured_home(env).resolve()
        self._bot_env = dict(env)
        self._hidden: dict[Path, int] = {}  # Each hidden folder's inode, as first seen.
        self.network = CommandNetwork("codex", env)
        self.env = self.policy.outside_environment(env) | {"CODEX_HOME": str(self.codex_home)}

    @property
    def policy(self) -> Policy:
        return self._current_policy()

    def for_setup(self, setup: Setup) -> "CodexSandbox":
        """Return this sandbox, or a narrower one for a guest or a plan. Raises `LastwordError`."""
        if not setup.is_narrowed or setup.assistant:
            return self
        self.policy.prepare()  # The guest's temp folder is inside the shared one.
        limited = copy.copy(self)
        narrower = self.policy.for_setup(setup)
        limited._current_policy = lambda: narrower
        limited.options = self.options.model_copy(update={"trust_projects": False})
        return limited

    def prepare(self) -> dict[str, str]:
        """Create what Codex needs on disk, and return its environment. Raises `LastwordError`."""
        if problem := self.moved_folder_problem():
            raise LastwordError(problem)
        if self.policy.assistant:
            assistant.refuse_global_instructions(self.codex_home)
        is_sandboxed = self.policy.mode != "off" and not self.policy.assistant
        for folder in self.policy.hidden if is_sandboxed else ():
            if re.search(r"[][*?]", str(folder)):  # Codex would take the path for a pattern.
                raise LastwordError(
                    f"The sandbox cannot hide {folder}, since its path has one of [ ] * ? in it. "
                    "Move it, and set LASTWORD_HOME or CODEX_HOME."
                )
        self.policy.prepare()
        try:
            self.codex_home.mkdir(mode=0o700, parents=True, exist_ok=True)
            (self.codex_home / "sessions").mkdir(exist_ok=True)  # It must exist to be hidden.
            git = launch.write_git_shim(self.codex_home, self.env["PATH"])
        except OSError as error:
            raise LastwordError(f"Cannot create {error.filename}: {error.strerror}.") from None
        if not self._hidden:
            watched = [self.codex_home] if self.policy.mode == "off" else self.policy.hidden
            self._hidden = {folder: _inode(folder) for folder in watched if folder.is_dir()}
        return self.env | {"PATH": os.pathsep.join([*git, self.env["PATH"]]), "PWD": "/"}

    def command_network(
        self, setup: Setup, approve: Approve, pause: Pause
    ) -> AbstractContextManager[None]:
        """Give a run's commands their network. Raises `LastwordError`."""
        bundled = bundled_package_dir() / "codex-resources" / "bwrap"
        bwrap = shutil.which("bwrap", path=self.env["PATH"]) or str(bundled)
        return self.network.run(self.for_setup(setup).policy, setup, bwrap, approve, pause)

    def moved_folder_problem(self) -> str | None:
        """Return an error message if a hidden folder has been moved, or else None.

        Files are hidden by their path, and an approved command can move a folder above them.
        """
        for folder, inode in self._hidden.items():
            if _inode(folder) != inode:
                is_off = self.policy.mode == "off"
                effect = "Codex has no config or login" if is_off else "the sandbox cannot hide it"
                return f"{folder} has been moved, so {effect}. Move it back, or restart the bot."
        return None

    def repair(self, access: EffectivePolicy) -> None:
        """Undo the damage that a temp cleaner or the last command may have done."""
        with suppress(LastwordError):  # The next turn reports the error.
            self.policy.prepare()
        access.repair_repositories()
        for repository in access.guarded:
            # Git deletes .git/worktrees with the last worktree, and the sandbox cannot start while
            # one of its read-only paths is missing.
            if (worktrees := repository.common_dir / "worktrees") in access.read_only:
                with suppress(OSError):
                    worktrees.mkdir()

    def hides(self, path: Path) -> bool:
        """Return whether a path is hidden from commands. Parts of Codex's home are not."""
        readable = is_inside(path, *map(self.codex_home.joinpath, _READABLE))
        return self.policy.hides(path) and not readable

    def learn_secrets(self, config: Json) -> None:
        auth.mask_secrets(config, self.env, self.codex_home)

    def for_thread(
        self, config: Json, setup: Setup, previous: EffectivePolicy | None
    ) -> tuple[EffectivePolicy, Json]:
        """Return a thread's effective policy, and the Codex config that enforces it.

        Raises `LastwordError`.
        """
        self.prepare()
        workspace = setup.workspace
        run_outside = [*self._unsandboxed_programs(config, workspace)]
        policy = self.policy.with_workspace(workspace).with_read_only(run_outside)
        access = resolve_policy(policy, workspace, setup.grants, previous)
        overrides = self._environment(config)
        if self.policy.mode == "off":
            return access, overrides | {"default_permissions": ":danger-full-access"}
        readable, unreadable = _reading_rules(access, workspace)
        # In this form, Codex takes no path for a pattern.
        files: Json = {str(path): {".": "read"} for path in (*self._codex_files(), *readable)}
        files |= {str(path): {".": "write"} for path in access.writable}
        files |= {str(path): {".": "deny"} for path in unreadable}
        files |= dict.fromkeys(map(str, self._denied(config, access)), "deny")
        profile = {
            "filesystem": {":minimal": "read", "glob_scan_max_depth": 1, **files},
            "network": {"enabled": self.policy.network},
        }
        overrides |= {"default_permissions": PROFILE, f"permissions.{PROFILE}": profile}
        return access, overrides | self._relocated_mcp_servers(config, workspace)

    def _codex_files(self) -> Iterator[Path]:
        """Yield Codex's helpers, which start each command, and the user's skills."""
        yield from (bundled_package_dir().resolve(), self.codex_home / "tmp")
        if self.policy.guest_of is None:
            skills = (self.codex_home / "skills", self.policy.user_home / ".agents" / "skills")
            yield from filter(is_real, (*skills, self.codex_home / "plugins"))

    def _environment(self, config: Json) -> Json:
        """Return the config for commands' environment.

        Commands get back the search paths that were removed from Codex's own environment.
        """
        restored = {"PATH": self.env["PATH"]} | {
            name: value
            for name, value in self._bot_env.items()
            if self.env.get(name) != value and name not in ("CODEX_HOME", "PWD")
        }
        # The helper that builds the sandbox starts with the command's environment.
        restored.pop("LD_LIBRARY_PATH", None)
        overrides = _environment_overrides(self.policy, config, self._bot_env, restored)
        if is_isolated(self.policy):
            # `thread_params.with_scripts` puts the wrapper's folder first on this PATH.
            values = overrides["shell_environment_policy.set"]
            values[wrapper.COMMAND_PATH] = with_shims(values.get("PATH", os.defpath))
            values["PATH"] = self.env["PATH"]
        return overrides

    def database_folders(self, config: Json) -> set[Path]:
        """Return the folders in which Codex may keep its SQLite databases."""
        chosen = config.get("sqlite_home") or self.env.get("CODEX_SQLITE_HOME")
        return {Path(folder).resolve() for folder in (self.codex_home, chosen) if folder}

    def _denied(self, config: Json, access: EffectivePolicy) -> Iterator[Path]:
        """Yield the hidden paths, listing the private entries of Codex's home one by one."""
        yield from (path for path in self.policy.hidden if path != self.codex_home)
        yield from (folder / _DATABASES for folder in self.database_folders(config))
        names = {entry.name for entry in self.codex_home.iterdir()}
        if not any(map(self.codex_home.is_relative_to, access.writable)):
            names |= _MADE_LATER  # Inside a writable folder, Codex cannot deny a missing path.
        names -= {*_READABLE, *fnmatch.filter(names, _DATABASES)}
        for path in map(self.codex_home.joinpath, sorted(names)):
            yield path.resolve() if path.is_symlink() else path

    def _unsandboxed_programs(self, config: Json, workspace: Path) -> Iterator[Path]:
        """Yield the files of the user's MCP servers and notify program, which have no sandbox."""
        path = self.env["PATH"]
        for server in _local_servers(config).values():
            argv = [server["command"], *(server.get("args") or ())]
            yield from protected_files.program_files(
                argv, workspace / (server.get("cwd") or ""), path
            )
        if config.get("notify"):
            yield from protected_files.program_files(config["notify"], workspace, path)

    def _relocated_mcp_servers(self, config: Json, workspace: Path) -> Json:
        """Return the config that starts local MCP servers in `/` instead of the workspace.

        In the workspace, `python -m x` and `npx x` would run an `x` that a command put there.
        """
        moved = {}
        for name, server in _local_servers(config).items():
            if not server.get("cwd"):
                argv = [server["command"], *(server.get("args") or ())]
                command, *arguments = protected_files.with_absolute_paths(argv, workspace)
                moved[name] = {"command": command, "args": arguments, "cwd": "/"}
        return {"mcp_servers": moved} if moved else {}


def _reading_rules(access: EffectivePolicy, workspace: Path) -> tuple[set[Path], set[Path]]:
    """Return the paths to allow and to deny. Codex cannot allow a path inside a denied folder."""
    readable, unreadable = (
        {*access.reading.readable, *access.read_only},
        {*access.reading.unreadable},
    )
    if workspace / ATTACHMENTS[0] in unreadable and workspace in readable:
        # A guest reads one folder in there, and others may appear during the turn. So the
        # workspace is allowed entry by entry. Codex would follow a link among them.
        readable.remove(workspace)
        entries = {entry for entry in workspace.iterdir() if not entry.is_symlink()}
        readable |= entries - unreadable
        unreadable -= entries
    kept = {*readable, *access.writable}
    return readable, set(filter(is_real, paths_except(unreadable, kept)))


def _inode(path: Path) -> int:
    try:
        return path.lstat().st_ino
    except OSError:
        return 0


def _local_servers(config: Json) -> Json:
    servers = config.get("mcp_servers") or {}
    return {name: server for name, server in servers.items() if server.get("command")}


def _environment_overrides(
    policy: Policy, config: Json, env: Mapping[str, str], restored: Json
) -> Json:
    """Merge the policy's environment with the user's own `shell_environment_policy`.

    `restored` holds the variables whose values for commands differ from Codex's own.
    """
    user_policy = config.get(_ENVIRONMENT_SECTION) or {}
    filters = user_policy.get("filters") or {}
    excluded = [
        *(user_policy.get("exclude") or ()),
        *(k for k, v in filters.items() if v == "exclude"),
    ]
    secret_names = (name for name, value in env.items() if secrets.holds_credential(name, value))
    withheld = [*auth.key_variables(config), *secret_names, *policy.withheld]

    # Codex applies `set` after the exclusions, so ours must respect the user's itself.
    inherited = {"all": [*restored], "core": ["PATH"], "none": []}[
        user_policy.get("inherit") or "all"
    ]
    passed = {name: restored[name] for name in inherited if name not in withheld}
    passed |= {name: env[name] for name in policy.pass_env if name in env and name not in passed}
    values = policy.variables | {
        name: value
        for name, value in passed.items()
        if not any(fnmatchcase(name.upper(), pattern.upper()) for pattern in excluded)
    }
    values |= (user_policy.get("set") or {}) | {"TMPDIR": str(policy.temp)}

    result: Json = {"ignore_default_excludes": False, "set": values}
    if filters:  # Codex accepts only one of the two forms, and drops the other.
        known = {name.upper() for name in filters}
        more = {name.upper(): "exclude" for name in withheld if name.upper() not in known}
        result["filters"] = filters | more
    else:
        result["exclude"] = [*excluded, *withheld]
        if user_policy.get("include_only"):
            result["include_only"] = user_policy["include_only"]
    return {f"{_ENVIRONMENT_SECTION}.{key}": value for key, value in result.items()}
