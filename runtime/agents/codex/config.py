"""The `[codex]` section of the settings."""

from typing import Literal

from ...config import Section


class CodexOptions(Section):
    tools: Literal["auto", "namespaced", "plain"] = "auto"
    connectors: bool = False
    trust_projects: bool = False
