"""Codex's settings: the `[codex]` and `[relay]` sections, and the location of its home."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from ...config import Section


class CodexOptions(Section):
    tools: Literal["auto", "namespaced", "plain", "guided"] = "auto"
    connectors: bool = False
    mcp_servers: bool = True
    trust_projects: bool = False


class RelayOptions(Section):
    late_outputs: Literal["off", "attribute", "merge"] = "off"


def configured_home(env: Mapping[str, str]) -> Path:
    """Return Codex's home as the environment names it, with links unresolved."""
    default = Path(env.get("HOME") or Path.home()) / ".codex"
    return Path(env.get("CODEX_HOME") or default).expanduser().absolute()
