"""Checks the rules of the architecture that import-linter cannot express."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
AGENTS = [folder.name for folder in (ROOT / "runtime/agents").glob("[a-z]*/")]
CHANNELS = [module.parent.name for module in (ROOT / "bot/channels").glob("*/channel.py")]

# These contain the name of a channel or an agent, but mean something else.
HOMONYMS = re.compile("TerminalEvent|terminal_release|GIT_TERMINAL_PROMPT|notifications/claude/")
# The owners' notice about reminders names this setting.
ADVICE = '`codex.tools = "guided"`'
# One script stands in front of the `bwrap` of both agents, and has to tell them apart. A checkpoint
# has to know the files that either agent's sandbox leaves in a workspace.
SANDBOX_FILES = [
    ROOT / "runtime/workspace" / name for name in ("isolation/wrapper.py", "placeholders.py")
]


def effective_text(path):
    """Return a prompt's text, or a module's code without its comments and docstrings."""
    text = path.read_text("utf-8")
    if path.suffix != ".py":
        return text.replace(ADVICE, "")
    tree = ast.parse(text)
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = ""
    return ast.unparse(tree)


@pytest.mark.slow
def test_the_engines_code_and_the_shared_prompts_name_no_channel_and_no_agent():
    assert "codex" in AGENTS and "telegram" in CHANNELS
    names = re.compile("|".join([*AGENTS, *CHANNELS]), re.IGNORECASE)
    shared = [
        path
        for path in (*ROOT.glob("runtime/**/*.py"), *ROOT.glob("prompts/*.md"))
        if not {path.stem, *path.relative_to(ROOT).parts} & set(AGENTS)
        and path not in SANDBOX_FILES
    ]
    assert len(shared) > 50
    found = {
        str(path.relative_to(ROOT)): names.findall(HOMONYMS.sub("", effective_text(path)))
        for path in shared
    }
    assert {path: words for path, words in found.items() if words} == {}
