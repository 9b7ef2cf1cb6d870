"""Works out from an open turn's records what it is waiting for."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..formatting import channel_name, one_line
from ..runtime.store.reports.history import TurnDetail
from ..runtime.store.tables import TurnEventRow
from ..runtime.store.timeline import TurnEventKind
from ..runtime.utils.clock import from_timestamp

_STARTS = (TurnEventKind.STEP_STARTED, TurnEventKind.ASKED, TurnEventKind.CALL)
_ENDS = (TurnEventKind.STEP_FINISHED, TurnEventKind.ANSWERED, TurnEventKind.RESULT)


@dataclass(frozen=True, slots=True)
class Wait:
    what: str  # follows "waits for"
    seconds: float
    background: Sequence[str]  # the steps that the model has gone on without


def waits_for(story: TurnDetail) -> Wait:
    unfinished: dict[tuple[str, object], TurnEventRow] = {}
    passed = 0  # what began before this event holds up nothing, since the model has gone on
    what, since = "the agent to start on it", story.turn.started_at
    for event in story.events:
        key = event.kind.partition(".")[0], event.data.get("id", event.data.get("call"))
        if event.kind in _STARTS:
            unfinished[key] = event
        elif event.kind in _ENDS:
            if (start := unfinished.pop(key, None)) and start.id > passed:
                what, since = "the model", event.at
        elif event.kind == TurnEventKind.REQUEST:
            passed, what, since = event.id, "the model", event.at
        elif event.kind == TurnEventKind.ERROR and event.data["will_retry"]:
            what = f"the model, which is asked again after “{one_line(event.data['detail'], 80)}”"
        elif event.kind in (TurnEventKind.DIED, TurnEventKind.RESTARTED):
            unfinished.clear()
            what, since = "the agent to start again", event.at

    left = [each for each in unfinished.values() if each.id < passed]
    background = [_name(each) for each in left if each.kind == TurnEventKind.STEP_STARTED]
    holding = [each for each in unfinished.values() if each.id > passed or _is_approval(each)]
    if holding:
        event = max(holding, key=lambda each: (each.kind == TurnEventKind.ASKED, each.id))
        what, since = _name(event), event.at
    what, since = _stuck_send(story) or (what, since)
    return Wait(what, max(0, story.until - from_timestamp(since)), background)


def _stuck_send(story: TurnDetail) -> tuple[str, str] | None:
    for send in story.deliveries:
        if not send.settled_at and (send.intent != "progress" or send.error):
            kind = send.intent.replace("cross_chat", "send")
            cause = f" ({one_line(send.error)})" if send.error else ""
            return f"{channel_name(send.target)} to take its {kind}{cause}", send.created_at
    return None


def _is_approval(event: TurnEventRow) -> bool:
    return event.kind == TurnEventKind.ASKED and event.data["kind"] == "approval"


def _name(event: TurnEventRow) -> str:
    data = event.data
    if event.kind == TurnEventKind.CALL:
        return one_line(f"the tool {data['namespace']}.{data['name']}", 80)
    if event.kind == TurnEventKind.ASKED:
        from .html import as_plain  # only a question needs the Markdown parser

        return f"a person to answer “{one_line(as_plain(data['text']), 120)}”"
    return f"“{one_line(data['text'], 80)}”" if data["text"] else f"a {data['kind']}"
