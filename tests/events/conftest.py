import re
import tomllib

import pytest

from tests.doc_examples import DOCS

PAGE = DOCS / "guides/events.md"


@pytest.fixture
def example():
    """Return the code block of docs/guides/events.md that contains some words. TOML is parsed."""

    def find(words):
        blocks = re.findall(r"```(\w+)\n(.*?)\n```", PAGE.read_text("utf-8"), re.DOTALL)
        [(language, text)] = [block for block in blocks if words in block[1]]
        return tomllib.loads(text) if language == "toml" else text

    return find
