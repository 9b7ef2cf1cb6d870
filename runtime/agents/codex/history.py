"""Finds and reads the files in which Codex stores its threads.

Codex can resume a thread from its one file. The file also shows which inputs the history holds,
even after a crash: the client id of each user message names its inputs, and Codex stores that id.
So no input goes into a thread twice. Codex stores the id just after the message, so a kill can
leave a last message without one. Its inputs are then recognized by their text.
"""

import errno
import hashlib
import os
import re
import zlib
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, fields
from math import inf
from pathlib import Path

from ...types.agent import Input, Usage
from ...utils import safe_json
from .schema import Json

# The most that one request can count. Sums of whatever a provider claims could overflow.
_MAX_TOKENS = 10**9
EXAMPLE_MARK = "_example_"  # It is in the id of each example item (`guidance.py`).
_TAIL_RECORDS = 32  # Codex writes only a few records between a message and the model's response.
_CONTEXT = ("agents_md.", "environments.")

_THREAD_FILE = re.compile(
    r"sessions/\d{4}/\d\d/\d\d/rollout-[\dT-]{19}-(?P<thread>[\da-f-]{36})[\w-]*\.jsonl(\.zst)?",
    re.ASCII,
)


def is_thread_file(name: str) -> bool:
    return bool(_THREAD_FILE.fullmatch(name))


def has_thread_file(path: Path) -> bool:
    """Return whether this thread file exists, in compressed or plain form."""
    plain = str(path).removesuffix(".zst")
    return os.path.lexists(plain) or os.path.lexists(f"{plain}.zst")


def find_thread_files(codex_home: Path, threads: Collection[str]) -> list[str]:
    """Return the files of these threads, relative to Codex's home.

    The same home holds the user's other sessions, which are left out.
    """
    paths = codex_home.glob("sessions/*/*/*/rollout-*")
    matches = (_THREAD_FILE.fullmatch(path.relative_to(codex_home).as_posix()) for path in paths)
    return sorted(match[0] for match in matches if match and match["thread"] in threads)


@dataclass(frozen=True)
class CodexHistory:
    """The content of a thread, from which another thread can continue."""

    items: list[Json] = field(default_factory=list)  # In the form that is sent to the model.
    inputs: dict[int, str] = field(default_factory=dict)  # Each input's fingerprint, by its id.
    examples: tuple[str, ...] = ()  # The ids of the example items, which `items` leaves out.


def read(path: Path) -> CodexHistory:
    """Return a thread's history. Raises `OSError`.

    Instructions, examples and environment context are left out, because a new thread gets its own.
    """
    items: list[Json] = []
    inputs: dict[int, str] = {}
    for record in _records_with_base(path):
        match record:
            case {"type": "response_item", "payload": dict(item)}:
                items.append(item)
            case {"type": "compacted", "payload": {"replacement_history": list(summary)}}:
                items = summary
            case {"type": "event_msg", "payload": {"item": {"client_id": str(client_id)}}}:
                inputs |= inputs_named_in(client_id)
    kept = [item for item in items if not (_is_context(item) or _is_example(item))]
    return CodexHistory(kept, inputs, tuple(item["id"] for item in items if _is_example(item)))


def texts_without_id(path: Path) -> list[str]:
    """Return the texts of the last user messages, if no client id follows. Raises `OSError`.

    A message to which the model has responded is left out: later input may have the same text.
    """
    with path.open("rb") as file:
        tail = deque(file, maxlen=_TAIL_RECORDS)
    texts: list[str] = []
    for record in _parsed(tail):
        match record:
            case {"type": "response_item", "payload": {"role": "user", "content": list(parts)}}:
                texts += (part["text"] for part in parts if "text" in part)
            case {"type": "response_item", "payload": dict(item)} if not _is_context(item):
                texts = []
            case {"type": "compacted"} | {"payload": {"item": {"client_id": str()}}}:
                texts = []
    return texts


def inputs_with_texts(inputs: Iterable[Input], texts: Iterable[str]) -> dict[int, str]:
    """Return the fingerprints of the inputs that have these texts, by id. Each text counts once."""
    unmatched = [Input(0, text).text_without_note for text in texts]
    found = {}
    for item in inputs:
        if item.text_without_note in unmatched:
            unmatched.remove(item.text_without_note)
            found[item.id] = fingerprint(item)
    return found


def examples_after_compaction(ids: Iterable[str]) -> tuple[str, ...]:
    """Return the example items that a compaction may leave: the messages, without their answers."""
    return tuple(item for item in ids if item.startswith("msg"))


def turn_usage(path: Path, root_turn: str) -> list[Usage]:
    """Return the token usage of each request under a top-level turn. Raises `OSError`."""
    found = []
    for record in _records(path):
        match record:
            case {"type": "token_usage_record", "payload": {"root_turn_id": root, "usage": usage}}:
                if root == root_turn:
                    found.append(_usage(usage))
    return found


def compaction_usage(path: Path, turn: str) -> Usage | None:
    """Return the usage of that turn's last compaction. Raises `OSError`."""
    found = None
    for record in _records(path):
        match record:
            case {"type": "compacted", "payload": dict(compaction)}:
                last = compaction.get("latest_token_usage_record") or {}
                # If the provider reported no usage, the record is that of an earlier request.
                is_own = last.get("response_id") == compaction.get("compaction_response_id")
                found = _usage(last["usage"]) if is_own and last.get("turn_id") == turn else None
    return found


def clamped_usage(*counts: int) -> Usage:
    """Return a `Usage` whose counts are neither negative nor absurdly large."""
    return Usage(*(min(max(count, 0), _MAX_TOKENS) for count in counts))


def _usage(counts: Json) -> Usage:
    return clamped_usage(*(counts[count.name] for count in fields(Usage)))


def has_plain_tools(path: Path) -> bool:
    """Return whether a thread was opened with tools in no namespace. Raises `OSError`."""
    match next(_records(path), None):
        case {"payload": {"dynamic_tools": [{"type": "function"}, *_]}}:
            return True
    return False


def parent_thread(path: Path) -> str | None:
    """Return the id of the thread that started this one, if it is a sub-agent's."""
    with suppress(FileNotFoundError):
        match next(_records(path), None):
            case {"payload": {"parent_thread_id": str(parent)}}:
                return parent
    return None


def _records_with_base(path: Path, end: float = inf) -> Iterator[object]:
    """Yield a thread's records, after those of the thread that it was forked from, if any."""
    for record in _records(path, end):
        match record:
            case {
                "payload": {"history_base": {"thread_id": str(base), "end_byte_offset": int(at)}}
            }:
                home = path.parents[4]
                if not (names := find_thread_files(home, [base])):
                    raise OSError(errno.ENODATA, "the thread that it was forked from is gone")
                yield from _records_with_base(home / names[0], at)
        yield record


def _records(path: Path, end: float = inf) -> Iterator[object]:
    with path.open("rb") as file:
        while file.tell() < end and (line := file.readline()):
            yield from _parsed([line])


def _parsed(lines: Iterable[bytes]) -> Iterator[object]:
    for line in lines:
        with suppress(ValueError):  # A crash can leave half a line.
            yield safe_json.loads(line)


def _is_example(item: Json) -> bool:
    return EXAMPLE_MARK in (item.get("id") or "")


def _is_context(item: Json) -> bool:
    metadata = item.get("internal_chat_message_metadata_passthrough") or {}
    kinds = metadata.get("content_item_kinds") or ()
    return (
        item.get("role") in ("developer", "system")
        or item.get("type") == "configuration_update"
        or any(kind.startswith(_CONTEXT) for kind in kinds)
    )


def fingerprint(item: Input) -> str:
    """Return a hash of an input, since after a restore the same id may mean other input."""
    return hashlib.sha256(f"{item.key}\n{item.text_without_note}".encode()).hexdigest()[:16]


def legacy_fingerprint(item: Input) -> str:
    """Return the fingerprint that Lastword 0.1.0 wrote into threads for this input.

    Those are in Codex's own files, which no database migration reaches. Two inputs with the same
    text get the same one, so it counts only when a turn that was cut off is recovered.
    """
    return f"{zlib.crc32(item.text.encode()):x}"


def client_id_for(inputs: Iterable[Input]) -> str | None:
    """Return the client id for a user message that carries these inputs."""
    return ",".join(f"{item.id}.{fingerprint(item)}" for item in inputs) or None


def inputs_named_in(client_id: str | None) -> dict[int, str]:
    """Return the fingerprints that a message's client id lists, by input id."""
    pairs = re.findall(r"(?:^|,)(\d+)\.(\w+)", client_id or "")
    return {int(number): digest for number, digest in pairs}
