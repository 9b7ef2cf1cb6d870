"""The `[codex]` section of the settings."""

from runtime.support.options import Section


class CodexOptions(Section):
    connectors: bool = False
    trust_projects: bool = False
