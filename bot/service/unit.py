"""Builds the text of a bot's systemd unit, and of the private file with its variables."""

import hashlib
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path

from ..config.settings import Settings, is_bot_variable
from ..registry import agent_descriptors
from ..runtime.utils.errors import LastwordError
from ..runtime.utils.home import DEFAULT_PATH, Home

HEADER = "# Written by `lastword service install`, which replaces this file each time."

# These choose the bot's proxy, certificates, folders, time zone and language.
_GENERAL_VARIABLES = re.compile(
    r"(?i:(https?|all|no)_proxy)|SSL_CERT_(FILE|DIR)|XDG_[A-Z]+_HOME|TZ|LANG|LC_ALL|PYTHONPATH"
)
# systemd refuses these in a program's path, or expands them, and a path cannot be quoted.
_SPECIAL_IN_PATH = re.compile(r"""[\x00-\x1f\x7f\ud800-\udfff\\"'$*?\[]|\s$""")
_UNWRITABLE = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]")


def unit_name(home: Home) -> str:
    """Return the name of the home's service. Each home has its own, so bots run side by side."""
    if home.path == Path(DEFAULT_PATH).expanduser().resolve():
        return "lastword.service"
    folder = re.sub(r"[^A-Za-z0-9]+", "-", home.path.name).strip("-")[:40]
    digest = hashlib.sha256(os.fsencode(home.path)).hexdigest()[:6]
    return "-".join(filter(None, ["lastword", folder, digest])) + ".service"


def unit_text(home: Home, app: str | None, env: Mapping[str, str]) -> str:
    """Return a unit that runs the bot as `lastword run` would here. It holds no secret."""
    # With -P, Python imports nothing from the working directory, which the agent may write to.
    command = f'"{_path(Path(sys.executable))}" -P -m lastword run'
    if app:
        command += " --app " + _quoted("--app", app.strip()).replace("$", "$$")
    folders = dict.fromkeys(filter(os.path.isabs, env.get("PATH", os.defpath).split(os.pathsep)))
    return f"""\
{HEADER}
[Unit]
Description=Lastword ({_path(home.path)})

[Service]
Type=exec
ExecStart={command}
ExecReload=kill -HUP $MAINPID
WorkingDirectory={_path(Path.cwd())}
Environment={_quoted("LASTWORD_HOME", f"LASTWORD_HOME={home.path}")}
Environment={_quoted("PATH", "PATH=" + os.pathsep.join(folders))}
EnvironmentFile=-{_path(home.service_variables)}
SyslogIdentifier=lastword
KillMode=mixed
OOMPolicy=continue
Restart=on-failure
RestartSec=10

[Install]
WantedBy=default.target
"""


def app_in(text: str) -> str | None:
    """Return the `--app` of a unit that `unit_text` wrote, if it has one."""
    found = re.search(r'^ExecStart=.* run --app "(.*)"$', text, re.MULTILINE)
    return found[1] if found else None


def needed_variables(settings: Settings, env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables of `env` that change what the bot does, which a service would lack."""
    named = {*settings.agent.pass_env}
    for agent in agent_descriptors().values():
        named.update(agent.variables(env))
    return {
        name: value
        for name, value in sorted(env.items())
        if (name in named or is_bot_variable(name) or _GENERAL_VARIABLES.fullmatch(name))
        and name != "LASTWORD_HOME"
        and value
    }


def variables_text(existing: str, variables: Mapping[str, str]) -> str:
    """Return an `EnvironmentFile` with these variables, and the other lines of the existing one."""
    lines = [line for line in existing.splitlines() if variable_in(line) not in variables]
    for name, value in variables.items():
        _require_one_line(name, value)
        escaped = re.sub(r'([\\"$`])', r"\\\1", value)
        lines.append(f'{name}="{escaped}"')
    return "".join(f"{line}\n" for line in lines)


def variable_in(line: str) -> str:
    """Return the name that a line of an `EnvironmentFile` sets."""
    return line.partition("=")[0].strip()


def _path(path: Path) -> str:
    if found := _SPECIAL_IN_PATH.search(str(path)):
        raise LastwordError(
            f"A systemd unit cannot name {path}, because of the {found[0]!r}. Use another folder."
        )
    return str(path).replace("%", "%%")


def _quoted(name: str, value: str) -> str:
    _require_one_line(name, value)
    return '"' + re.sub(r'([\\"])', r"\\\1", value).replace("%", "%%") + '"'


def _require_one_line(name: str, value: str) -> None:
    if _UNWRITABLE.search(value):
        raise LastwordError(f"A service cannot be given {name}: it must be one line of UTF-8 text.")
