"""Hides this machine's Temporal credentials from the agent's commands and from chats."""

import sys
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ..utils import secrets

_SECRETS = ("TEMPORAL_API_KEY", "TEMPORAL_TLS_CLIENT_KEY_DATA", "TEMPORAL_GRPC_META_")


def config_file(env: Mapping[str, str]) -> Path:
    """Return the path from which Temporal's SDKs and CLI read their configuration."""
    home = Path(env.get("HOME") or Path.home())
    folder = Path(env.get("XDG_CONFIG_HOME") or home / ".config")
    if sys.platform == "darwin":
        folder = home / "Library" / "Application Support"
    return Path(env.get("TEMPORAL_CONFIG_FILE") or folder / "temporalio" / "temporal.toml")


def hide(env: Mapping[str, str]) -> list[Path]:
    """Register Temporal's keys as secrets, and return the files that the sandbox must hide."""
    for name in (name for name in env if name.startswith(_SECRETS)):
        secrets.hide(env[name])
    files = [config_file(env), env.get("TEMPORAL_TLS_CLIENT_KEY_PATH")]
    with suppress(OSError, ValueError, AttributeError, TypeError):  # the SDK reports a bad file
        for profile in (
            tomllib.loads(config_file(env).read_text("utf-8")).get("profile", {}).values()
        ):
            secrets.hide(profile.get("api_key", ""))
            files.append(profile.get("tls", {}).get("client_key_path"))
    return [Path(file).resolve() for file in files if file and Path(file).exists()]
