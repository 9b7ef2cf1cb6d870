import pytest

from tests.engine.helpers import ScriptedTurn


@pytest.fixture
def play():
    """Start a scripted turn. This is a fixture so that a test can also be run on a mutant."""
    return ScriptedTurn
