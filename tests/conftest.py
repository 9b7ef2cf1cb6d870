import pytest

from runtime.support import secrets


@pytest.fixture(autouse=True)
def own_secrets(monkeypatch):
    """A secret is masked in the whole process, so one test's must not reach the next."""
    monkeypatch.setattr(secrets, "_known", [*secrets._known])
    monkeypatch.setattr(secrets, "_followed", {**secrets._followed})
