"""Implements `lastword turns export --scenario`, which writes a recorded turn as a scenario."""

from typing import Any

import tomlkit

from ..runtime import message_tool
from ..runtime.jobs import schedule_tool
from ..runtime.memory import tool as remember_tool
from ..runtime.store.reports.history import TurnDetail
from ..runtime.store.timeline import TurnEventKind
from ..runtime.utils.errors import LastwordError

_HEADING = (
    "# The expectations say what the model did. Change them to what it should do, and add `says`.\n"
    "# Earlier turns, attachments, commands and input that came mid-turn are left out.\n\n"
)


def as_scenario(detail: TurnDetail) -> str:
    """Return a scenario file with a turn's opening input, and its tools' first results."""
    turn = detail.turn
    if not turn.ended_at:
        raise LastwordError(f"Turn {turn.id} is still under way. Export it once it has ended.")
    handed = [event.data for event in detail.events_of(TurnEventKind.INPUT)]
    opening = {data["inbox_id"] for data in handed if data["how"] == "start"}
    inputs = [row for row in detail.inputs if row.id in opening and row.text.strip()]
    if not inputs or inputs[0].text.lstrip().startswith("/"):
        raise LastwordError(f"Turn {turn.id} did not begin with text that a scenario can send.")
    is_message = any(row.addressed for row in inputs)
    tools = _first_results(detail)
    expect: dict[str, Any] = {"calls": [*tools]}
    if turn.outcome == "silent" and not is_message:
        expect["silent"] = True
    scenario = {
        "name": f"turn-{turn.id}",
        "message" if is_message else "event": "\n\n".join(row.text for row in inputs),
        "tools": {name: {"result": result} for name, result in tools.items()},
        "expect": expect,
    }
    return _HEADING + tomlkit.dumps({"scenario": [scenario]})


def _first_results(detail: TurnDetail) -> dict[str, str]:
    """Return the first successful result of each of the bot's own tools that the turn called."""
    names: dict[str, str] = {}
    results: dict[str, str] = {}
    for event in detail.events_of(TurnEventKind.CALL, TurnEventKind.RESULT):
        data = event.data
        if event.kind == TurnEventKind.RESULT:
            if data["ok"] and data["call"] in names:
                results.setdefault(names[data["call"]], data.get("text") or "")
        elif data["namespace"] == message_tool.NAMESPACE and data["name"] not in (
            message_tool.NAME,
            schedule_tool.NAME,
            remember_tool.NAME,
        ):
            names[data["call"]] = data["name"]
    return results
