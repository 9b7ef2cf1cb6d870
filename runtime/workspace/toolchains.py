"""Finds the system folders and toolchains that commands need, and gives them their own caches.

Commands do not share the user's package caches, because they could poison them.
"""

import os
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from . import repositories
from .credentials import config_home
from .repositories import config_values
from .safe_paths import real_path

_SYSTEM = """
    /usr /bin /sbin /lib /lib32 /lib64 /libx32 /etc /sys /nix /gnu /run/current-system /snap
    /var/lib/dpkg /var/lib/ca-certificates /var/cache/fontconfig /System /Library /Applications
""".split()  # noqa: SIM905
# A folder that holds every entry of one row is an installation, which works only as a whole.
_INSTALLATIONS = (
    ("conda-meta",),
    ("Cellar",),  # Homebrew
    ("nvm.sh",),
    ("shims", "versions"),  # pyenv and rbenv
    ("shims", "installs"),  # asdf and mise
    ("candidates", "bin/sdkman-init.sh"),
    ("tools/image",),  # Volta
    ("pkg/tool", "bin/go"),
    ("release", "bin/java"),
    ("bin/cache", "bin/flutter"),
)
_SECRETS_OF_AN_INSTALLATION = (".condarc", "etc/npmrc", "var/postgres", "var/mysql")
_BESIDE_BIN = ("bin", "lib", "lib64", "libexec", "include", "share", "pyvenv.cfg")
# What these programs run lies elsewhere: in the folder that a variable names, or in the default.
_NEEDS = (
    ("rustup", "RUSTUP_HOME", "{home}/.rustup"),
    ("uv", "UV_PYTHON_INSTALL_DIR", "{data}/uv/python"),
    ("pyenv", "PYENV_ROOT", "{home}/.pyenv"),
    ("node", "NODE_PATH", ""),
    ("python3", "PLAYWRIGHT_BROWSERS_PATH", "{home}/.cache/ms-playwright"),
)
_CERTIFICATES = """
    SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE NODE_EXTRA_CA_CERTS PIP_CERT
""".split()  # noqa: SIM905
_GIT_FILE_SETTINGS = ("excludesFile", "attributesFile", "hooksPath", "template", "templateDir")

# Most tools obey the first variable. The others do not, or the user may have pointed them
# elsewhere.
_CACHE_FOLDERS = {
    "XDG_CACHE_HOME": "",
    "UV_CACHE_DIR": "uv",
    "UV_TOOL_DIR": "uv-tools",
    "PIP_CACHE_DIR": "pip",
    "npm_config_cache": "npm",
    "NPM_CONFIG_CACHE": "npm",
    "YARN_CACHE_FOLDER": "yarn",
    "YARN_GLOBAL_FOLDER": "yarn-berry",
    "BUN_INSTALL_CACHE_DIR": "bun",
    "DENO_DIR": "deno",
    "CARGO_HOME": "cargo",
    "GOPATH": "go",
    "GOMODCACHE": "go/pkg/mod",
    "GOCACHE": "go-build",
    "GRADLE_USER_HOME": "gradle",
    "NUGET_PACKAGES": "nuget",
    "CCACHE_DIR": "ccache",
}


def system() -> list[Path]:
    """Return the system's own folders, and the file that names its DNS servers."""
    resolver = real_path("/etc/resolv.conf")
    return [path for path in (*map(Path, _SYSTEM), resolver) if path.exists()]


class ToolchainFinder:
    """Finds the installed toolchains by following `PATH`.

    `is_safe` says whether a path may be made readable. It is false for whatever a command could
    replace with a link, since the next search would then expose the place that the link leads to.
    """

    def __init__(
        self, user_home: Path, env: Mapping[str, str], is_safe: Callable[[Path], bool]
    ) -> None:
        self._home = user_home
        self._data = Path(env.get("XDG_DATA_HOME") or user_home / ".local" / "share")
        self._env = env
        self._is_safe = is_safe
        self._found = dict.fromkeys(system())
        self._searched: set[Path] = set()

    def find(self) -> list[Path]:
        """Return the system's folders and the toolchains, listing both a link and its target."""
        search_path = self._env.get("PATH", os.defpath)
        # Lastword's own Python starts each command.
        for folder in (*search_path.split(os.pathsep), f"{sys.base_prefix}/bin"):
            self._add_programs(Path(folder))
        for program, variable, default in _NEEDS:
            if shutil.which(program, path=search_path):
                self._add_each(
                    self._env.get(variable) or default.format(home=self._home, data=self._data)
                )
        for variable in _CERTIFICATES:
            self._add_each(self._env.get(variable, ""))
        return [*self._found]

    def _add_programs(self, folder: Path) -> None:
        """Add a folder of programs, its installation, and the targets of the links in it."""
        if folder in self._searched or self._covers(folder) or not self._is_safe(folder):
            return
        self._searched.add(folder)
        real = real_path(folder)
        if self._is_in_a_project(real):
            with suppress(OSError):
                for program in filter(_is_program, folder.iterdir()):
                    self._add(program)
            return
        for path in (*self._installation(real), *self._installation(folder), folder):
            self._add(path)
        with suppress(OSError):
            for link in filter(Path.is_symlink, real.iterdir()):
                self._add_target(link)

    def _add_target(self, link: Path) -> None:
        """Allow what a link on `PATH` leads to, such as a tool that pipx or uv has installed."""
        target = Path(os.path.normpath(link.parent / link.readlink()))
        for program in (target, real_path(link)):
            if program.parent.name == "bin":
                self._add_programs(program.parent)
            elif _is_program(program):
                self._add(program)

    def _is_in_a_project(self, programs: Path) -> bool:
        """Return whether these are a checkout's scripts, beside which its secrets may lie."""
        checkout = repositories.find_enclosing(programs)
        if not checkout or self._home.is_relative_to(checkout.top):
            return False
        return not (self._manager_of(programs) or (programs.parent / "pyvenv.cfg").exists())

    def _manager_of(self, programs: Path) -> Path | None:
        """Return the root of the version manager or SDK that contains these programs, if any."""
        for folder in reversed(programs.parents):
            rows = (all((folder / name).exists() for name in row) for row in _INSTALLATIONS)
            if not self._home.is_relative_to(folder) and any(rows):
                return folder
        return None

    def _installation(self, programs: Path) -> list[Path]:
        """Return the folders that the programs in this folder need, and nothing else above it."""
        if manager := self._manager_of(programs):
            return [manager]
        prefix = programs.parent
        if programs.name != "bin" or self._home.is_relative_to(prefix):
            return []
        # The `share` of ~/.local and the like holds applications' data.
        holds_data = prefix.parent == self._home and prefix.name.startswith(".")
        return [prefix / name for name in _BESIDE_BIN if not (holds_data and name == "share")]

    def _add_each(self, paths: str) -> None:
        for path in paths.split(os.pathsep):
            self._add(Path(path))

    def _add(self, path: Path) -> None:
        if path.is_absolute() and os.path.exists(path) and self._is_safe(path):  # noqa: PTH110
            for form in (real_path(path), path):
                if not self._covers(form):
                    self._found[form] = None

    def _covers(self, path: Path) -> bool:
        return path in self._found or any(folder in self._found for folder in path.parents)


def _is_program(path: Path) -> bool:
    return os.access(path, os.X_OK) and path.is_file()


def secrets_in(toolchains: list[Path]) -> list[Path]:
    """Return the files in which these installations keep tokens or data."""
    paths = (folder / name for folder in toolchains for name in _SECRETS_OF_AN_INSTALLATION)
    return [path for path in paths if os.path.isfile(path) or os.path.isdir(path)]  # noqa: PTH112, PTH113


def package_settings(user_home: Path, env: Mapping[str, str]) -> tuple[Path, ...]:
    """Return the files that name the user's own package indexes, whether or not they exist."""
    config = config_home(user_home, env)
    in_home = (user_home / name for name in (".pip/pip.conf", ".npmrc", ".yarnrc.yml", ".condarc"))
    return (config / "pip/pip.conf", config / "uv/uv.toml", *in_home)


def git_settings(user_home: Path, env: Mapping[str, str]) -> Iterator[Path]:
    """Yield the user's git config, the files that it includes, and those that it names."""
    folder = config_home(user_home, env) / "git"
    configs = [Path(env.get("GIT_CONFIG_GLOBAL") or user_home / ".gitconfig"), folder / "config"]
    yield from (folder / "ignore", folder / "attributes")

    def expanded(name: str) -> Path:
        return user_home / name[2:] if name.startswith("~/") else Path(name)

    seen = set()
    for config in configs:
        if (real := os.path.realpath(config)) in seen:
            continue
        seen.add(real)
        yield config
        included = (config.parent / expanded(name) for name in config_values(config, "path"))
        configs += (Path(os.path.normpath(path)) for path in included)
        for setting in _GIT_FILE_SETTINGS:
            yield from map(expanded, config_values(config, setting))


def user_cache_folder(env: Mapping[str, str]) -> Path | None:
    """Return the user's cache folder, or None if it is not writable, as in some containers."""
    folder = Path(env.get("XDG_CACHE_HOME") or Path(env.get("HOME") or Path.home()) / ".cache")
    return (
        folder if os.access(folder if os.path.lexists(folder) else folder.parent, os.W_OK) else None
    )


def cache_variables(cache: Path, env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that point package managers and compilers at the agent's cache."""
    result = {name: str(cache / folder) for name, folder in _CACHE_FOLDERS.items()}
    if " " not in str(cache):  # Maven splits its arguments at spaces.
        result["MAVEN_ARGS"] = (
            f"{env.get('MAVEN_ARGS', '')} -Dmaven.repo.local={cache}/maven".strip()
        )
    # Playwright's browsers are an installation, which the agent could not fetch again.
    if (users := user_cache_folder(env)) and (browsers := users / "ms-playwright").is_dir():
        result["PLAYWRIGHT_BROWSERS_PATH"] = env.get("PLAYWRIGHT_BROWSERS_PATH", str(browsers))
    return result
