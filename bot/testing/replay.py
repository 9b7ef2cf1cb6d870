"""Converts a recorded turn's timeline to the lines of Python that replay it in a test."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from ..channels import REPEAT_MARK
from ..channels.telegram import formatting
from ..registry import reserved_source_names
from ..runtime import message_tool
from ..runtime.approvals.card import ALLOW, ALLOW_ALWAYS, ALLOW_IN_PROJECT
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
from .steps import Json

_PROVIDER_ERRORS: dict[str, int | str] = {
    FailureKind.LOGIN: 401,
    FailureKind.USAGE_LIMIT: "usage_limit_reached",
    FailureKind.RATE_LIMIT: 429,
    FailureKind.CONTEXT_FULL: "context_length_exceeded",
    FailureKind.UNKNOWN_MODEL: 404,
    FailureKind.OTHER: 400,
}
_METHODS = {"edit": "editMessageText", "react": "setMessageReaction"}
_MESSAGE_ARGUMENTS = (
    "action",
    "text",
    "final",
    "target",
    "files",
    "reply_to",
    "message_id",
    "emoji",
)
_FORWARDED = {"type": "hidden_user", "date": 0, "sender_user_name": "someone"}
_UNKNOWN_MESSAGE_ID = "999999"
_SEGMENT_STARTS = (
    TurnEventKind.REQUEST,
    TurnEventKind.RUN,
    TurnEventKind.DIED,
    TurnEventKind.RESTARTED,
    TurnEventKind.STALLED,
)


@dataclass
class _ReplayChat:
    """A recorded conversation, and what its counterpart in the generated test should show."""

    name: str  # of its variable in the generated test
    address: Address
    last_id: int = 0
    ids: dict[str, int] = field(default_factory=dict)  # recorded message id -> id in the test
    texts: dict[int, str] = field(default_factory=dict)  # by id, as Python source
    files: list[str] = field(default_factory=list)

    def add(self, recorded_id: str | None) -> int:
        """Allocate the test's next message id, and map the recorded id to it."""
        self.last_id += 1
        if recorded_id:
            self.ids[recorded_id] = self.last_id
        return self.last_id


class Replay:
    """The pieces of a generated test, as Python source.

    `setup` and `actions` are statements, and `steps` is the model's script. `left_out` describes
    what the test cannot reproduce.
    """

    def __init__(self, detail: TurnDetail, *, run_commands: bool) -> None:
        self.setup: list[str] = []
        self.steps: list[str] = []
        self.actions: list[str] = []
        self.left_out: set[str] = set()
        self._detail, self._turn = detail, detail.turn
        self._run_commands = run_commands
        self._inputs = {row.id: row for row in detail.inputs}
        self._deliveries = {row.id: row for row in detail.deliveries}
        self._faults: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
        self._gates = 0
        self._source_chat = self._add_source_chat()
        self._chats = {detail.turn.conversation: self._source_chat}
        for delivery in detail.deliveries:
            self._add_chat(delivery.target)
        if any(row.kind != "message" and _replays_as_message(row) for row in detail.inputs):
            self.left_out.add(
                "the kind of a job or of a lost command's report, which is sent as a message"
            )
        self._add_settings()
        self._add_timeline(_segments(detail.events))

    def faults(self) -> Iterator[tuple[list[str], list[str]]]:
        """Yield the keyword arguments and the faults for each call of `chat.fail`."""
        for options, faults in self._faults.items():
            while faults and faults[-1] == "None":
                faults.pop()
            if faults:
                yield [*options], faults

    def expected(self) -> Iterator[tuple[str, list[str]]]:
        """Yield each expression that the test asserts on, with the items that it should have."""
        for chat in self._chats.values():
            yield f"{chat.name}.texts", [*chat.texts.values()]
            if chat.files:
                yield f"[m.file.name for m in {chat.name}.messages if m.file]", chat.files

    # People and settings

    def _add_source_chat(self) -> _ReplayChat:
        recorded = Address.parse(self._turn.conversation)
        group, topic = recorded.chat.startswith("-"), "7" if recorded.topic else None
        options = ", group=True" * group + f", topic={topic}" * bool(topic)
        self.setup.append(f"ann = chat.user('Ann'{options})")
        address = Address("telegram", str(GROUP if group else USERS[0]), topic)
        return _ReplayChat("ann", address, last_id=int(topic or 0))

    def _add_chat(self, target: str) -> None:
        if target not in self._chats:
            if (number := len(self._chats)) == len(USERS):
                raise LastwordError(
                    f"A replay has room for {number} chats, and this turn has more."
                )
            self.setup.append(f"other{number} = chat.user('Other {number}')")
            self._chats[target] = _ReplayChat(
                f"other{number}", Address("telegram", str(USERS[number]))
            )

    def _add_settings(self) -> None:
        agent: Json = {}
        calls = [e.data["arguments"] for e in self._detail.events if e.kind == TurnEventKind.CALL]
        omitted = [a.get("text") for a in calls if isinstance(a, dict) and a.get("final") is None]
        sends = (d for d in self._detail.deliveries if d.action == "send" and d.text in omitted)
        if self._turn.delivery == "automatic":
            agent["delivery"] = "automatic"
        elif self._turn.released_by != "omitted_final" and any(
            delivery.intent == "progress" for delivery in sends
        ):
            agent["omitted_final"] = "progress"
        if any(event.kind == TurnEventKind.STALLED for event in self._detail.events):
            agent["stall_timeout_s"] = 2
        if agent:
            self.setup.append(f"chat.configure(agent={agent!r})")
        if any(row.kind == "message" and not row.addressed for row in self._inputs.values()):
            self.setup.append("chat.configure(telegram={'hear_everything': True})")

    # The timeline

    def _add_timeline(self, segments: list[list[TurnEventRow]]) -> None:
        kinds = [segment[0].kind for segment in segments]
        first = kinds.index(TurnEventKind.REQUEST) if TurnEventKind.REQUEST in kinds else len(kinds)
        self._post_first_input(
            self._inputs_in([event for segment in segments[:first] for event in segment])
        )
        gave_up = self._turn.error == TOO_MANY_CRASHES
        if self._turn.recoveries > limits.RECOVERIES:
            self.left_out.add("what earned it more recoveries: other open turns, or its progress")
        crashes = self._turn.recoveries + gave_up - kinds.count(TurnEventKind.DIED)
        for number, (kind, segment) in enumerate(zip(kinds, segments, strict=True)):
            later = kinds[number + 1 :]
            steers = self._inputs_in(segment) if number >= first else []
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
            self._add_response(segment, later[0] if later else None)
        if self._turn.outcome == "stopped":
            self._interrupt([], "await ann.send('/stop')")

    def _inputs_in(self, events: list[TurnEventRow]) -> list[InboxRow]:
        rows = []
        for data in (event.data for event in events if event.kind == TurnEventKind.INPUT):
            row = self._inputs.get(data["inbox_id"])
            if row and row.turn_id == self._turn.id and data["how"] != "answer":
                rows.append(row)
            elif data["how"] != "answer":
                self.left_out.add("input that a later turn answered")
        return rows

    def _post_first_input(self, rows: list[InboxRow]) -> None:
        """Post the turn's opening input, as one batch so that the first request has all of it."""
        if not rows:
            raise LastwordError(f"Turn {self._turn.id} has no input left to replay.")
        if messages := [row for row in rows if _replays_as_message(row)]:
            if len(messages) < len(rows):
                self.left_out.add("events that came with the first message")
            self.actions += [f"ann.post({self._post_arguments(row)})" for row in messages]
        else:
            self.actions.append(_post_event("\n\n".join(row.text for row in rows), rows[0].source))
        self.actions[0] = f"first = {self.actions[0]}"

    def _post_arguments(self, row: InboxRow) -> str:
        self._source_chat.add(row.details.get("message_id"))
        mention = row.addressed and self._source_chat.address.chat == str(GROUP)
        arguments = [repr(row.text + " @lastword_bot" * mention)]
        if "edited" in row.details.get("meta", {}):
            self.left_out.add("that a message was an edit of an earlier one")
        for attachment in row.details.get("attachments", [])[:1]:
            self.left_out.add("the content of files")
            if attachment["media"] == "voice":
                arguments.append(f"voice={attachment['transcript'] or '…'!r}")
            elif attachment["media"] == "image":
                arguments.append("photo=picture()")
            else:
                arguments.append(f"file=({attachment['name']!r}, b'stand-in')")
        if row.text.startswith("/"):  # a forwarded message is never parsed as a command
            arguments.append(f"forward_origin={_FORWARDED!r}")
        return ", ".join(arguments)

    def _hold(self, steers: list[InboxRow]) -> str:
        """Hold the model's next step at a gate while `steers` are posted. Return its name."""
        self._gates += 1
        gate = f"gate{self._gates}"
        self.setup.append(f"{gate} = Gate()")
        self.steps.append(gate)
        self.actions.append(f"await {gate}.reached()")
        for row in steers:
            is_event = not _replays_as_message(row)
            post = (
                _post_event(row.text, row.source)
                if is_event
                else f"ann.post({self._post_arguments(row)})"
            )
            self.actions.append(f"await chat.steered({post})")
        return gate

    def _interrupt(self, steers: list[InboxRow], action: str) -> None:
        """Make the model hang, and run the statement `action` while it does."""
        self._hold(steers)
        self.steps.append("hang()")
        self.actions += ["await chat.flush()", action] if "restart" in action else [action]

    # The model

    def _add_response(self, segment: list[TurnEventRow], next_kind: str | None) -> None:
        """Add the step for one model request, and record what the chat saw of it."""
        parts: list[str] = []
        calls = failed = False
        answers = (
            event.data["answer"] for event in segment if event.kind == TurnEventKind.ANSWERED
        )
        allowing = (ALLOW, ALLOW_ALWAYS, ALLOW_IN_PROJECT)
        run = self._run_commands and all(answer in allowing for answer in answers)
        for event in segment:
            data = event.data
            match event.kind:
                case TurnEventKind.PROSE:
                    parts.append(
                        f"prose({data['text']!r}{', closing=False' * (not data['closing'])})"
                    )
                case TurnEventKind.CALL if not self._was_dropped(data["arguments"]):
                    calls = True
                    parts.append(self._call_step(data))
                case TurnEventKind.STEP_STARTED if data["kind"] == "command":
                    calls = True
                    parts.append(f"{'shell' if run else 'recorded'}({data['text']!r})")
                case TurnEventKind.ERROR if not data["will_retry"] and not failed:
                    failed = True
                    code = _PROVIDER_ERRORS.get(data["trouble"], 500)
                    error = f"provider_error({code!r}, {data['detail']!r})"
                case TurnEventKind.ASKED:
                    self.left_out.add("approvals and questions")
                case TurnEventKind.ATTEMPT:
                    self._add_attempt(self._deliveries[data["delivery_id"]], data)
        answered = any(event.kind == TurnEventKind.USAGE for event in segment)
        stopped = next_kind is None and self._turn.outcome == "stopped"
        continues = failed or stopped or next_kind not in (None, TurnEventKind.RUN)
        if continues and not calls and (parts or answered):
            # Only a tool call makes the agent send another request.
            parts.append("recorded('a tool of the agent')")
            self.left_out.add("the agent's own tools, such as a code-mode script or a file change")
        if parts or answered:
            self.steps.append(parts[0] if len(parts) == 1 else f"together({', '.join(parts)})")
        if failed:
            self.steps.append(error)

    def _was_dropped(self, arguments: Any) -> bool:
        dropped = [d.text for d in self._detail.deliveries if d.error == "dropped"]
        if found := isinstance(arguments, dict) and arguments.get("text") in dropped:
            self.left_out.add("sends that /stop dropped")
        return found

    def _call_step(self, data: Json) -> str:
        namespace, name, given = data["namespace"], data["name"], data["arguments"]
        is_message_tool = (namespace, name) == (message_tool.NAMESPACE, message_tool.NAME)
        if (namespace, name) == (message_tool.NAMESPACE, schedule_tool.NAME):
            self.left_out.add("the schedule tool, whose jobs and approvals depend on the time")
            return "recorded('the schedule tool')"
        has_plain_arguments = isinstance(given, dict) and all(
            key in _MESSAGE_ARGUMENTS and (isinstance(value, str | int | None) or _is_paths(value))
            for key, value in given.items()
        )
        if not (is_message_tool and has_plain_arguments):
            return f"call({namespace!r}, {name!r}, {json.dumps(given, ensure_ascii=False)!r})"
        arguments = self._translate_arguments(given, accepted=self._was_accepted(data))
        if arguments == {"action": "skip"}:
            return "skip()"
        step, shown = "message", []
        if isinstance(arguments.get("text"), str):
            shown.append(repr(arguments.pop("text")))
            if isinstance(arguments.get("final"), bool):
                step = "final" if arguments.pop("final") else "progress"
        return f"{step}({', '.join([*shown, *(f'{k}={v!r}' for k, v in arguments.items())])})"

    def _translate_arguments(self, given: Json, *, accepted: bool) -> Json:
        """Replace the recorded chats, message ids and file paths with those of the test."""
        arguments, chat = dict(given), self._source_chat
        if (target := str(given.get("target")).strip()) in self._chats:
            chat = self._chats[target]
            arguments["target"] = str(chat.address)
        for key in ("reply_to", "message_id"):
            if (recorded := str(given.get(key)).strip()).isdecimal():
                arguments[key] = str(chat.ids.get(recorded, _UNKNOWN_MESSAGE_ID))
        if _is_paths(given.get("files")):
            # A rejected call must be rejected again, even if a later call sent that file name.
            folder = "" if accepted else "missing/"
            arguments["files"] = [folder + PurePosixPath(path).name for path in given["files"]]
            for name in arguments["files"] if accepted else ():
                self.left_out.add("the content of files")
                self.setup.append(f"(chat.workspace / {name!r}).write_bytes(picture())")
        return arguments

    def _was_accepted(self, call: Json) -> bool:
        """Return whether a `message` call was valid, so that its files reached the outbox."""
        results = (
            event.data for event in self._detail.events if event.kind == TurnEventKind.RESULT
        )
        return not any(
            result["call"] == call["call"] and result.get("invalid") for result in results
        )

    # Telegram

    def _add_attempt(self, delivery: DeliveryRow, attempt: Json) -> None:
        result, part = attempt["result"], _telegram_parts(delivery)[attempt["part"]]
        is_approval = delivery.intent == "notice" and not self._is_last_word(delivery)
        if is_approval or delivery.error == "dropped" or result == "never_left":
            return
        chat = self._chats[delivery.target]
        options = [f"method={_METHODS[delivery.action]!r}"] if delivery.action in _METHODS else []
        options += [f"chat={chat.address.chat}"] if len(self._chats) > 1 else []
        self._faults[tuple(options)] += _faults(attempt, part)
        if result not in ("confirmed", "lost", "crash"):
            return
        text = part.get("text", "")
        if delivery.action == "edit" and (edited := chat.ids.get(str(part["id"]))) in chat.texts:
            chat.texts[edited] = repr(text)
        elif delivery.action == "send":
            shown = repr("\n\n".join(filter(None, (text, REPEAT_MARK * attempt["repeat"]))))
            # Such a notice quotes an error or a name, which differs in the replay.
            quotes = delivery.intent == "notice" and (
                self._failed_externally() or self._notice_names_input()
            )
            chat.texts[chat.add(attempt.get("message_id"))] = "ANY" if quotes else shown
            chat.files += [repr(part["name"])] if "name" in part else []

    def _is_last_word(self, notice: DeliveryRow) -> bool:
        return self._turn.outcome in ("failed", "stopped") and notice is self._detail.deliveries[-1]

    def _notice_names_input(self) -> bool:
        """Return whether the turn's notice names a job or source, which the replay renames."""
        return any(row.job or row.source == "background" for row in self._inputs.values())

    def _failed_externally(self) -> bool:
        """Return whether the turn's error came from the provider or the network."""
        causes = (e.data.get("detail") or e.data.get("reason") for e in self._detail.events)
        return self._turn.error is not None and self._turn.error in causes


def _segments(events: tuple[TurnEventRow, ...]) -> list[list[TurnEventRow]]:
    """Split a timeline before each model request, and each start or end of the agent."""
    segments: list[list[TurnEventRow]] = []
    released = False
    for event in events:
        released |= event.kind == TurnEventKind.RELEASE
        if not segments or (event.kind in _SEGMENT_STARTS and not released):
            segments.append([])
        segments[-1].append(event)
    return segments


def _telegram_parts(delivery: DeliveryRow) -> Sequence[Json]:
    """Return a delivery's parts as Telegram would get them, whatever its channel was."""
    if delivery.target.startswith("telegram:"):
        return delivery.parts
    is_text = delivery.action == "send" and not delivery.details.get("files")
    if is_text and len(parts := formatting.split(Send(delivery.text))) == len(delivery.parts):
        return [dict(part) for part in parts]
    raise LastwordError(
        f"A test replays a turn on Telegram. This one sent {delivery.target} a file, an edit, a "
        "reaction or a long text, which would not look the same there."
    )


def _faults(attempt: Json, part: Json) -> list[str]:
    """Return the faults that reproduce one recorded attempt to send, as Python source."""
    match attempt["result"]:
        case "flood_wait":
            return [f"flood_wait({max(1, round(attempt['wait_s']))})"]
        case "lost" | "crash":  # the outcome is unknown, so assume that it arrived
            return ["lost_response()"]
        case "server_error":
            return ["server_error()"]
        case "unreachable":
            return [f"refusal({attempt['reason']!r}, 403)"]
        case "refused":  # the bot tries again without formatting, and a photo as a document
            tries = 1 + ("entities" in part) + (part["do"] == "photo")
            return [f"refusal({attempt['reason']!r})"] * tries
    return ["None"]


def _replays_as_message(row: InboxRow) -> bool:
    """Return whether to replay an input as a chat message, as all that need an answer are."""
    return row.addressed or row.kind not in ("event", "job")


def _post_event(text: str, source: str) -> str:
    try:
        source_name(source, reserved_source_names())
    except LastwordError:  # a reserved source, such as a schedule
        source = "recorded"
    return f"await ann.post_event({text!r}, source={source!r})"


def _is_paths(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)
