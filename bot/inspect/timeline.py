"""Turns a turn's records into timeline entries, which both the terminal and the page show."""

import json
from collections import Counter
from dataclasses import dataclass, field
from textwrap import fill
from typing import Any

from ..formatting import api_price, count, duration, one_line, tokens
from ..runtime.approvals.card import DENY
from ..runtime.store.reports.history import TurnDetail
from ..runtime.store.tables import DeliveryRow, InboxRow, TurnEventRow
from ..runtime.store.timeline import TurnEventKind
from ..runtime.utils.clock import from_timestamp
from ..runtime.utils.console import visible
from ..runtime.utils.text import without_escape_codes
from .summary import verdict

_TEXT_LINES = 12
_TEXT_CHARS = 1200
_UNREPORTED_S = 1  # a shorter gap after a response is the agent's own overhead

_RUNS = {
    "start": "Handed to the agent",
    "reminder": "The agent ended with no final, so the model was reminded",
    "recovery": "The thread was resumed",
}
_INTERRUPTIONS: dict[str, str] = {
    TurnEventKind.DIED: "The agent exited",
    TurnEventKind.STALLED: "The agent showed no sign of life",
    TurnEventKind.RESTARTED: "Lastword restarted and found the turn open",
}
_ATTEMPTS = {
    "never_left": "never left",
    "flood_wait": "flood wait",
    "unreachable": "chat unreachable",
    "lost": "response lost",
    "server_error": "server error",
    "crash": "cut off by a crash",
}
_IN_DOUBT = ("lost", "server_error", "crash")


@dataclass(slots=True)
class TimelineEntry:
    """One line of a timeline, such as an input, a model request, a tool call or a send."""

    lane: str  # input, model, tool, ask, send, down or turn
    start: float
    end: float | None  # None while it is unfinished
    title: str
    note: str = ""
    text: str = ""  # people's, the model's or a command's own words
    tone: str = "plain"  # or good, warn, bad
    attempts: list["TimelineEntry"] = field(default_factory=list)
    key: str = ""  # identifies the entry across refreshes of an open turn
    is_prose: bool = False  # prose may use Unicode direction marks, unlike code


def entries(detail: TurnDetail) -> list[TimelineEntry]:
    builder = _TimelineBuilder(detail)
    for event in detail.events:
        builder.read(event)
    return builder.finish(detail.until)


def as_text(detail: TurnDetail) -> str:
    """Format a turn's whole timeline for `lastword turns show`."""
    turn = detail.turn
    began = from_timestamp(turn.started_at)
    state = "open"
    if turn.ended_at:
        state = f"{turn.outcome} in {duration(from_timestamp(turn.ended_at) - began)}"
    requests = count(turn.model_requests, "model request")
    used = tokens(turn.input_tokens, turn.cached_input_tokens, turn.output_tokens)
    lines = [
        one_line(f"Turn {turn.id} in {turn.conversation}: {state}"),
        one_line(f"Started {turn.started_at} UTC, {turn.delivery}, {turn.model or 'no model yet'}"),
        ", ".join(filter(None, [requests, used, api_price(detail.cost_usd)])),
        "",
    ]
    for entry in entries(detail):
        lines += _lines(entry, entry.lane, began)
        for attempt in entry.attempts:
            lines += _lines(attempt, "", began)
    return "\n".join([*lines, "", fill(verdict(detail), 100, break_long_words=False)])


def _lines(entry: TimelineEntry, lane: str, began: float) -> list[str]:
    took = "unfinished" if entry.end is None else duration(entry.end - entry.start)
    facts = one_line(entry.title) + (f": {one_line(entry.note, 400)}" if entry.note else "")
    head = f"{entry.start - began:9.3f}  {lane:5}  {'' if lane else '  '}{facts}"
    shown = "\n".join(entry.text[:_TEXT_CHARS].split("\n")[:_TEXT_LINES])
    # The bar keeps quoted text from passing for a line of the timeline.
    quoted = [f"{'':18}│ {line}".rstrip() for line in visible(shown).split("\n") if shown]
    if left := len(entry.text) - len(shown):
        quoted.append(f"{'':18}… {count(left, 'more character')} in --json")
    return [head if took == "0 ms" else f"{head} [{took}]", *quoted]


class _TimelineBuilder:
    """Reads a turn's events in order, and pairs each start with its end to make an entry."""

    def __init__(self, detail: TurnDetail) -> None:
        self._inputs = {row.id: row for row in detail.inputs}
        self._unqueued = list(detail.deliveries)
        self._sends = {row.id: (row, _send(row, detail)) for row in detail.deliveries}
        self._entries: list[TimelineEntry] = []
        self._open: dict[tuple[str, object], TimelineEntry] = {}
        self._run: TimelineEntry | None = None  # lasts until the agent first does something
        self._request: TimelineEntry | None = None
        self._requests = 0
        # The time after a response that has started no step or call. See `_add_unreported_work`.
        self._unreported: TimelineEntry | None = None
        self._request_has_work = False
        self._last_record = from_timestamp(detail.turn.started_at)
        self._tries: Counter[tuple[int, int]] = Counter()  # by delivery and part
        # The work that waits for each open approval, by the approval's id.
        self._approvals: dict[object, TimelineEntry | None] = {}
        self._not_allowed: dict[str, str] = {}  # by that work's key

    def read(self, event: TurnEventRow) -> None:
        at = from_timestamp(event.at)
        self._queue_sends(before=at)
        known = len(self._entries)
        self._read(event.kind, at, event.data)
        for entry in self._entries[known:]:
            entry.key = entry.key or f"event-{event.id}"
        if event.data.get("result") != "crash":  # That is recorded only at the next start.
            self._last_record = at

    def _read(self, kind: str, at: float, data: dict[str, Any]) -> None:
        match kind:
            case TurnEventKind.INPUT:
                if row := self._inputs.get(data["inbox_id"]):
                    self._entries.append(_input(row, at, data["how"]))
            case TurnEventKind.RUN:
                tone = "plain" if data["reason"] == "start" else "warn"
                self._model_answered(at)
                self._run = TimelineEntry("turn", at, None, _RUNS[data["reason"]], tone=tone)
                self._entries.append(self._run)
            case (
                TurnEventKind.REQUEST
                | TurnEventKind.RESPONSE
                | TurnEventKind.USAGE
                | TurnEventKind.PROSE
                | TurnEventKind.ERROR
            ):
                self._model(kind, at, data)
            case TurnEventKind.CALL | TurnEventKind.RESULT:
                self._call(kind, at, data)
            case TurnEventKind.STEP_STARTED | TurnEventKind.STEP_FINISHED:
                self._step(kind, at, data)
            case TurnEventKind.ASKED | TurnEventKind.ANSWERED:
                self._request_to_person(kind, at, data)
            case TurnEventKind.ATTEMPT:
                if data["delivery_id"] in self._sends:
                    delivery, send = self._sends[data["delivery_id"]]
                    self._tries[part := (delivery.id, data["part"])] += 1
                    send.attempts.append(_attempt(delivery, self._tries[part], at, data))
            case TurnEventKind.DIED | TurnEventKind.STALLED:
                self._cut_off(at)
                self._entries.append(
                    TimelineEntry("turn", at, at, _INTERRUPTIONS[kind], tone="bad")
                )
            case TurnEventKind.RESTARTED:
                # Nothing records the moment of a kill, so work counts only up to its last record.
                self._cut_off(self._last_record)
                title, note = _INTERRUPTIONS[kind], "counted from the turn's last record"
                self._entries.append(TimelineEntry("down", self._last_record, at, title, note))
            case TurnEventKind.QUEUED:
                title = "Waited for a worker"
                self._entries.append(
                    TimelineEntry("turn", at, at, title, text=data["notice"], tone="warn")
                )
            case TurnEventKind.PLACED:
                note = f"moved from {data['moved_from']}" if data["moved_from"] else ""
                title, tone = f"On the worker {data['worker']}", "warn" if note else "plain"
                self._entries.append(TimelineEntry("turn", at, at, title, note, tone=tone))
            case TurnEventKind.RELEASE:
                self._entries.append(TimelineEntry("turn", at, at, "Released", data["released_by"]))
            case TurnEventKind.ENDED:
                self._cut_off(at)
                tone = {"answered": "good", "failed": "bad"}.get(data["outcome"], "plain")
                error = data.get("error") or ""
                self._entries.append(
                    TimelineEntry("turn", at, at, "Ended", data["outcome"], error, tone)
                )
            case _:
                self._entries.append(TimelineEntry("turn", at, at, kind, text=_json(data)))

    def finish(self, now: float) -> list[TimelineEntry]:
        self._add_unreported_work(now, finished=False)
        self._queue_sends(before=float("inf"))
        return self._entries

    def _queue_sends(self, before: float) -> None:
        """Add entries for the deliveries that were queued before this time.

        A delivery has no event of its own, so it is placed after the events of the same instant.
        """
        while self._unqueued and from_timestamp(self._unqueued[0].created_at) < before:
            self._entries.append(self._sends[self._unqueued.pop(0).id][1])

    def _model(self, kind: str, at: float, data: dict[str, Any]) -> None:
        self._model_answered(at)
        if kind != TurnEventKind.PROSE:
            self._add_unreported_work(at)
        if kind == TurnEventKind.REQUEST:
            self._requests += 1
            self._request_has_work = False
            self._request = TimelineEntry("model", at, None, f"Request {self._requests}")
            self._entries.append(self._request)
        elif kind == TurnEventKind.RESPONSE:
            if self._request and not self._request_has_work:  # It may have begun with prose.
                self._request.end = at
            running = any(lane == "tool" for lane, _ in self._open)
            title = "Waited for " + ("a running command" if running else "a command or a script")
            self._unreported = TimelineEntry("tool", at, None, title, key=f"wait-{self._requests}")
        elif kind == TurnEventKind.USAGE:
            note = tokens(data["input_tokens"], data["cached_input_tokens"], data["output_tokens"])
            if self._request and not self._request.note:
                self._request.note = note
            else:
                self._entries.append(TimelineEntry("model", at, at, "Usage", note))
        elif kind == TurnEventKind.PROSE:
            title = "Closing prose" if data["closing"] else "Commentary"
            self._entries.append(
                TimelineEntry("model", at, at, title, text=data["text"], is_prose=True)
            )
        else:
            retry = data["will_retry"]
            note = data["trouble"].replace("_", " ") + (", will retry" if retry else "")
            tone = "warn" if retry else "bad"
            self._entries.append(
                TimelineEntry("model", at, at, "Provider error", note, data["detail"], tone)
            )

    def _add_unreported_work(self, until: float, *, finished: bool = True) -> None:
        """Add an entry for the time that a response's tools took, if they reported no step.

        Codex reports none for a script, or when the model waits for a command that it left running.
        """
        entry, self._unreported = self._unreported, None
        if entry and not self._request_has_work and until - entry.start >= _UNREPORTED_S:
            entry.end = until if finished else None
            self._entries.append(entry)

    def _model_answered(self, at: float) -> None:
        """End the open model request at its first sign of a response.

        The usage event would be too late, because it comes only after the response's tools have
        run.
        """
        for entry in (self._run, self._request):
            if entry and entry.end is None:
                entry.end = at

    def _call(self, kind: str, at: float, data: dict[str, Any]) -> None:
        if kind == TurnEventKind.CALL:
            self._model_answered(at)
            arguments = data["arguments"]
            entry = TimelineEntry("tool", at, None, f"{data['namespace']}.{data['name']}")
            if entry.title == "chat.message" and isinstance(arguments, dict):
                # Its text is shown with the send.
                shown = [f"{k}={_json(v)}" for k, v in arguments.items() if k != "text"]
                entry.note = " ".join(shown)
            else:
                entry.text = _json(arguments)
            self._begin(data["call"], entry)
        elif call := self._end("tool", data["call"], at):
            if not data["ok"]:
                refusal = self._not_allowed.get(call.key)
                call.tone = "warn" if refusal else "bad"
                call.note = f"{call.note} {refusal or 'failed'}".strip()
            if call.text or not data["ok"]:
                call.text = f"{call.text}\n{without_escape_codes(data['text'])}".strip()

    def _step(self, kind: str, at: float, data: dict[str, Any]) -> None:
        key = ("step", data["id"])
        if ("tool", key) not in self._open:  # The end of a background command is no response.
            self._model_answered(at)
            title = data["kind"].replace("_", " ").capitalize()
            self._begin(key, TimelineEntry("tool", at, None, title, text=data["text"]))
        if kind == TurnEventKind.STEP_FINISHED and (step := self._end("tool", key, at)):
            code = data.get("exit_code")
            step.note = f"exit {code}" if code is not None else "" if data["ok"] else "failed"
            step.tone = "plain" if data["ok"] else "bad"
            if not data["ok"] and step.key in self._not_allowed:
                step.note, step.tone = self._not_allowed[step.key], "warn"
            output = without_escape_codes(data.get("output") or "")
            step.text = f"{data['text']}\n{output}".strip()

    def _request_to_person(self, kind: str, at: float, data: dict[str, Any]) -> None:
        if kind == TurnEventKind.ASKED:
            self._model_answered(at)
            title = data["kind"].capitalize()
            if data["kind"] == "approval":
                self._approvals[data["id"]] = self._work_asked_about(data["text"])
            self._begin(data["id"], TimelineEntry("ask", at, None, title, text=data["text"]))
        elif ask := self._end("ask", data["id"], at):
            if data["answer"] is None:
                ask.note, ask.tone = "nobody answered", "warn"
            else:
                ask.note = f"{data.get('by') or 'a person'} answered “{data['answer']}”"
            if (work := self._approvals.pop(data["id"], None)) and data["answer"] in (None, DENY):
                self._not_allowed[work.key] = "denied" if data["answer"] else "not approved"

    def _work_asked_about(self, request: str) -> TimelineEntry | None:
        """Guess which running tool an approval is for: the latest it quotes, else the latest."""
        work = [entry for entry in reversed(self._open.values()) if entry.lane == "tool"]
        return next((entry for entry in work if entry.text in request), work[0] if work else None)

    def _begin(self, key: object, entry: TimelineEntry) -> None:
        self._open[entry.lane, key] = entry
        self._request_has_work = True
        self._entries.append(entry)

    def _end(self, lane: str, key: object, at: float) -> TimelineEntry | None:
        if entry := self._open.pop((lane, key), None):
            entry.end = at
        return entry

    def _cut_off(self, at: float) -> None:
        """End every unfinished entry, and mark it as having no result."""
        self._model_answered(at)
        self._add_unreported_work(at)
        for entry in self._open.values():
            entry.end, entry.tone = at, "warn"
            entry.note = f"{entry.note} (no result)".strip()
        self._open.clear()


def file_names(row: DeliveryRow) -> list[str]:
    return [path.rpartition("/")[2] for path in row.details.get("files", ())]


def typed(row: InboxRow) -> str:
    """Return an input's text as the person typed it, with the slash of a command."""
    if row.kind == "event":  # It may quote a command's output.
        return without_escape_codes(row.text)
    return f"/{row.text}" if row.kind == "command" else row.text


def kind_of_send(row: DeliveryRow) -> str:
    return (row.intent if row.action == "send" else row.action).replace("_", "-").capitalize()


def _input(row: InboxRow, at: float, how: str) -> TimelineEntry:
    notes = {"steer": ["steered in"], "answer": ["answers a question"]}.get(how, [])
    if (waited := at - from_timestamp(row.received_at)) >= 1:
        notes.append(f"waited {duration(waited)}")
    notes += [f"with {attachment['name']}" for attachment in row.details.get("attachments", ())]
    origin = row.source if row.kind == "event" else row.sender or row.source
    title = f"{row.kind.capitalize()} from {origin}"
    return TimelineEntry("input", at, at, title, ", ".join(notes), typed(row), is_prose=True)


def _send(row: DeliveryRow, detail: TurnDetail) -> TimelineEntry:
    note = row.state + (f" in {len(row.parts)} parts" if len(row.parts) > 1 else "")
    if row.state != "confirmed" and (arrived := sum(map(bool, row.message_ids))):
        note = f"{row.state} after {arrived} of {len(row.parts)} parts arrived"
    if row.attempts > len(row.message_ids) + (row.state in ("failed", "sending")):
        note += f" after {count(row.attempts, 'attempt')}"
    if receipts := [message_id for message_id in row.message_ids if message_id]:
        note += f", message {', '.join(receipts)}"
    note += "".join(f", with {name}" for name in file_names(row))
    if row.error and row.state != "confirmed":
        note += f" ({row.error})"
    tone = {"failed": "bad", "unknown": "warn"}.get(row.state, "plain")
    end = from_timestamp(row.settled_at) if row.settled_at else None
    asked = (event.data["text"] for event in detail.events_of(TurnEventKind.ASKED))
    text = "" if row.intent == "notice" and row.text in asked else row.text  # shown with the ask
    start, title = from_timestamp(row.created_at), kind_of_send(row)
    if row.target != detail.turn.conversation:
        title += f" to {row.target}"
    return TimelineEntry(
        "send", start, end, title, note, text, tone, key=f"send-{row.id}", is_prose=True
    )


def _attempt(row: DeliveryRow, number: int, at: float, data: dict[str, Any]) -> TimelineEntry:
    result = data["result"]
    title = f"Attempt {number}"
    if len(row.parts) > 1:
        again = f", attempt {number}" if number > 1 else ""
        title = f"Part {data['part'] + 1} of {len(row.parts)}{again}"
    note, end = _ATTEMPTS.get(result, result), at
    if result == "flood_wait":
        note += f" of {duration(data.get('wait_s', 0))}"
        end += data.get("wait_s", 0)
    elif data.get("reason"):
        note += f" ({data['reason']})"
    if data.get("message_id"):
        note += f" as message {data['message_id']}"
    if result in _IN_DOUBT:
        note += ", so it may have arrived"
    if data["repeat"]:
        note += ", marked as a possible repeat"
    tone = {"confirmed": "good", "refused": "bad", "unreachable": "bad"}.get(result, "warn")
    start = max(at - data["took_s"], from_timestamp(row.created_at))
    return TimelineEntry(
        "send", start, end, title, note, tone=tone, key=f"send-{row.id}-{data['part']}-{number}"
    )


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
