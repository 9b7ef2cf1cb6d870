"""Reads code blocks from the docs, so that tests can run them."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def examples(page, language):
    """Return the code blocks of one language on a page under docs/."""
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
