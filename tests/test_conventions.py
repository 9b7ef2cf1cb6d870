"""Enforces two rules of CONTRIBUTING.md: no test sleeps, and none imports another test module."""

import ast
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
SLEEPS = {"anyio.sleep", "asyncio.sleep", "time.sleep"}
MAY_SLEEP = (
    "polling.py",
    "simulation/",  # its event loop runs in virtual time
    "events/servers/",  # programs that imitate slow MCP servers
    "inspection/screenshot.py",  # not a test: it takes a picture for the docs
)


def dotted_names(source):
    """Yield each name that the source imports, and each attribute that it reads from a name."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import(names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module, names, level):
                package = ".".join(filter(None, ["tests" if level else None, module]))
                yield from (f"{package}.{alias.name}" for alias in names)
            case ast.Attribute(ast.Name(name), attribute):
                yield f"{name}.{attribute}"


def sleeps(source):
    return any(name in SLEEPS for name in dotted_names(source))


def imports_test_module(source):
    return any(name.startswith("tests.") and ".test_" in name for name in dotted_names(source))


def files_where(breaks_rule):
    files = (path for path in TESTS.rglob("*.py") if breaks_rule(path.read_text("utf-8")))
    return sorted(path.relative_to(TESTS).as_posix() for path in files)


def test_no_test_sleeps():
    offenders = [name for name in files_where(sleeps) if not name.startswith(MAY_SLEEP)]
    assert offenders == [], "Use a Gate, chat.until, the kit's clock or tests/polling.py."


def test_no_test_imports_another_test_module():
    assert files_where(imports_test_module) == [], "Move what they share to a helpers.py."


@pytest.mark.parametrize(
    ("rule", "source", "is_broken"),
    [
        (sleeps, "time.sleep(1)", True),
        (sleeps, "from asyncio import sleep", True),
        (sleeps, "clock.sleep(1)", False),
        (imports_test_module, "from tests.e2e.test_files import write", True),
        (imports_test_module, "from tests.e2e import test_files", True),
        (imports_test_module, "from .test_files import write", True),
        (imports_test_module, "from aiohttp.test_utils import TestServer", False),
    ],
)
def test_the_rules_recognize_a_violation(rule, source, is_broken):
    assert rule(source) is is_broken
