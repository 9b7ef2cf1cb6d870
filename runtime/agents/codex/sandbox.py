"""What the agent's commands may read, write, reach and see."""

import fnmatch
import hashlib
import json
import os
import re
import stat
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from runtime.agents.codex.rpc import Json
from runtime.support import secrets
from runtime.support.errors import LastwordError
from runtime.support.home import Home
from runtime.support.options import AgentOptions

PROFILE = "lastword"

# Codex cannot allow a folder inside a denied one, so its home is denied entry by entry.
# It resolves every entry many times a turn, so one pattern stands for all its databases.
_READABLE = {"skills", "plugins", "tmp", "AGENTS.md"}
_READABLE |= {"installation_id", ".sandbox_migration", "thread-writer-locks"}  # they hold no secret
_DATABASES = "*.sqlite*"
_MADE_LATER = {"auth.json", ".credentials.json", "sessions", "archived_sessions", "history.jsonl"}
_CREDENTIAL = re.compile("auth|key|token|secret", re.IGNORECASE)


class Sandbox:
    def __init__(self, options: AgentOptions, home: Home, env: Mapping[str, str]) -> None:
        self.options = options
        self.env = {
            name: value
            for name, value in env.items()
            if not name.upper().startswith("LASTWORD_") and name != "TELEGRAM_BOT_TOKEN"
        }
        user_home = Path(env.get("HOME") or Path.home())
        self.codex_home = Path(env.get("CODEX_HOME") or user_home / ".codex").expanduser().resolve()
        self.env["CODEX_HOME"] = str(self.codex_home)
        self.private = (home.path.resolve(), self.codex_home)
        name = hashlib.sha256(os.fsencode(home.path)).hexdigest()[:12]
        self.temp = Path(env.get("TMPDIR") or tempfile.gettempdir()).resolve() / f"lastword-{name}"

    def prepare(self) -> None:
        for folder in self.private if self.options.sandbox != "off" else ():
            if re.search(r"[][*?]", str(folder)):  # Codex would take it for a pattern
                raise LastwordError(
                    f"The sandbox cannot hide {folder}, since its path has one of [ ] * ? in it. "
                    "Move it, and set LASTWORD_HOME or CODEX_HOME."
                )
        try:
            self.codex_home.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.temp.mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            raise LastwordError(f"Cannot create {error.filename}: {error.strerror}.") from None
        found = self.temp.lstat()
        if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid():
            raise LastwordError(f"{self.temp} belongs to someone else. Remove it, or set TMPDIR.")

    def learn_secrets(self, config: Json) -> None:
        """The provider's credentials are masked like our own."""
        for secret in self._provider_secrets(config):
            secrets.hide(secret)

    def thread_config(self, config: Json) -> Json:
        own = config.get("shell_environment_policy") or {}
        telling = [name for name, value in self.env.items() if secrets.found_in(os.fsencode(value))]
        overrides: Json = {
            "shell_environment_policy.ignore_default_excludes": False,
            "shell_environment_policy.exclude": [
                *(own.get("exclude") or ()),
                *_provider_variables(config),
                *telling,
            ],
            "shell_environment_policy.set.TMPDIR": str(self.temp),
        }
        if self.options.sandbox == "off":
            return overrides | {"default_permissions": ":danger-full-access"}
        access = "write" if self.options.sandbox == "workspace" else "read"
        files: Json = {
            ":root": "read",
            ":workspace_roots": {".": access},
            str(self.temp): "write",
            "glob_scan_max_depth": 1,
        }
        profile = {
            "filesystem": files | dict.fromkeys(map(str, self._denied()), "deny"),
            "network": {"enabled": self.options.network},
        }
        return overrides | {"default_permissions": PROFILE, f"permissions.{PROFILE}": profile}

    def _denied(self) -> list[Path]:
        names = {each.name for each in self.codex_home.iterdir()} | _MADE_LATER
        names -= {*_READABLE, *fnmatch.filter(names, _DATABASES)}
        entries = ((self.codex_home / name).resolve() for name in sorted(names))
        return [self.private[0], self.codex_home / _DATABASES, *entries]

    def _provider_secrets(self, config: Json) -> Iterator[str]:
        yield from (self.env.get(name, "") for name in _provider_variables(config))
        for provider in (config.get("model_providers") or {}).values():
            yield provider.get("experimental_bearer_token") or ""
            headers = provider.get("http_headers") or {}
            yield from (value for name, value in headers.items() if _CREDENTIAL.search(name))
        with suppress(OSError, ValueError):
            login = json.loads((self.codex_home / "auth.json").read_bytes())
            yield login.get("OPENAI_API_KEY") or ""
            tokens = login.get("tokens") or {}
            yield from (value for name, value in tokens.items() if name.endswith("_token"))


def _provider_variables(config: Json) -> Iterator[str]:
    yield from ("OPENAI_API_KEY", "CODEX_API_KEY")
    for provider in (config.get("model_providers") or {}).values():
        if provider.get("env_key"):
            yield provider["env_key"]
        yield from (provider.get("env_http_headers") or {}).values()
