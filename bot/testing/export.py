"""Writes a recorded turn as a pytest file. Recorded text gets into it only through `repr`."""

import ast
from itertools import groupby

from ..runtime.store.reports.history import TurnDetail
from ..runtime.utils.errors import LastwordError
from . import __all__ as kit_names
from .replay import Replay

_WIDTH = 96


def as_test(story: TurnDetail, *, run_commands: bool = False) -> str:
    turn = story.turn
    if not turn.ended_at or not all(each.settled_at for each in story.deliveries):
        raise LastwordError(f"Turn {turn.id} is still under way. Export it once it has ended.")
    replay = Replay(story, run_commands=run_commands)
    faults = [
        _listed("chat.fail(", [*_folded(each), *options], ")") for options, each in replay.faults()
    ]
    seen = [_listed(f"assert {what} == [", items, "]") for what, items in replay.expected()]
    paragraphs = [
        [f"# Not replayed: {each}." for each in sorted(replay.left_out)],
        [*replay.setup, _listed("chat.model.will(", replay.steps, ")"), *faults],
        [*replay.actions, "turn = await chat.turn_of(first)"],
        [
            *seen,
            f"assert turn.outcome == {turn.outcome!r}",
            f"assert turn.released_by {'==' if turn.released_by else 'is'} {turn.released_by!r}",
        ],
    ]
    body = "\n\n".join("\n".join(f"    {line}" for line in each) for each in paragraphs if each)
    test = f"async def test_turn_{turn.id}(chat):\n{body}\n"
    used = {node.id for node in ast.walk(ast.parse(test)) if isinstance(node, ast.Name)}
    imports = ["from unittest.mock import ANY"] if "ANY" in used else []
    imports.append(f"from lastword.testing import {', '.join(sorted(used & {*kit_names}))}")
    title = f'"""Replays turn {turn.id}. Written by `lastword turns export`."""'
    return "\n\n".join([title, *imports]) + f"\n\n\n{test}"


def _listed(opening: str, items: list[str], closing: str) -> str:
    line = opening + ", ".join(items) + closing
    if len(line) <= _WIDTH:
        return line
    return opening + "".join(f"\n        {item}," for item in items) + f"\n    {closing}"


def _folded(faults: list[str]) -> list[str]:
    """A long outage is one line."""
    runs = ((fault, len(list(run))) for fault, run in groupby(faults))
    return [x for fault, n in runs for x in ([f"*[{fault}] * {n}"] if n > 3 else [fault] * n)]
