import re

from lastword.testing import tool


def remember(text=None, **arguments):
    return tool("remember", text=text, **arguments)


def stored(chat):
    """Return the entries that are on disk, of all people."""
    return [text for row in chat.rows("SELECT * FROM memories") for text in row.entries]


def given(request):
    """Return the entries that are new in a model request."""
    return re.findall("<remembered>(.*?)</remembered>", request.news)


def announcements(person):
    return [text for text in person.texts if text.startswith(("Saved to my", "Removed from my"))]
