"""Finds the bot's own mention in a message, in the forms that clients write."""

import re

from .client import Json


def names(user: str, text: str, content: Json) -> bool:
    """Return whether the message mentions the user."""
    mentions = content.get("m.mentions")
    listed = mentions.get("user_ids") if isinstance(mentions, dict) else None
    if isinstance(listed, list) and user in listed:
        return True
    written = f"{text} {content.get('formatted_body', '')}"
    return bool(re.search(rf"{_id(user)}(?![\w-]|\.\w)", written))


def without_leading(text: str, user: str, name: str) -> str:
    """Element X writes a Markdown link, and other clients the id or the display name."""
    plain = rf"(?:{re.escape(user)}|@?{re.escape(name)})(?:[:,]?\s+|[:,](?=!))"
    return re.sub(rf"\A\s*(?:{_link(user)}[:,]?\s*|{plain})", "", text)


def without_trailing(text: str, user: str, name: str, content: Json) -> str:
    """The display name counts only as a link, since it may be a command's argument."""
    forms = [_link(user), re.escape(user)]
    if str(content.get("formatted_body")).rstrip().endswith(f"{name}</a>"):
        forms.append(f"@?{re.escape(name)}")
    return re.sub(rf"\s(?:{'|'.join(forms)})\Z", "", text.rstrip())


def _link(user: str) -> str:
    return rf"\[(?:\\.|[^\]\\\n]){{0,300}}\]\(https://matrix\.to/#/{_id(user)}(?:\?[^\s)]*)?\)"


def _id(user: str) -> str:
    """Return a pattern for the id, of which a link may percent-encode any character."""
    return "".join(f"(?:{re.escape(char)}|(?i:%{ord(char):02x}))" for char in user)
