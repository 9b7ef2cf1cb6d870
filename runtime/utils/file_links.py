"""Shortens the links to local files that coding models write, as in `[app.py](/srv/app.py)`."""

import re

# Code comes first, so that a link inside it is matched as part of the code and stays as it is.
_CODE_OR_LINK = re.compile(
    r"""
      ^[ \t>]*+(?P<fence>`{3,}+(?![^\n]*`)|~{3,}+) (?s:.*?) (?:^[ \t>]*+(?P=fence)|\Z)
    | (?<!`)(?P<ticks>`++) [^\n]{0,2000}? (?<!`)(?P=ticks)(?!`)
    | (?<![\\!\w\]]) \[(?P<label>[^\[\]\n]{0,200}+)\]
      \( (?: <(?P<quoted>[^<>`\n]{1,500}+)> | (?P<bare>(?:[^()`\n]|\([^()`\n]*+\)){1,500}+) ) \)
    """,
    re.VERBOSE | re.MULTILINE,
)
_LINE_NUMBER = re.compile(r"(:\d+|#L\d+)[-:\dLC]*$")


def shorten_file_links(text: str, folder: str) -> str:
    """Replace each link to a file in `folder` by its relative path, as code.

    A chat cannot open such a link. Its label stays only if it says more than the path does.
    """
    prefix = folder.rstrip("/") + "/"
    if prefix == "/" or prefix not in text:
        return text

    def shorten(match: re.Match[str]) -> str:
        target = (match["quoted"] or match["bare"] or "").removeprefix("file://")
        if not (target.startswith(prefix) and (path := target.removeprefix(prefix))):
            return match[0]
        name = _LINE_NUMBER.sub("", match["label"].strip("`"))
        if not name or f"/{_LINE_NUMBER.sub('', target)}".endswith(f"/{name}"):
            line = _LINE_NUMBER.search(path) or _LINE_NUMBER.search(match["label"].strip("`"))
            return f"`{_LINE_NUMBER.sub('', path)}{line[0] if line else ''}`"
        return f"{match['label']} (`{path}`)"

    return _CODE_OR_LINK.sub(shorten, text)
