"""Skips tests that need a program which `uv sync` does not install."""

import os

import pytest


def require(found, name, how):
    """Skip the test, saying how to get the missing program. With NO_SKIPS set, as in CI, fail."""
    __tracebackhide__ = True
    if not found:
        (pytest.fail if os.environ.get("NO_SKIPS") else pytest.skip)(f"Needs {name}: {how}")
