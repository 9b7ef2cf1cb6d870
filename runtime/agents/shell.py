"""How any agent's shell commands are shown."""

import re

COMMIT = re.compile(r"(?<![\w.-])git\s[^;&|\n]{0,300}?(?<!\S)commit(?![\w-])")
OUTPUT_CHARS = 2_000  # from the end of what a command printed
_LABEL_CHARS = 80


def label(line: str) -> str:
    return line if len(line) <= _LABEL_CHARS else f"{line[:_LABEL_CHARS]}…"
