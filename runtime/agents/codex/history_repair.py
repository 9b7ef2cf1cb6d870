"""Mends a thread whose provider refuses its history, which would else fail every later request.

It tries copies with more and more left out. A copy is kept only if the provider answers it, so a
refusal with another cause costs the conversation nothing.
"""

from collections.abc import AsyncIterator, Iterator
from dataclasses import replace

from ...types.agent import FailureKind, Setup
from ..run_context import Line
from . import methods, schema
from .errors import ErrorSource, blame, failure
from .history import CodexHistory
from .schema import Json
from .server import CodexThread
from .threads import ThreadLoader


async def trials(
    threads: ThreadLoader,
    thread: CodexThread,
    setup: Setup,
    error: schema.TurnError,
    line: Line | None,
    *,
    worked: bool,
) -> AsyncIterator[CodexThread]:
    """Each replaces the one before. `worked` says that the model had answered in the failed turn.

    The last has only the conversation's transcript. A compaction, which has no `line`, stops short
    of that.
    """
    if (cause := blame(error)) is ErrorSource.NOT:
        return
    before = ErrorSource.NOT if worked else await _blame_before(threads, thread)
    again = before not in (ErrorSource.NOT, ErrorSource.PERHAPS) or before is cause
    if cause in (ErrorSource.PERHAPS, ErrorSource.SIZE) and not again:
        return
    if not line and cause is ErrorSource.CONTENT:
        cause = ErrorSource.PARTS  # a summary keeps no picture and no reasoning anyway
    tried = whole = await threads.history(thread)
    placeholder = threads.templates("notes.refused_picture")
    for note, shorter in _copies(whole, cause, placeholder, again=again):
        if shorter.items != tried.items:
            tried = shorter
            yield await threads.open(setup, shorter, threads.note(note))
    if line and again and cause is not ErrorSource.PERHAPS:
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


async def _blame_before(threads: ThreadLoader, thread: CodexThread) -> ErrorSource:
    """Of the turn before the last. Codex keeps each turn's error, through a restart too."""
    params = {"threadId": thread.id, "limit": 2, "sortDirection": "desc", "itemsView": "notLoaded"}
    turns = (await threads.server.rpc.call(methods.TURNS_LIST, params))["data"]
    return blame(error) if turns[1:] and (error := turns[1]["error"]) else ErrorSource.NOT


def _copies(
    past: CodexHistory, cause: ErrorSource, placeholder: str, *, again: bool
) -> Iterator[tuple[str, CodexHistory]]:
    """Each with the note that tells the model what is missing."""
    answered, unanswered = _split(past.items)
    blind = [_without_pictures(item, placeholder) for item in unanswered]
    yield "mended_parts", replace(past, items=answered + blind)
    if cause is ErrorSource.PERHAPS or not (again or cause is ErrorSource.PARTS):
        return
    if again:  # with no marks, this turn's input is given anew
        results = [item for item in blind if item.get("role") != "user"]
        if len(blind) - len(results) > 1 and cause is not ErrorSource.PARTS:
            yield "mended_messages", CodexHistory(answered + results)
    bare = [_without_pictures(item, placeholder) for item in past.items]
    if (plain := [item for item in bare if item["type"] != "reasoning"]) != answered + blind:
        # A call that has its id is refused without the reasoning that came with it.
        yield "mended_parts", replace(past, items=[item | {"id": None} for item in plain])


def _split(items: list[Json]) -> tuple[list[Json], list[Json]]:
    """After the last thing that the model wrote."""
    at = len(items)
    while at and (items[at - 1].get("role") == "user" or "output" in items[at - 1]):
        at -= 1
    return items[:at], items[at:]


def _without_pictures(item: Json, placeholder: str) -> Json:
    words = {"type": "input_text", "text": placeholder}
    for key in ("content", "output"):
        if isinstance(parts := item.get(key), list):
            return item | {key: [words if p["type"] == "input_image" else p for p in parts]}
    return item
