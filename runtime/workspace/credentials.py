"""Lists the places where users keep credentials, so that the sandbox can hide them."""

import os
import re
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from .repositories import read_text_or_empty
from .safe_paths import real_path

_IN_HOME = """
    .ssh .gnupg .aws .azure .kube .docker .netrc .git-credentials .npmrc .pypirc .pgpass .my.cnf
    .password-store .vault-token .terraform.d .m2/settings.xml .gradle/gradle.properties
    .cargo/credentials .cargo/credentials.toml .gem/credentials .condarc .local/share/keyrings
    .local/share/uv/credentials .cache/huggingface/token .mozilla .thunderbird .bash_history
    .zsh_history .s3cfg .boto .oci .yarnrc.yml .bundle/config .pip snap Library/Keychains
""".split()  # noqa: SIM905
_IN_CONFIG = """
    gh glab-cli gcloud git/credentials op rclone containers/auth.json google-chrome chromium systemd
    sops hub doctl pypoetry/auth.toml pip uv/uv.toml github-copilot
""".split()  # noqa: SIM905
_VARIABLES = """
    GNUPGHOME KUBECONFIG NETRC GH_CONFIG_DIR DOCKER_CONFIG AWS_SHARED_CREDENTIALS_FILE
    GOOGLE_APPLICATION_CREDENTIALS SSH_AUTH_SOCK XDG_RUNTIME_DIR
""".split()  # noqa: SIM905
_SYSTEM_DEPTH = 3
_CREDENTIAL_IN_SETTINGS = re.compile(
    r"://[^/\s]*@|auth(?!or)|token|passw|secret|key", re.IGNORECASE
)


def known_stores(user_home: Path, env: Mapping[str, str]) -> list[Path]:
    """Return the real path of each known credential store, whether or not it exists yet."""
    config = config_home(user_home, env)
    named = (path for name in _VARIABLES for path in env.get(name, "").split(os.pathsep))
    paths = [
        *(user_home / name for name in _IN_HOME),
        *(config / name for name in _IN_CONFIG),
        *(Path(path) for path in named if path.startswith("/") and not path.startswith("/dev/")),
        Path(f"/run/user/{os.geteuid()}"),
        *_private_files(Path("/etc"), _SYSTEM_DEPTH),
    ]
    real = (real_path(path) for path in paths)
    return [path for path in dict.fromkeys(real) if not user_home.is_relative_to(path)]


def config_home(user_home: Path, env: Mapping[str, str]) -> Path:
    """Return the folder in which the user's programs keep their settings."""
    return Path(env.get("XDG_CONFIG_HOME") or user_home / ".config")


def application_folders(user_home: Path) -> list[Path]:
    """Return the folders in which any application may keep a token under any name."""
    return [user_home / name for name in (".config", ".local/share", ".local/state", "Library")]


def has_no_credentials(settings: Path) -> bool:
    """Return whether a package manager's settings file holds nothing that looks like a login."""
    return settings.is_file() and not _CREDENTIAL_IN_SETTINGS.search(read_text_or_empty(settings))


def _private_files(folder: Path, depth: int) -> Iterator[Path]:
    """Yield the paths that this user can read but others cannot, such as /etc/shadow for root."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_symlink() or not os.access(entry, os.R_OK):
                continue
            status = entry.stat()
            if not status.st_mode & stat.S_IROTH:
                if status.st_size:  # Lock files are private too, but hold nothing.
                    yield Path(entry)
            elif entry.is_dir() and depth > 1:
                yield from _private_files(Path(entry), depth - 1)
