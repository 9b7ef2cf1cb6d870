"""Runs git on a repository without letting it see that repository's config or hooks.

The agent can write both, and attributes too. But an attribute only names a filter or a driver: the
program is always in a config. Git takes its config and hooks from `$GIT_COMMON_DIR`, so that
variable points at a scratch folder, called the shadow. The shadow links to the repository's objects
and refs, has no hooks, and has a config that this module writes. The user's and the system's config
are left out as well.
"""

import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ...utils.secrets import scrub
from ..policy import Policy
from ..repositories import Repository, read_text_or_empty
from ..safe_paths import real_path
from .types import GitError

_OUTPUT_BYTES = 32_000_000
_MAX_STORES = 100
_LINKED = ("objects", "refs", "packed-refs", "reftable", "logs", "worktrees", "shallow", "info")
# The settings that are copied. They say how files are stored, and none can name a program.
_CORE = ["autocrlf", "eol", "filemode", "ignorecase", "precomposeunicode", "symlinks"]
_CORE += ["sharedrepository"]
_EXTENSIONS = ["objectformat", "refstorage"]
_PROTOCOLS = "file:git:http:https:ssh"  # Any other protocol makes git run a helper program.


def is_on(value: str | None) -> bool:
    """Read a boolean setting as git does."""
    return (value or "").lower() not in ("", "false", "no", "off", "0")


def without_files(checkout: Repository) -> Repository:
    """Return the checkout for git commands that need no working tree, which may be gone."""
    return Repository(checkout.git_dir, checkout.git_dir, checkout.common_dir)


class IsolatedGit:
    """Runs git commands on one repository, all within one deadline.

    `folder` becomes the shadow. It must be empty, and sandboxed commands must not be able to write
    there. Each method raises `GitError`.
    """

    def __init__(
        self,
        repository: Repository,
        folder: Path,
        policy: Policy,
        env: Mapping[str, str],
        timeout_s: float,
    ) -> None:
        self.repository = repository
        self.folder = folder
        self._timeout_s = timeout_s
        self._deadline = time.monotonic() + timeout_s
        if not (program := shutil.which("git", path=env["PATH"])):
            raise GitError("git is not installed on the bot's machine.")
        self._program = program
        self._user_env = env
        for path in _paths_read_by_git(repository):
            if policy.hides(path):
                raise GitError(f"{path} leads to files that are hidden from the agent.")
        self._env = {name: env[name] for name in ("HOME", "XDG_CONFIG_HOME") if name in env}
        self._env |= {"LC_ALL": "C", "GIT_DIR": os.devnull}  # Git then finds no repository.
        users = self._read_settings()
        self._env |= {"GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull}
        self.settings = self._read_settings(
            "--file", repository.common_dir / "config", "--no-includes"
        )
        self.effective = users | self.settings  # The settings that the user's own git would use.
        own_config = repository.git_dir / "config.worktree"
        if is_on(self.settings.get("extensions.worktreeconfig")) and own_config.is_file():
            self.effective |= self._read_settings("--file", own_config, "--no-includes")
        self._build_shadow(self.effective, policy)

    def run(
        self,
        *arguments: str | Path,
        checkout: Repository | None = None,
        stdin_data: bytes = b"",
        index: Path | None = None,
        ok: tuple[int, ...] = (0,),
    ) -> str:
        """Run git and return its output.

        `checkout` selects another checkout of the same repository, and `ok` lists the exit codes
        that count as success.
        """
        checkout = checkout or self.repository
        env = self._env | {
            "GIT_DIR": str(checkout.git_dir),
            "GIT_WORK_TREE": str(checkout.top),
            "GIT_COMMON_DIR": str(self.folder),
            "GIT_EXEC_PATH": str(self.folder / "bin"),
            "PATH": str(self.folder / "bin"),
            "GIT_OPTIONAL_LOCKS": "0",  # Otherwise `git status` rewrites the index.
            "GIT_LITERAL_PATHSPECS": "1",
            **({"GIT_INDEX_FILE": str(index)} if index else {}),
        }
        return self._run(arguments, env, checkout.top, stdin_data, ok)

    def resolve_commit(self, ref: str, checkout: Repository | None = None) -> str:
        """Return the commit that a ref names, or an empty string."""
        return self.run(
            "rev-parse", "-q", "--verify", f"{ref}^{{commit}}", checkout=checkout, ok=(0, 1)
        ).strip()

    def fetch(self, url: str, objects: Sequence[str]) -> None:
        """Fetch objects into a partial clone.

        Only this command gets the user's config and environment, for their logins and proxy. It
        writes no file of a checkout, so it runs no filter. The repository's config is left out.
        """
        settings = {
            "remote.lastword-source.url": url,
            "remote.lastword-source.promisor": "true",
            "fetch.negotiationAlgorithm": "noop",
            "fetch.writeCommitGraph": "false",
            "core.hooksPath": os.devnull,
            "core.fsmonitor": "",
        }
        env = {
            **self._user_env,
            "GIT_DIR": str(self.repository.git_dir),
            "GIT_COMMON_DIR": str(self.folder),
            "GIT_ALLOW_PROTOCOL": _PROTOCOLS,
            "GIT_TERMINAL_PROMPT": "0",
            "LC_ALL": "C",
            # The settings are not passed as arguments, because a URL can hold a password.
            "GIT_CONFIG_COUNT": str(len(settings)),
        }
        for number, (key, value) in enumerate(settings.items()):
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        arguments = ("fetch", "lastword-source", "--filter=blob:none", "--stdin", "--no-tags")
        quietly = ("--no-write-fetch-head", "--recurse-submodules=no", "--no-auto-gc")
        wanted = "".join(f"{name}\n" for name in objects).encode()
        self._run((*arguments, *quietly), env, self.folder, wanted, (0,))

    def run_without_repository(self, *arguments: str | Path, ok: tuple[int, ...] = (0,)) -> str:
        """Run git in the shadow folder with no repository, and return its output."""
        return self._run(arguments, self._env, self.folder, b"", ok)

    def _read_settings(self, *where: str | Path) -> dict[str, str]:
        entries = self.run_without_repository("config", *where, "--list", "-z").split("\0")
        parts = (entry.partition("\n") for entry in entries)
        return {key: value if has_value else "true" for key, has_value, value in parts}

    def _build_shadow(self, settings: Mapping[str, str], policy: Policy) -> None:
        """Write the shadow's config, links and `git` script."""
        lines = ["[core]", "repositoryformatversion = 1", "quotepath = false"]
        for key in ("excludesfile", "attributesfile"):
            named = settings.get(f"core.{key}", "")
            file = self.repository.top / os.path.expanduser(named)  # noqa: PTH111
            if re.fullmatch(r'[^"\\\n]+', named) and not policy.hides(file):
                lines.append(f'{key} = "{named}"')
        for section, names in (("core", _CORE), ("extensions", _EXTENSIONS)):
            values = {name: settings.get(f"{section}.{name}", "") for name in names}
            lines.append(f"[{section}]")
            lines += (f"{name} = {value}" for name, value in values.items() if value.isalnum())
        (self.folder / "config").write_bytes(os.fsencode("\n".join([*lines, ""])))
        for name in _LINKED:
            (self.folder / name).symlink_to(self.repository.common_dir / name)
        # This script is the only program that git can find. It makes a git that is started in a
        # submodule use the shadow too.
        (script := self.folder / "bin" / "git").parent.mkdir()
        shadow = shlex.quote(str(self.folder))
        program = shlex.quote(self._program)
        script.write_bytes(os.fsencode(f'#!/bin/sh\nGIT_COMMON_DIR={shadow} exec {program} "$@"\n'))
        script.chmod(0o700)

    def _run(
        self,
        arguments: tuple[str | Path, ...],
        env: Mapping[str, str],
        folder: Path,
        stdin_data: bytes,
        ok: tuple[int, ...],
    ) -> str:
        with (
            tempfile.TemporaryFile(dir=self.folder) as stdin,
            tempfile.TemporaryFile(dir=self.folder) as stderr,
        ):
            stdin.write(stdin_data)
            stdin.seek(0)
            with subprocess.Popen(
                [self._program, *arguments],
                env=env,
                cwd=folder,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=stderr,
                start_new_session=True,
            ) as process:
                assert process.stdout
                timer = threading.Timer(self._deadline - time.monotonic(), _terminate, [process])
                timer.start()
                if len(output := process.stdout.read(_OUTPUT_BYTES)) == _OUTPUT_BYTES:
                    _terminate(process)
                code = process.wait()
                timer.cancel()
            if len(output) == _OUTPUT_BYTES:
                raise GitError("There are too many files here for me to go through.")
            if code in ok:
                return os.fsdecode(output)
            if time.monotonic() >= self._deadline:
                raise GitError(f"git did not finish in {self._timeout_s:g} s.")
            stderr.seek(0)
            messages = scrub(stderr.read(100_000).decode(errors="replace")).strip().splitlines()
            cause = next((line for line in messages if line.startswith(("fatal:", "error:"))), "")
            raise GitError(f"git failed: {cause.partition(' ')[2][:300] or f'exit code {code}'}")


def _terminate(process: subprocess.Popen[bytes]) -> None:
    """Send git SIGTERM, on which it removes its locks and any half-made worktree."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)


def _paths_read_by_git(repository: Repository) -> Iterator[Path]:
    """Yield the paths that git will read and that the agent may have redirected elsewhere."""
    yield from (repository.top, *repository.folders)
    yield repository.git_dir / read_text_or_empty(repository.git_dir / "commondir").strip()
    for folder in (*repository.folders, repository.common_dir / "info"):
        yield from filter(os.path.islink, folder.glob("*"))
    stores = [repository.common_dir / "objects"]
    for store in stores:
        yield store
        named = read_text_or_empty(store / "info" / "alternates").splitlines()
        if len(stores) + len(named) > _MAX_STORES:
            raise GitError(f"{stores[0]} borrows from over {_MAX_STORES} other folders.")
        stores += {real_path(store / name) for name in named} - {*stores}
