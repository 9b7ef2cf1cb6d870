import pytest

from tests.engine.helpers import Play


@pytest.fixture
def play():
    """A fixture, so that test_rules_are_needed.py can pass a bent machine's in its place."""
    return Play
