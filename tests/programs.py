"""Tests that need a program which `uv sync` does not install."""

import os

import pytest


def require(found, name, how):
    """Skips the test with a line that says how to get it. With NO_SKIPS set, as in CI, it fails."""
    __tracebackhide__ = True
    if not found:
        (pytest.fail if os.environ.get("NO_SKIPS") else pytest.skip)(f"Needs {name}: {how}")
