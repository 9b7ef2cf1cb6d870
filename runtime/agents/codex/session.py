"""Routes Codex's messages for one conversation, so that a run sees only its own turn.

A sub-agent works in a thread and turns of its own. The "root" of any turn is the top-level turn
that caused it, which is how a sub-agent's work is traced to a run.
"""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Protocol

from ...types.agent import AgentError, BackgroundUsage, CopiedIn, Opened, Setup, Start, Usage
from ...types.agent_base import Reports
from ...utils.clock import Timer
from ..run_context import Line
from . import compaction, handoff, history, methods
from .background import BackgroundTerminals
from .schema import Json, TurnStartResponse
from .server import AppServer, CodexThread
from .supervisor import CodexSupervisor
from .threads import ThreadLoader

log = logging.getLogger(__name__)

IDLE_S = 300.0  # A conversation's threads are unloaded after this long with no work.
MAX_WARM = 200  # Each idle conversation holds over a megabyte, and two file descriptors.
READ_S = 1.0  # A model that waits for a command reads its result well within this time.
_LOCKED = "Another Codex has this conversation open. Close it there, and try again."
_LOST = "Codex no longer has this conversation's thread."


class BoundRun(Protocol):
    """What a session needs from the run that currently has its thread."""

    @property
    def compacting(self) -> bool: ...
    def begin(self, turn: str) -> None: ...
    def forget_step(self, item: str) -> None: ...
    def owns(self, thread: CodexThread, message: methods.Message) -> bool: ...
    def on_message(self, message: methods.Message, usage: Usage | None) -> None: ...
    def on_subagent_message(self, message: methods.Message) -> None: ...
    def fail(self, *, ended: bool) -> None: ...


class CodexSession:
    """One conversation's loaded threads, background commands and current run.

    All sessions share `warm`, which lists those with loaded threads, the longest idle first.
    """

    def __init__(
        self,
        conversation: str,
        codex: CodexSupervisor,
        warm: dict["CodexSession", Timer],
        reports: Reports,
    ) -> None:
        self.codex = codex
        self.lock = asyncio.Lock()  # A run holds this, and so does a compaction between runs.
        self.deaths = 0  # How many of this conversation's runs in a row Codex has died in.
        self._conversation = conversation
        self._warm = warm
        self._reports = reports
        self._server: AppServer | None = None
        self._background = BackgroundTerminals(conversation, reports)
        self._charging: set[asyncio.Task[None]] = set()
        self._run: BoundRun | None = None
        self._last_run = ""
        self._turn = 0  # The id of the latest Lastword turn.
        self._roots: set[str] = set()  # The Codex turns of that Lastword turn.
        # While a turn is being started, messages wait here.
        self._buffered: list[tuple[CodexThread, methods.Message]] | None = None

    def roots_of(self, start: Start) -> set[str]:
        """Register a new run, and return the Codex turns of its Lastword turn.

        The runs of one turn share the set, so that an abort also ends what earlier ones started.
        """
        self._last_run = start.id
        if start.turn != self._turn:
            self._turn, self._roots = start.turn, set()
        return self._roots

    def run_ended(self, *, died: bool) -> None:
        """Count Codex's deaths. The timer keeps the session, and so the count, for the next run."""
        self.deaths = self.deaths + 1 if died else 0
        if died:
            self._keep_warm()

    def abort_ended(self, run: str) -> None:
        """Stop the work that a finished run left, if it was this conversation's last run."""
        if run == self._last_run:
            self.end_work(self._roots)

    async def compact(self, setup: Setup, line: Line) -> None:
        """Compact the thread. If its setup is outdated, it is replaced only at the next run."""
        try:
            async with self.lock:
                threads = self.threads(await self.codex.reachable())
                if not (thread := await threads.resume(setup, 0, busy=self.busy(setup.thread))):
                    raise AgentError(_LOCKED if threads.found_locked else _LOST)
                compacted = await compaction.compact(threads, thread, setup, self.codex.clock)
                if compacted is not thread:
                    line.tell(Opened(compacted.id, compacted.model))
                await self._settle()
        finally:
            self._mark_idle()

    async def copy_in(self, setup: Setup, thread: str) -> CopiedIn:
        """Copy a CLI thread into a new thread. A run may be active in another one meanwhile."""
        try:
            threads = self.threads(await self.codex.reachable())
            return await handoff.copy_in(threads, setup, thread)
        finally:
            self._mark_idle()

    def stop_background(self, command: str | None) -> int:
        """Stop one background command, or all work if `command` is None. Return the count."""
        if command:
            return self._background.end_one(self._server.rpc, command) if self._server else 0
        count = self._background.running + sum(bool(thread.active) for thread in self._threads())
        self.end_work(None)
        return count if self._server and not self._server.rpc.gone else 0

    # The interface for a run

    def threads(self, server: AppServer) -> ThreadLoader:
        """Return a loader whose threads send their messages to this session."""
        if server is not self._server:
            self._server = server
            self._background = BackgroundTerminals(self._conversation, self._reports)
        codex, record = self.codex, partial(self.codex.index.add, self._conversation)
        return ThreadLoader(server, self._on_message, record, codex.templates, codex.clock)

    def busy(self, thread_id: str | None) -> bool:
        """Return whether a thread or one of its sub-agents has work under way."""
        loaded = self._server.threads.get(thread_id or "") if self._server else None
        family = (thread for thread in self._threads() if loaded and thread.params is loaded.params)
        return any(thread.active or self._background.holds(thread) for thread in family)

    @asynccontextmanager
    async def bind(
        self,
        run: BoundRun,
        server: AppServer,
        method: methods.Method[TurnStartResponse],
        params: Json,
    ) -> AsyncIterator[None]:
        """Start a turn, and route its messages to `run` while the block lasts.

        The run's turn is the one whose id this call returns. Until then, messages are buffered.
        """
        self._buffered = []
        try:
            try:
                run.begin((await server.rpc.call(method, params))["turn"]["id"])
                self._run = run
            finally:
                buffered, self._buffered = self._buffered, None
                for thread, message in buffered:
                    self._on_message(thread, message)
            yield
            await self._settle()
        finally:
            self._run = None
            self._report_late()
            self._mark_idle()

    def end_work(self, roots: set[str] | None) -> None:
        """Stop the commands and sub-agents of these turns, or of all turns.

        An interrupt of the turn itself stops neither.
        """
        if not self._server:
            return
        rpc = self._server.rpc
        for thread in self._threads():
            root = thread.roots.get(thread.active or "")
            if root and (roots is None or (root in roots and root != thread.active)):
                rpc.call_nowait("turn/interrupt", {"threadId": thread.id, "turnId": thread.active})
                rpc.call_nowait("thread/backgroundTerminals/clean", {"threadId": thread.id})
        self._background.end(rpc, roots)

    # Messages from Codex

    def _on_message(self, thread: CodexThread, message: methods.Message) -> None:
        if self._buffered is not None:
            self._buffered.append((thread, message))
            return
        try:
            self._route(thread, message)
        except Exception:
            log.exception("Handling Codex's %s failed.", message.method)
            if self._server:
                self._server.reject(message)
            if self._run:
                self._run.fail(ended=isinstance(message, methods.TurnCompleted))

    def _route(self, thread: CodexThread, message: methods.Message) -> None:
        usage = thread.new_usage(message) if isinstance(message, methods.TokensUsed) else None
        run, run_usage = self._run, None
        self._track(thread, message)
        if run and run.owns(thread, message):
            if not run.compacting:
                run_usage, usage = usage, None
            run.on_message(message, run_usage)
        elif run and self._is_from_subagent(thread, message):
            run.on_subagent_message(message)
        elif self._server:
            self._server.reject(message)
        if usage:
            self._reports.send(BackgroundUsage(self._conversation, usage))

    def _is_from_subagent(self, thread: CodexThread, message: methods.Message) -> bool:
        turn = message.turn or thread.active or ""
        root = thread.roots.get(turn)
        return root != turn and root in self._roots

    def _track(self, thread: CodexThread, message: methods.Message) -> None:
        """Update the state of the thread and of its background commands from a message."""
        match message:
            case methods.TurnStarted():
                thread.started(message.params["turn"])
            case methods.TurnCompleted() if thread.ends_with(message.turn):
                thread.ended(message.params["turn"])
                self._between_steps(thread, message.turn)
            case methods.TokensUsed():
                self._between_steps(thread, message.turn)
            case methods.ItemStarted():
                item = message.params["item"]
                if item["type"] == "commandExecution":
                    self._background.started(thread, message.turn, item)
                elif item["type"] == "contextCompaction":
                    thread.tokens_before_compaction = thread.tokens
            case methods.ItemCompleted():
                item = message.params["item"]
                if item["type"] == "userMessage":
                    thread.inputs |= history.inputs_named_in(item["clientId"])
                    thread.seed = ""
                elif item["type"] == "contextCompaction":
                    thread.examples = history.examples_after_compaction(thread.examples)
                    self._compacted(thread, message.turn or "")
                elif item["type"] == "commandExecution":
                    thread.params.scripts.drop_widening(item["id"])
                    if self._background.finished(thread, item):
                        self._ended_late(message.turn)

    def _compacted(self, thread: CodexThread, turn: str) -> None:
        """Read the cost of a compaction by the provider, for which Codex reports no usage."""
        if self._server and thread.tokens == thread.tokens_before_compaction:
            task = self.codex.tasks.spawn(self._charge_compaction(self._server, thread, turn))
            self._charging.add(task)
            task.add_done_callback(self._charging.discard)

    async def _charge_compaction(self, server: AppServer, thread: CodexThread, turn: str) -> None:
        if usage := await compaction.read_usage(server, thread, turn):
            self._reports.send(BackgroundUsage(self._conversation, usage))

    async def _settle(self) -> None:
        """Finish the reports that the engine must attribute to the work that is ending."""
        await self._background.wait_for_lookups()
        if self._charging:
            await asyncio.wait(self._charging)

    def _between_steps(self, thread: CodexThread, turn: str | None) -> None:
        """Detach unfinished commands and report unread results, while the model waits for none."""
        assert self._server
        for item in self._background.detach(self._server.rpc, thread, turn):
            if self._run:
                self._run.forget_step(item)
        self._report_late()

    def _ended_late(self, turn: str | None) -> None:
        """Report a background command's result, unless the model may be reading it right now.

        A command of the current turn is left for the next pause between steps.
        """
        if not self._run:
            self._report_late()
        elif turn not in self._roots:
            self.codex.tasks.call_later(READ_S, partial(self._report_late, turn))

    def _report_late(self, root: str | None = None) -> None:
        if self._server and self._background.has_results:
            self.codex.tasks.spawn(self._background.report(self._server.rpc, root))

    # Idle threads

    def _threads(self) -> list[CodexThread]:
        loaded = self._server.threads.values() if self._server else ()
        return [thread for thread in loaded if thread.on_message == self._on_message]

    def _mark_idle(self) -> None:
        """Restart the idle timer, and unload the longest idle session if too many are loaded."""
        self._keep_warm()
        if len(self._warm) > MAX_WARM:
            next(iter(self._warm))._unload()

    def _keep_warm(self) -> None:
        if timer := self._warm.pop(self, None):
            timer.cancel()
        self._warm[self] = self.codex.clock.call_later(IDLE_S, self._unload)

    def _unload(self) -> None:
        self._warm.pop(self).cancel()
        for thread in self._threads():
            if self.lock.locked() or thread.active or self._background.holds(thread):
                self._keep_warm()
            elif self._server:
                del self._server.threads[thread.id]
                self._server.rpc.call_nowait("thread/unsubscribe", {"threadId": thread.id})
