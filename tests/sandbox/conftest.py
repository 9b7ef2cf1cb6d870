"""Fixtures for the sandbox tests: a home with made-up credentials, and a guest."""

import pytest

from tests.cli.conftest import stage  # noqa: F401
from tests.sandbox.helpers import CREDENTIALS, write


@pytest.fixture
def home(chat):
    """The home folder of the bot's user, with made-up credentials and a private note."""
    folder = chat.folder / "home"
    for name in (*CREDENTIALS, "notes/diary.txt"):
        write(folder / name, f"made-up secret of {name}\n")
    return folder


@pytest.fixture
def guest(chat):
    gus = chat.user("Gus")
    chat.configure(access={"guests": [f"telegram:{gus.id}"]})
    return gus
