"""Works out, from a turn's timeline, the source of each piece of a test that replays it."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from ..channels import BUILT_IN, REPEAT_MARK
from ..channels.telegram import formatting
from ..runtime import message_tool
from ..runtime.approvals.manager import ALLOW, ALLOW_ALWAYS, ALLOW_IN_PROJECT
from ..runtime.events.event import source_name
from ..runtime.jobs import schedule_tool
from ..runtime.store.reports.history import TurnDetail
from ..runtime.store.tables import DeliveryRow, InboxRow, TurnEventRow
from ..runtime.store.timeline import TurnEventKind
from ..runtime.turn.machine import TOO_MANY_CRASHES
from ..runtime.types.agent import FailureKind
from ..runtime.types.messages import Address, Send
from ..runtime.utils import limits
from ..runtime.utils.errors import LastwordError
from .stage import GROUP, USERS

Json = dict[str, Any]

_ERRORS: dict[str, int | str] = {
    FailureKind.LOGIN: 401,
    FailureKind.USAGE_LIMIT: "usage_limit_reached",
    FailureKind.RATE_LIMIT: 429,
    FailureKind.CONTEXT_FULL: "context_length_exceeded",
    FailureKind.UNKNOWN_MODEL: 404,
    FailureKind.OTHER: 400,
}
_METHODS = {"edit": "editMessageText", "react": "setMessageReaction"}
_OPTIONS = ("action", "text", "final", "target", "files", "reply_to", "message_id", "emoji")
_FORWARDED = {"type": "hidden_user", "date": 0, "sender_user_name": "someone"}
_NO_MESSAGE = "999999"
_BREAKS = (
    TurnEventKind.REQUEST,
    TurnEventKind.RUN,
    TurnEventKind.DIED,
    TurnEventKind.RESTARTED,
    TurnEventKind.STALLED,
)


@dataclass
class _Place:
    """A recorded conversation, as the test has it."""

    name: str  # of its variable
    address: Address
    last_id: int = 0
    ids: dict[str, int] = field(default_factory=dict)  # recorded message ids, and the test's
    texts: dict[int, str] = field(default_factory=dict)  # as source
    files: list[str] = field(default_factory=list)

    def add(self, recorded_id: str | None) -> int:
        self.last_id += 1
        if recorded_id:
            self.ids[recorded_id] = self.last_id
        return self.last_id


class Replay:
    def __init__(self, story: TurnDetail, *, run_commands: bool) -> None:
        self.setup: list[str] = []
        self.steps: list[str] = []
        self.actions: list[str] = []
        self.left_out: set[str] = set()
        self._story, self._turn = story, story.turn
        self._run_commands = run_commands
        self._inputs = {row.id: row for row in story.inputs}
        self._deliveries = {row.id: row for row in story.deliveries}
        self._faults: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
        self._gates = 0
        self._here = self._source()
        self._places = {story.turn.conversation: self._here}
        for delivery in story.deliveries:
            self._place(delivery.target)
        if any(row.kind != "message" and _as_message(row) for row in story.inputs):
            self.left_out.add("that a job or a lost command was no message")
        self._settings()
        self._play(_stretches(story.events))

    def faults(self) -> Iterator[tuple[list[str], list[str]]]:
        """The options and the faults of each `chat.fail`."""
        for options, faults in self._faults.items():
            while faults and faults[-1] == "None":
                faults.pop()
            if faults:
                yield [*options], faults

    def expected(self) -> Iterator[tuple[str, list[str]]]:
        for place in self._places.values():
            yield f"{place.name}.texts", [*place.texts.values()]
            if place.files:
                yield f"[m.file.name for m in {place.name}.messages if m.file]", place.files

    # People and settings

    def _source(self) -> _Place:
        recorded = Address.parse(self._turn.conversation)
        group, topic = recorded.chat.startswith("-"), "7" if recorded.topic else None
        options = ", group=True" * group + f", topic={topic}" * bool(topic)
        self.setup.append(f"ann = chat.user('Ann'{options})")
        address = Address("telegram", str(GROUP if group else USERS[0]), topic)
        return _Place("ann", address, last_id=int(topic or 0))

    def _place(self, target: str) -> None:
        if target not in self._places:
            if (number := len(self._places)) == len(USERS):
                raise LastwordError(
                    f"A replay has room for {number} chats, and this turn has more."
                )
            self.setup.append(f"other{number} = chat.user('Other {number}')")
            self._places[target] = _Place(f"other{number}", Address("telegram", str(USERS[number])))

    def _settings(self) -> None:
        agent: Json = {}
        calls = [e.data["arguments"] for e in self._story.events if e.kind == TurnEventKind.CALL]
        omitted = [a.get("text") for a in calls if isinstance(a, dict) and a.get("final") is None]
        sends = (d for d in self._story.deliveries if d.action == "send" and d.text in omitted)
        if self._turn.delivery == "automatic":
            agent["delivery"] = "automatic"
        elif self._turn.released_by != "omitted_final" and any(
            each.intent == "progress" for each in sends
        ):
            agent["omitted_final"] = "progress"
        if any(event.kind == TurnEventKind.STALLED for event in self._story.events):
            agent["stall_timeout_s"] = 2
        if agent:
            self.setup.append(f"chat.configure(agent={agent!r})")
        if any(row.kind == "message" and not row.addressed for row in self._inputs.values()):
            self.setup.append("chat.configure(telegram={'hear_everything': True})")

    # The timeline

    def _play(self, stretches: list[list[TurnEventRow]]) -> None:
        kinds = [stretch[0].kind for stretch in stretches]
        first = kinds.index(TurnEventKind.REQUEST) if TurnEventKind.REQUEST in kinds else len(kinds)
        self._begin(self._given([event for each in stretches[:first] for event in each]))
        gave_up = self._turn.error == TOO_MANY_CRASHES
        if self._turn.recoveries > limits.RECOVERIES:
            self.left_out.add("what earned it more recoveries: other open turns, or its progress")
        crashes = self._turn.recoveries + gave_up - kinds.count(TurnEventKind.DIED)
        for number, (kind, stretch) in enumerate(zip(kinds, stretches, strict=True)):
            later = kinds[number + 1 :]
            steers = self._given(stretch) if number >= first else []
            if kind == TurnEventKind.STALLED:
                self.steps.append("hang()")
            elif kind in (TurnEventKind.DIED, TurnEventKind.RESTARTED) and (
                TurnEventKind.RUN in later or gave_up
            ):
                if kind == TurnEventKind.DIED:
                    self._interrupt(steers, "await chat.crash_codex()")
                else:
                    self._interrupt(steers, f"await chat.restart(crash={crashes > 0})")
                    crashes -= 1
            elif kind in (TurnEventKind.DIED, TurnEventKind.RESTARTED):
                self.left_out.add("a crash or restart after the model's last step")
            elif steers:
                self.actions.append(f"{self._hold(steers)}.open()")
            self._respond(stretch, later[0] if later else None)
        if self._turn.outcome == "stopped":
            self._interrupt([], "await ann.send('/stop')")

    def _given(self, events: list[TurnEventRow]) -> list[InboxRow]:
        rows = []
        for data in (event.data for event in events if event.kind == TurnEventKind.INPUT):
            row = self._inputs.get(data["inbox_id"])
            if row and row.turn_id == self._turn.id and data["how"] != "answer":
                rows.append(row)
            elif data["how"] != "answer":
                self.left_out.add("input that a later turn answered")
        return rows

    def _begin(self, rows: list[InboxRow]) -> None:
        """Only what arrives in one batch is sure to be in the model's first request."""
        if not rows:
            raise LastwordError(f"Turn {self._turn.id} has no input left to replay.")
        if messages := [row for row in rows if _as_message(row)]:
            if len(messages) < len(rows):
                self.left_out.add("events that came with the first message")
            self.actions += [f"ann.post({self._message(row)})" for row in messages]
        else:
            self.actions.append(_event("\n\n".join(row.text for row in rows), rows[0].source))
        self.actions[0] = f"first = {self.actions[0]}"

    def _message(self, row: InboxRow) -> str:
        self._here.add(row.details.get("message_id"))
        mention = row.addressed and self._here.address.chat == str(GROUP)
        arguments = [repr(row.text + " @lastword_bot" * mention)]
        if "edited" in row.details.get("meta", {}):
            self.left_out.add("that a message was an edit of an earlier one")
        for each in row.details.get("attachments", [])[:1]:
            self.left_out.add("the content of files")
            if each["media"] == "voice":
                arguments.append(f"voice={each['transcript'] or '…'!r}")
            elif each["media"] == "image":
                arguments.append("photo=picture()")
            else:
                arguments.append(f"file=({each['name']!r}, b'stand-in')")
        if row.text.startswith("/"):  # or it might be taken for a command
            arguments.append(f"forward_origin={_FORWARDED!r}")
        return ", ".join(arguments)

    def _hold(self, steers: list[InboxRow]) -> str:
        """Holds the model's next step at a gate, while this input arrives."""
        self._gates += 1
        gate = f"gate{self._gates}"
        self.setup.append(f"{gate} = Gate()")
        self.steps.append(gate)
        self.actions.append(f"await {gate}.reached()")
        for row in steers:
            is_event = not _as_message(row)
            post = _event(row.text, row.source) if is_event else f"ann.post({self._message(row)})"
            self.actions.append(f"await chat.steered({post})")
        return gate

    def _interrupt(self, steers: list[InboxRow], action: str) -> None:
        self._hold(steers)
        self.steps.append("hang()")
        self.actions += ["await chat.flush()", action] if "restart" in action else [action]

    # The model

    def _respond(self, stretch: list[TurnEventRow], then: str | None) -> None:
        """Adds the step for one model request, and notes what the chat saw of it."""
        parts: list[str] = []
        calls = failed = False
        answers = (
            event.data["answer"] for event in stretch if event.kind == TurnEventKind.ANSWERED
        )
        allowing = (ALLOW, ALLOW_ALWAYS, ALLOW_IN_PROJECT)
        run = self._run_commands and all(answer in allowing for answer in answers)
        for event in stretch:
            data = event.data
            match event.kind:
                case TurnEventKind.PROSE:
                    parts.append(
                        f"prose({data['text']!r}{', closing=False' * (not data['closing'])})"
                    )
                case TurnEventKind.CALL if not self._was_dropped(data["arguments"]):
                    calls = True
                    parts.append(self._call(data))
                case TurnEventKind.STEP_STARTED if data["kind"] == "command":
                    calls = True
                    parts.append(f"{'shell' if run else 'recorded'}({data['text']!r})")
                case TurnEventKind.ERROR if not data["will_retry"] and not failed:
                    failed = True
                    error = (
                        f"provider_error({_ERRORS.get(data['trouble'], 500)!r}, {data['detail']!r})"
                    )
                case TurnEventKind.ASKED:
                    self.left_out.add("approvals and questions")
                case TurnEventKind.ATTEMPT:
                    self._attempt(self._deliveries[data["delivery_id"]], data)
        answered = any(event.kind == TurnEventKind.USAGE for event in stretch)
        stopped = then is None and self._turn.outcome == "stopped"
        goes_on = failed or stopped or then not in (None, TurnEventKind.RUN)
        if goes_on and not calls and (parts or answered):
            parts.append("recorded('a tool of the agent')")  # only a call makes it ask again
            self.left_out.add("the agent's own tools, such as a code-mode script or a file change")
        if parts or answered:
            self.steps.append(parts[0] if len(parts) == 1 else f"together({', '.join(parts)})")
        if failed:
            self.steps.append(error)

    def _was_dropped(self, arguments: Any) -> bool:
        dropped = [d.text for d in self._story.deliveries if d.error == "dropped"]
        if found := isinstance(arguments, dict) and arguments.get("text") in dropped:
            self.left_out.add("sends that /stop dropped")
        return found

    def _call(self, data: Json) -> str:
        namespace, name, given = data["namespace"], data["name"], data["arguments"]
        ours = (namespace, name) == (message_tool.NAMESPACE, message_tool.NAME)
        if (namespace, name) == (message_tool.NAMESPACE, schedule_tool.NAME):
            self.left_out.add("the schedule tool, whose jobs and approvals depend on the time")
            return "recorded('the schedule tool')"
        plain = isinstance(given, dict) and all(
            key in _OPTIONS and (isinstance(value, str | int | None) or _is_paths(value))
            for key, value in given.items()
        )
        if not (ours and plain):
            return f"call({namespace!r}, {name!r}, {json.dumps(given, ensure_ascii=False)!r})"
        arguments = self._localised(given, taken=self._was_taken(data))
        if arguments == {"action": "skip"}:
            return "skip()"
        step, shown = "message", []
        if isinstance(arguments.get("text"), str):
            shown.append(repr(arguments.pop("text")))
            if isinstance(arguments.get("final"), bool):
                step = "final" if arguments.pop("final") else "progress"
        return f"{step}({', '.join([*shown, *(f'{k}={v!r}' for k, v in arguments.items())])})"

    def _localised(self, given: Json, *, taken: bool) -> Json:
        """With the test's own chats, message ids and files."""
        arguments, place = dict(given), self._here
        if (target := str(given.get("target")).strip()) in self._places:
            place = self._places[target]
            arguments["target"] = str(place.address)
        for key in ("reply_to", "message_id"):
            if (recorded := str(given.get(key)).strip()).isdecimal():
                arguments[key] = str(place.ids.get(recorded, _NO_MESSAGE))
        if _is_paths(given.get("files")):
            # A call that was refused must be refused again, though a later one sent that name.
            folder = "" if taken else "missing/"
            arguments["files"] = [folder + PurePosixPath(path).name for path in given["files"]]
            for name in arguments["files"] if taken else ():
                self.left_out.add("the content of files")
                self.setup.append(f"(chat.workspace / {name!r}).write_bytes(picture())")
        return arguments

    def _was_taken(self, call: Json) -> bool:
        """Whether its files reached the outbox."""
        results = (event.data for event in self._story.events if event.kind == TurnEventKind.RESULT)
        return not any(each["call"] == call["call"] and each.get("invalid") for each in results)

    # Telegram

    def _attempt(self, delivery: DeliveryRow, attempt: Json) -> None:
        result, part = attempt["result"], _on_telegram(delivery)[attempt["part"]]
        is_ask = delivery.intent == "notice" and not self._is_last_word(delivery)
        if is_ask or delivery.error == "dropped" or result == "never_left":
            return
        place = self._places[delivery.target]
        options = [f"method={_METHODS[delivery.action]!r}"] if delivery.action in _METHODS else []
        options += [f"chat={place.address.chat}"] if len(self._places) > 1 else []
        self._faults[tuple(options)] += _faults(attempt, part)
        if result not in ("confirmed", "lost", "crash"):
            return
        text = part.get("text", "")
        if delivery.action == "edit" and (edited := place.ids.get(str(part["id"]))) in place.texts:
            place.texts[edited] = repr(text)
        elif delivery.action == "send":
            shown = repr("\n\n".join(filter(None, (text, REPEAT_MARK * attempt["repeat"]))))
            # Such a notice quotes the provider or the network, and a stand-in words it otherwise.
            quotes = delivery.intent == "notice" and (self._failed_outside() or self._names_input())
            place.texts[place.add(attempt.get("message_id"))] = "ANY" if quotes else shown
            place.files += [repr(part["name"])] if "name" in part else []

    def _is_last_word(self, notice: DeliveryRow) -> bool:
        return self._turn.outcome in ("failed", "stopped") and notice is self._story.deliveries[-1]

    def _names_input(self) -> bool:
        """Its notice names a job or a source that the test has a stand-in for."""
        return any(row.job or row.source == "background" for row in self._inputs.values())

    def _failed_outside(self) -> bool:
        causes = (e.data.get("detail") or e.data.get("reason") for e in self._story.events)
        return self._turn.error is not None and self._turn.error in causes


def _stretches(events: tuple[TurnEventRow, ...]) -> list[list[TurnEventRow]]:
    """Cut before each model request, and before each start and end of the agent."""
    stretches: list[list[TurnEventRow]] = []
    released = False
    for event in events:
        released |= event.kind == TurnEventKind.RELEASE
        if not stretches or (event.kind in _BREAKS and not released):
            stretches.append([])
        stretches[-1].append(event)
    return stretches


def _on_telegram(delivery: DeliveryRow) -> Sequence[Json]:
    """Its parts as the replay will send them, whichever channel they were made for."""
    if delivery.target.startswith("telegram:"):
        return delivery.parts
    is_text = delivery.action == "send" and not delivery.details.get("files")
    if is_text and len(same := formatting.split(Send(delivery.text))) == len(delivery.parts):
        return [dict(each) for each in same]
    raise LastwordError(
        f"A test replays a turn on Telegram. This one sent {delivery.target} a file, an edit, a "
        "reaction or a long text, which would not look the same there."
    )


def _faults(attempt: Json, part: Json) -> list[str]:
    match attempt["result"]:
        case "flood_wait":
            return [f"flood_wait({max(1, round(attempt['wait_s']))})"]
        case "lost" | "crash":  # nobody can tell whether it arrived: this supposes that it did
            return ["lost_response()"]
        case "server_error":
            return ["server_error()"]
        case "unreachable":
            return [f"refusal({attempt['reason']!r}, 403)"]
        case "refused":  # the bot tries again without formatting, and a photo as a document
            tries = 1 + ("entities" in part) + (part["do"] == "photo")
            return [f"refusal({attempt['reason']!r})"] * tries
    return ["None"]


def _as_message(row: InboxRow) -> bool:
    """What may not be skipped is replayed as a message, whatever it was."""
    return row.addressed or row.kind not in ("event", "job")


def _event(text: str, source: str) -> str:
    try:
        source_name(source, BUILT_IN)
    except LastwordError:  # a schedule, or one of Lastword's own
        source = "recorded"
    return f"await ann.post_event({text!r}, source={source!r})"


def _is_paths(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, str) for each in value)
