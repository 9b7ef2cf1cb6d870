"""Telegram turns each tab into one space, so code that needs its tabs also goes as a file."""

import re

from ..markdown import parser

# In these, spaces indent as well as tabs do. Any other language may be one where they do not.
_INDENTS_FREELY = re.compile(
    r"c|c\+\+|cpp|cs|csharp|css|dart|gdscript|go|golang|html|java|javascript|js|json|jsx|kotlin|lua"
    r"|php|py|python|rb|rs|ruby|rust|scala|scss|sql|swift|ts|tsx|typescript|xml|zig"
)
_BETWEEN_WORDS = re.compile(r"\S *\t")
_NAMES = {
    **dict.fromkeys(("make", "makefile", "mk"), "Makefile"),
    **dict.fromkeys(("diff", "patch"), "changes.diff"),
    **dict.fromkeys(("sh", "bash", "shell"), "script.sh"),
    "tsv": "data.tsv",
}


def files(source: str) -> list[tuple[str, str]]:
    """The name and the exact content of each code block that spaces would break."""
    found = []
    for token in parser.blocks(source):
        if token.type in ("fence", "code_block") and "\t" in token.content.rstrip():
            language = token.info.strip().lower().partition(" ")[0]
            if not _INDENTS_FREELY.fullmatch(language) or _BETWEEN_WORDS.search(token.content):
                found.append((_NAMES.get(language, "code.txt"), token.content))
    return list(dict.fromkeys(found))
