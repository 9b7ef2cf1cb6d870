import re
import tomllib

import pytest

from tests.doc_examples import DOCS

PAGES = ["guides/events.md", "guides/mcp-sources.md", "reference/events.md", "reference/jobs.md"]


@pytest.fixture
def example():
    """Return the code block of the pages on events that contains some words. TOML is parsed."""

    def find(words):
        pages = "".join((DOCS / page).read_text("utf-8") for page in PAGES)
        blocks = re.findall(r"```(\w+)\n(.*?)\n```", pages, re.DOTALL)
        [(language, text)] = [block for block in blocks if words in block[1]]
        return tomllib.loads(text) if language == "toml" else text

    return find
