"""The `[codex]` section of the settings."""

from runtime.protocols.options import Section


class CodexOptions(Section):
    connectors: bool = False
    trust_projects: bool = False
