"""What import-linter cannot hold."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
AGENTS = [each.name for each in (ROOT / "runtime/agents").glob("[a-z]*/")]
CHANNELS = [each.parent.name for each in (ROOT / "bot/channels").glob("*/channel.py")]


def test_the_engine_and_the_shared_prompts_name_no_channel_and_no_agent():
    assert "codex" in AGENTS and "telegram" in CHANNELS
    # The timeline's "terminal_release" is about the end of a turn, and MCP has a method
    # "notifications/claude/channel".
    names = re.compile(
        f"(?<!notifications/)(?:{'|'.join([*AGENTS, *CHANNELS])})(?!_release)", re.IGNORECASE
    )
    shared = [
        path
        for path in (*ROOT.glob("runtime/**/*.py"), *ROOT.glob("prompts/*.md"))
        if not {path.stem, *path.relative_to(ROOT).parts} & set(AGENTS)
    ]
    assert len(shared) > 50
    found = {str(path.relative_to(ROOT)): names.findall(path.read_text("utf-8")) for path in shared}
    assert {path: words for path, words in found.items() if words} == {}
