"""Removes the citation markers that some models write for ChatGPT's own display."""

import json
import re

# U+E200, a kind such as `cite`, fields that each follow a U+E202, and U+E201.
_MARKER = r"\ue200(?P<kind>[a-z_]++)(?P<fields>\ue202[^\ue200\ue201]*+)?\ue201"
# The same with its end missing: only the ids of sources are taken, and no text after them.
_CUT_OFF = r"\ue200[a-z_]++(?:\ue202(?:turn[0-9]++[a-z]++[0-9]++)?+)++"
# The older form, such as 【4:0†source】.
_BRACKETED = r"【(?:[0-9:]++|turn[0-9a-z]++|F:[^【】†\n]++)†[^【】\n]*+】"
_ANY = re.compile(f"{_MARKER}|{_CUT_OFF}|{_BRACKETED}")
# U+E203 and U+E204 go around the words that a citation supports, and U+E206 closes the group.
_CITED = re.compile(r"\ue203([^\ue203\ue204]*+)\ue204\ue206?")
_ENTITY_NAME = re.compile(r'\[\s*"[^"]*",\s*("(?:[^"\\]|\\.)*+")')


def strip_citations(text: str) -> str:
    """Remove the markers from text. Lone private-use characters stay, since icon fonts use them."""
    kept: list[str] = []
    start = 0
    for marker in _ANY.finditer(text):
        before, start = text[start : marker.start()], marker.end()
        words = _words_in(marker)
        # "It rains <marker>." must not become "It rains ."
        if not words and before.strip() and not text[start : start + 1].isalnum():
            before = before.removesuffix(" ")
        kept += [before, words]
    return _CITED.sub(r"\1", "".join(kept) + text[start:])


def _words_in(marker: re.Match[str]) -> str:
    """Return the name or link in one of the model's citation markers. Most hold neither."""
    fields = (marker["fields"] or "").split("\ue202")[1:]
    if marker["kind"] == "url" and fields:
        is_address = len(fields) > 1 and fields[1].startswith(("http://", "https://"))
        return f"{fields[0]} ({fields[1]})" if is_address else fields[0]
    if marker["kind"] == "entity" and fields and (name := _ENTITY_NAME.match(fields[0])):
        try:
            return str(json.loads(name[1]))
        except ValueError:
            return name[1][1:-1]
    return ""
