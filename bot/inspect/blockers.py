"""Works out from an open turn's timeline what the turn is waiting for."""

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
    what: str  # a phrase that completes "the turn waits for"
    seconds: float
    background: Sequence[str]  # the steps that still run in the background


def waits_for(detail: TurnDetail) -> Wait:
    """Return what an open turn is waiting for, and how long it has waited."""
    unfinished: dict[tuple[str, object], TurnEventRow] = {}
    # Work that began before this event blocks nothing, since the model has moved on.
    last_request = 0
    what, since = "the agent to start on it", detail.turn.started_at
    responded = False  # The model has answered, and the agent is carrying out the response.
    for event in detail.events:
        key = event.kind.partition(".")[0], event.data.get("id", event.data.get("call"))
        if event.kind in _STARTS:
            unfinished[key] = event
        elif event.kind in _ENDS:
            if (start := unfinished.pop(key, None)) and start.id > last_request:
                what, since, responded = "the model", event.at, False
        elif event.kind == TurnEventKind.REQUEST:
            last_request, what, since, responded = event.id, "the model", event.at, False
        elif event.kind == TurnEventKind.RESPONSE:
            since, responded = event.at, True
        elif event.kind == TurnEventKind.USAGE:
            responded = False
        elif event.kind == TurnEventKind.ERROR and event.data["will_retry"]:
            responded = False
            what = f"the model, which is asked again after “{one_line(event.data['detail'], 80)}”"
        elif event.kind in (TurnEventKind.DIED, TurnEventKind.RESTARTED):
            unfinished.clear()
            what, since = "the agent to start again", event.at
            responded = False

    left_behind = [start for start in unfinished.values() if start.id < last_request]
    background = [
        _describe(start) for start in left_behind if start.kind == TurnEventKind.STEP_STARTED
    ]
    blocking = [
        start for start in unfinished.values() if start.id > last_request or _is_approval(start)
    ]
    if blocking:
        event = max(blocking, key=lambda start: (start.kind == TurnEventKind.ASKED, start.id))
        what, since = _describe(event), event.at
    elif responded:
        # Codex reports no step when the model waits for a command that it left running.
        what, background = " or ".join(background) or "an earlier command or a script", []
    what, since = _stuck_send(detail) or (what, since)
    return Wait(what, max(0, detail.until - from_timestamp(since)), background)


def _stuck_send(detail: TurnDetail) -> tuple[str, str] | None:
    """Describe the delivery that blocks the turn, if any, and return when it was queued."""
    for send in detail.deliveries:
        if not send.settled_at and (send.intent != "progress" or send.error):
            kind = send.intent.replace("cross_chat", "send")
            cause = f" ({one_line(send.error)})" if send.error else ""
            return f"{channel_name(send.target)} to take its {kind}{cause}", send.created_at
    return None


def _is_approval(event: TurnEventRow) -> bool:
    return event.kind == TurnEventKind.ASKED and event.data["kind"] == "approval"


def _describe(event: TurnEventRow) -> str:
    data = event.data
    if event.kind == TurnEventKind.CALL:
        return one_line(f"the tool {data['namespace']}.{data['name']}", 80)
    if event.kind == TurnEventKind.ASKED and not data["text"]:
        return "a person's answer"
    if event.kind == TurnEventKind.ASKED:
        from .html import as_plain  # only a question needs the Markdown parser

        return f"a person to answer “{one_line(as_plain(data['text']), 120)}”"
    return f"“{one_line(data['text'], 80)}”" if data["text"] else f"a {data['kind']}"
