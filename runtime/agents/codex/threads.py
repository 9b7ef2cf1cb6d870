"""Opens or resumes the Codex thread of a conversation.

Codex fixes a thread's tools and instructions when it opens. So when they change, the history moves
to a new thread. Only a history that is gone is replaced by the conversation's short transcript.
"""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ...prompting.envelope import element
from ...prompting.templates import PromptTemplates
from ...types.agent import Setup
from ...utils.clock import Clock
from ...workspace.isolation.network import is_isolated
from ..process import RpcError
from ..run_context import Line
from . import assistant, guidance, history, methods, tools, trimming
from .history import CodexHistory
from .schema import Json
from .server import AppServer, CodexThread
from .thread_params import ThreadParams, with_scripts

log = logging.getLogger(__name__)

_LOCKED = "active writer"
_RESUME_TRIES = 50  # A Codex that is exiting or unloading a thread locks it for a moment.


class ThreadLoader:
    """Loads threads into one Codex process. Each method raises `RpcError` if Codex refuses."""

    def __init__(
        self,
        server: AppServer,
        on_message: Callable[[CodexThread, methods.Message], None],
        record: Callable[[str], None],
        templates: PromptTemplates,
        clock: Clock,
    ) -> None:
        self.server = server
        self.templates = templates
        self.found_locked = False  # Another Codex process had the thread that was to be resumed.
        self._on_message = on_message
        self._record = record  # Adds a thread's id to the conversation's `ThreadIndex`.
        self._clock = clock
        self._form = ""  # The form of the tools at the last `load`.

    async def load(self, setup: Setup, oldest_input: int, line: Line, *, busy: bool) -> CodexThread:
        """Return the thread for a run: the existing one, or a new one with its history."""
        form = self._form = await self.server.tool_form(setup.model)
        thread = await self.resume(setup, oldest_input, busy=busy)
        must_separate = busy and thread and not _may_share_commands(setup, thread.params)
        must_move = setup.outdated or must_separate
        if thread and not must_move and self._fits(thread, setup, form, busy):
            return thread
        past = await (self.history(thread) if thread else self._history_from_file(setup.thread))
        seed = self.note("moved") if past.items else await line.transcript()
        moved = await self.open(setup, past, seed)
        if thread and past.items:
            moved.texts_without_id = thread.texts_without_id
        return moved

    async def resume(self, setup: Setup, oldest_input: int, *, busy: bool) -> CodexThread | None:
        """Return the conversation's existing thread, or None if it cannot be resumed.

        A change of parameters needs a reload, which is put off while the thread is `busy`.
        """
        if not setup.thread:
            return None
        server, loaded = self.server, self.server.threads.get(setup.thread)
        if loaded and setup.outdated:
            return loaded
        params = await server.thread_params(setup, loaded)
        if loaded:
            if busy or loaded.params.loads_like(params):
                access = replace(loaded.params.access, snapshots=params.access.snapshots)
                loaded.params = replace(loaded.params, access=access)
                self._link_scripts(loaded)  # A temp cleaner may have removed the link.
                return loaded
            await server.rpc.call("thread/unsubscribe", {"threadId": loaded.id})
        self._record(setup.thread)
        thread = server.threads[setup.thread] = CodexThread(setup.thread, self._on_message, params)
        try:
            await self._resume(thread, setup)
            await self._enter_workspace(thread)
            await self._recall_inputs(thread, oldest_input)
        except (RpcError, OSError) as error:
            del server.threads[thread.id]
            self.found_locked = _LOCKED in str(error)
            log.warning("Replacing a thread that Codex cannot resume: %s", error)
            return None
        return thread

    async def open(self, setup: Setup, past: CodexHistory, seed: str) -> CodexThread:
        """Start a new thread with this history. The `seed` text precedes its first message."""
        server, toolsets = self.server, setup.toolsets
        form = await server.tool_form(setup.model)
        plain, examples = form != "namespaced", self._examples(setup, form)
        params = await server.thread_params(setup, server.threads.get(setup.thread or ""))
        request = self._start_request(setup, params, form)
        if spare := server.spare.take(request, server.config):
            opened = await spare.opening
        else:
            request = with_scripts(request, params.scripts.folder)
            opened = await server.rpc.call(methods.THREAD_START, request)
        thread = CodexThread(
            opened["thread"]["id"], self._on_message, params, plain=plain, seed=seed
        )
        thread.scripts_link = spare.scripts_link if spare else None
        self._link_scripts(thread)
        self._record(thread.id)
        server.threads[thread.id] = thread
        thread.update_from(opened)
        await self._enter_workspace(thread)
        previous = server.threads.get(setup.thread or "")
        if previous or past.items:  # Any other thread gets its title after its first turn.
            self.set_title(thread, (previous and previous.title) or setup.title)
        thread.examples = tuple(item["id"] for item in examples)
        if past.items:
            thread.inherited, thread.inputs = True, dict(past.inputs)
        if items := [*examples, *tools.renamed(past.items, toolsets, plain=plain)]:
            await server.rpc.call("thread/inject_items", {"threadId": thread.id, "items": items})
        return thread

    def open_spare(self, setup: Setup, like: CodexThread) -> None:
        """Open a spare like the thread that `load` returned, if Codex has nothing else to do."""
        server, params = self.server, like.params
        is_usual = setup.assistant or not (setup.is_narrowed or setup.grants)
        if is_usual and server.wants_spare:
            request = self._start_request(setup, params, self._form)
            server.spare.fill(request, server.config, params.policy.launch, self._clock)

    def discard(self, thread: CodexThread) -> None:
        """Delete a thread that no conversation has adopted."""
        self.server.threads.pop(thread.id, None)
        self.server.rpc.call_nowait("thread/delete", {"threadId": thread.id})

    async def history(self, thread: CodexThread) -> CodexHistory:
        return await read_history(thread.file)

    def note(self, key: str) -> str:
        """Return a prompt template's note to the model, in Lastword's envelope."""
        return element("lastword", {}, self.templates(f"notes.{key}"))

    def _examples(self, setup: Setup, form: str) -> list[Json]:
        return guidance.examples(setup, self.templates) if form == "guided" else []

    def _fits(self, thread: CodexThread, setup: Setup, form: str, busy: bool) -> bool:
        """Return whether a thread has the tools and examples of this form.

        A compaction breaks the examples. Their repair is put off while the thread is `busy`.
        """
        wanted = tuple(item["id"] for item in self._examples(setup, form))
        return thread.plain == (form != "namespaced") and (busy or thread.examples == wanted)

    async def _history_from_file(self, thread: str | None) -> CodexHistory:
        """Read the history of a thread that cannot be resumed, as when it is open elsewhere."""
        home = self.server.codex_home
        names = await asyncio.to_thread(history.find_thread_files, home, [thread]) if thread else ()
        return await read_history(home / names[-1]) if names else CodexHistory()

    def set_title(self, thread: CodexThread, title: str) -> None:
        """Give a thread a title, or Codex's lists would show its first message's envelope."""
        if title and not thread.title:
            thread.title = title
            self.server.rpc.call_nowait("thread/name/set", {"threadId": thread.id, "name": title})

    def _link_scripts(self, thread: CodexThread) -> None:
        if thread.scripts_link and is_isolated(thread.params.policy):
            try:
                thread.params.scripts.link(thread.scripts_link)
            except OSError as error:
                raise RpcError(f"Cannot create {thread.scripts_link}: {error.strerror}.") from None

    def _start_request(self, setup: Setup, params: ThreadParams, form: str) -> Json:
        """Return the request that opens a new thread. It names no conversation."""
        plain, toolsets = form != "namespaced", setup.toolsets
        if form == "guided":
            toolsets = guidance.with_final_required(toolsets)
        offered = [*tools.plain(toolsets, self.templates)] if plain else tools.namespaced(toolsets)
        thread_options = {"dynamicTools": offered, "model": setup.model}
        return self._open_request(setup, params, plain) | thread_options

    def _open_request(self, setup: Setup, params: ThreadParams, plain: bool) -> Json:
        config = {"hooks.state": self.server.hook_trust} | params.config | self.server.relay_config
        if plain:
            config |= tools.PLAIN_CONFIG
        elif not setup.assistant:
            config |= trimming.thread_config(self.server.config)
        return {
            "cwd": params.opens_in,
            "developerInstructions": setup.instructions,
            "approvalPolicy": "on-request",
            "approvalsReviewer": "user",
            "config": config,
        } | (assistant.thread_options(setup.instructions) if setup.assistant else {})

    async def _enter_workspace(self, thread: CodexThread) -> None:
        if (folder := str(thread.params.workspace)) != thread.params.opens_in:
            move = {"threadId": thread.id, "cwd": folder}
            await self.server.rpc.call("thread/settings/update", move)

    async def _resume(self, thread: CodexThread, setup: Setup) -> None:
        plain = await self.server.tool_form(setup.model) != "namespaced"
        request = self._open_request(setup, thread.params, plain)
        request = with_scripts(request, thread.params.scripts.folder)
        request |= {"threadId": thread.id, "excludeTurns": True}
        for left in reversed(range(_RESUME_TRIES)):
            try:
                thread.update_from(
                    opened := await self.server.rpc.call(methods.THREAD_RESUME, request)
                )
                break
            except RpcError as error:
                if not left or not any(word in str(error) for word in (_LOCKED, "closing")):
                    raise
                await self._clock.wait(0.1)
        # Codex ignores the config for a thread that it still has loaded.
        if setup.is_narrowed and not thread.params.is_enforced_by(opened["sandbox"]):
            raise RpcError("it kept a wider sandbox than this turn may have")
        thread.plain = await asyncio.to_thread(history.has_plain_tools, thread.file)
        if thread.plain:
            thread.examples = (await self.history(thread)).examples

    async def _recall_inputs(self, thread: CodexThread, oldest: int) -> None:
        """Find which inputs from `oldest` on are in the history, reading it backwards."""
        thread.texts_without_id = await asyncio.to_thread(history.texts_without_id, thread.file)
        request: Json = {"threadId": thread.id, "limit": 20, "sortDirection": "desc"}
        while oldest:
            page = await self.server.rpc.call(methods.ITEMS_LIST, request)
            for entry in page["data"]:
                item = entry["item"]
                if item["type"] == "userMessage" and (
                    held := history.inputs_named_in(item["clientId"])
                ):
                    if max(held) < oldest:
                        return
                    thread.inputs = held | thread.inputs
            if not page["nextCursor"]:
                return
            request["cursor"] = page["nextCursor"]


def _may_share_commands(setup: Setup, params: ThreadParams) -> bool:
    """Return whether a run may use a thread in which commands are still running.

    Such a thread cannot be given another sandbox, and the run could type into those commands.
    """
    return not (setup.read_only or params.read_only) and setup.planning == params.planning


async def read_history(file: Path) -> CodexHistory:
    """Read a thread's file off the event loop. A missing file gives an empty history."""
    try:
        return await asyncio.to_thread(history.read, file)
    except FileNotFoundError:
        return CodexHistory()
    except OSError as error:
        raise RpcError(f"{file} cannot be read: {error.strerror}.") from None
