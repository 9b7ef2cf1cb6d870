"""Implements `lastword turns export`, which writes a recorded turn as a pytest file.

Recorded text enters the generated source only through `repr`, so it cannot become code.
"""

import ast
from itertools import groupby

from ..runtime.store.reports.history import TurnDetail
from ..runtime.utils.errors import LastwordError
from . import __all__ as kit_names
from .replay import Replay

_WIDTH = 96


def as_test(detail: TurnDetail, *, run_commands: bool = False) -> str:
    """Return the source of a test that replays a finished turn."""
    turn = detail.turn
    if not turn.ended_at or not all(delivery.settled_at for delivery in detail.deliveries):
        raise LastwordError(f"Turn {turn.id} is still under way. Export it once it has ended.")
    replay = Replay(detail, run_commands=run_commands)
    faults = [
        _format_list("chat.fail(", [*_collapse_repeats(planned), *options], ")")
        for options, planned in replay.faults()
    ]
    assertions = [
        _format_list(f"assert {what} == [", items, "]") for what, items in replay.expected()
    ]
    paragraphs = [
        [f"# Not replayed: {what}." for what in sorted(replay.left_out)],
        [*replay.setup, _format_list("chat.model.will(", replay.steps, ")"), *faults],
        [*replay.actions, "turn = await chat.turn_of(first)"],
        [
            *assertions,
            f"assert turn.outcome == {turn.outcome!r}",
            f"assert turn.released_by {'==' if turn.released_by else 'is'} {turn.released_by!r}",
        ],
    ]
    body = "\n\n".join("\n".join(f"    {line}" for line in lines) for lines in paragraphs if lines)
    test = f"async def test_turn_{turn.id}(chat):\n{body}\n"
    used = {node.id for node in ast.walk(ast.parse(test)) if isinstance(node, ast.Name)}
    imports = ["from unittest.mock import ANY"] if "ANY" in used else []
    imports.append(f"from lastword.testing import {', '.join(sorted(used & {*kit_names}))}")
    title = f'"""Replays turn {turn.id}. Written by `lastword turns export`."""'
    return "\n\n".join([title, *imports]) + f"\n\n\n{test}"


def _format_list(opening: str, items: list[str], closing: str) -> str:
    """Join the items between `opening` and `closing`, on one line if they fit."""
    line = opening + ", ".join(items) + closing
    if len(line) <= _WIDTH:
        return line
    return opening + "".join(f"\n        {item}," for item in items) + f"\n    {closing}"


def _collapse_repeats(faults: list[str]) -> list[str]:
    """Write more than three equal faults in a row as one expression."""
    runs = ((fault, len(list(run))) for fault, run in groupby(faults))
    return [x for fault, n in runs for x in ([f"*[{fault}] * {n}"] if n > 3 else [fault] * n)]
