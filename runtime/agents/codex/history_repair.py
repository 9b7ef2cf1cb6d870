"""Repairs a thread whose history the provider refuses, and which would fail every later turn.

The repair tries copies of the thread with more and more left out. A copy is kept only if the
provider answers it, so a refusal with another cause costs the conversation nothing.
"""

from collections.abc import AsyncIterator, Iterator
from dataclasses import replace

from ...types.agent import FailureKind, Setup
from ..run_context import Line
from . import methods, schema
from .errors import ErrorSource, error_source, failure
from .history import CodexHistory
from .schema import Json
from .server import CodexThread
from .threads import ThreadLoader


async def candidates(
    threads: ThreadLoader,
    thread: CodexThread,
    setup: Setup,
    error: schema.TurnError,
    line: Line | None,
    *,
    has_responded: bool,
) -> AsyncIterator[CodexThread]:
    """Yield new threads to try in place of a refused one, each with less of its history.

    `has_responded` says that the model had answered earlier in the failed turn. The last candidate
    has only the conversation's transcript. A compaction passes no `line`, and stops before that
    one.
    """
    if (cause := error_source(error)) is ErrorSource.UNRELATED:
        return
    repeated = not has_responded and await _failed_before(threads, thread, cause)
    # A server error may pass, and Codex compacts a full context itself, so wait for a repeat.
    if cause in (ErrorSource.POSSIBLY_CONTENT, ErrorSource.SIZE) and not repeated:
        return
    if not line and cause is ErrorSource.CONTENT:
        cause = ErrorSource.MEDIA  # A summary keeps no images and no reasoning anyway.
    last_tried = complete = await threads.history(thread)
    placeholder = threads.templates("notes.refused_picture")
    for note, shorter in _reduced_histories(complete, cause, placeholder, repeated=repeated):
        if shorter.items != last_tried.items:
            last_tried = shorter
            yield await threads.open(setup, shorter, threads.note(note))
    if line and repeated and cause is not ErrorSource.POSSIBLY_CONTENT:
        seed = "\n".join(filter(None, [await line.transcript(), threads.note("mended_afresh")]))
        yield await threads.open(setup, CodexHistory(), seed)


def names_unknown_model(error: schema.TurnError) -> bool:
    return failure(error).kind is FailureKind.UNKNOWN_MODEL


async def without_previous_model(
    threads: ThreadLoader, thread: CodexThread, setup: Setup
) -> AsyncIterator[CodexThread]:
    """Yield a whole copy, for a thread that cannot leave a model that the provider refuses.

    When the model changes, Codex may first compact the thread with the previous one.
    """
    yield await threads.open(setup, await threads.history(thread), thread.seed)


async def _failed_before(threads: ThreadLoader, thread: CodexThread, cause: ErrorSource) -> bool:
    """Return whether the previous turn also failed, on its content or with this same cause.

    Codex stores each turn's error, so this holds across a restart.
    """
    params = {"threadId": thread.id, "limit": 2, "sortDirection": "desc", "itemsView": "notLoaded"}
    turns = (await threads.server.rpc.call(methods.TURNS_LIST, params))["data"]
    if len(turns) < 2 or not (error := turns[1]["error"]):
        return False
    previous = error_source(error)
    is_certain = previous not in (ErrorSource.UNRELATED, ErrorSource.POSSIBLY_CONTENT)
    return is_certain or previous is cause


def _reduced_histories(
    past: CodexHistory, cause: ErrorSource, placeholder: str, *, repeated: bool
) -> Iterator[tuple[str, CodexHistory]]:
    """Yield ever smaller histories, each with the key of a note on what was left out."""
    answered, unanswered = _split_at_last_response(past.items)
    without_images = [_without_images(item, placeholder) for item in unanswered]
    yield "mended_parts", replace(past, items=answered + without_images)
    if cause is ErrorSource.POSSIBLY_CONTENT or not (repeated or cause is ErrorSource.MEDIA):
        return
    if repeated:  # Without the fingerprints, this turn's input is sent again.
        results = [item for item in without_images if item.get("role") != "user"]
        if len(without_images) - len(results) > 1 and cause is not ErrorSource.MEDIA:
            yield "mended_messages", CodexHistory(answered + results)
    text_only = [_without_images(item, placeholder) for item in past.items]
    plain = [item for item in text_only if item["type"] != "reasoning"]
    if plain != answered + without_images:
        # A call that has its id is refused without the reasoning that came with it.
        yield "mended_parts", replace(past, items=[item | {"id": None} for item in plain])


def _split_at_last_response(items: list[Json]) -> tuple[list[Json], list[Json]]:
    """Split a history after the last item that the model wrote."""
    at = len(items)
    while at and (items[at - 1].get("role") == "user" or "output" in items[at - 1]):
        at -= 1
    return items[:at], items[at:]


def _without_images(item: Json, placeholder: str) -> Json:
    text_part = {"type": "input_text", "text": placeholder}
    for key in ("content", "output"):
        if isinstance(parts := item.get(key), list):
            return item | {key: [text_part if p["type"] == "input_image" else p for p in parts]}
    return item
