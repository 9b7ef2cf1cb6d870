"""Runs the tools of a bot and of its sources, so that no effect happens twice or unnoticed.

A call is committed before it begins. Its key is made from the turn's first input, the tool, the
arguments and the number of identical calls before it. A recovery or a retry that repeats the call
therefore finds the record: a finished call gives its stored result, and one that was cut off is in
doubt and is not run again. A call also outlives the agent's run, so the chat can be told its fate.
"""

import asyncio
import hashlib
import json
import logging
import os
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count

from .. import notices
from ..channels import ChannelManager
from ..outbox.outbox import Outbox
from ..prompting.templates import PromptTemplates
from ..store.records import InboxItem
from ..store.store import Store
from ..store.tool_calls import CallOutcome, CallRecord
from ..types.agent import ToolCall, ToolResult
from ..types.messages import Address, Send
from ..utils.clock import Clock
from ..utils.fault_isolation import IsolatedError, TimedOut, run_isolated
from ..utils.memos import Memos
from ..utils.secrets import scrub
from ..utils.tasks import Tasks

log = logging.getLogger(__name__)

_SALT = "tools:salt"  # a memo that keeps this database's keys apart from another's


@dataclass(frozen=True, slots=True)
class Work:
    """One call, ready to be made."""

    call: ToolCall
    start: Callable[[str], Awaitable[ToolResult]]  # takes the idempotency key
    ask: Callable[[], Awaitable[ToolResult | None]]  # gets any approval, or returns the refusal
    check: Callable[[], ToolResult | None]  # returns the refusal, if the turn lacks the right now
    repeatable: bool
    cancellable: bool = True
    timeout_s: float | None = None


@dataclass(slots=True)
class _Running:
    record: CallRecord
    work: Work
    task: asyncio.Task[None] = field(init=False)
    began: bool = False
    announced: bool = False  # the chat was told that it is still running
    left_behind: bool = False  # the model ended the turn without its result
    result: ToolResult | None = None
    over: asyncio.Event = field(default_factory=asyncio.Event)


class ToolExecutor:
    """The calls of one turn."""

    def __init__(
        self,
        address: Address,
        turn: int,
        *,
        store: Store,
        outbox: Outbox,
        templates: PromptTemplates,
        clock: Clock,
        tasks: Tasks,
    ) -> None:
        self._address = address
        self._turn = turn
        self._store = store
        self._outbox = outbox
        self._templates = templates
        self._clock = clock
        self._tasks = tasks
        self._records: dict[str, CallRecord] = {}  # the latest for each key
        self._running: dict[str, _Running] = {}
        self._taken: set[str] = set()  # the keys of this run's calls that are not up for a retry

    def resume(self, records: Iterable[CallRecord]) -> None:
        """Take the calls from before a restart. One that had not ended is in doubt."""
        for record in records:
            record.outcome = record.outcome or CallOutcome.IN_DOUBT
            self._records[record.key] = record

    def recover(self) -> list[CallRecord]:
        """Start the count of identical calls again, and return the calls to tell the model of."""
        self._taken = set()
        return [record for record in self._records.values() if not record.repeatable]

    async def run(self, work: Work, items: Sequence[InboxItem]) -> ToolResult:
        first, call, taken = min(items, key=lambda item: item.id), work.call, self._taken
        identity = (call.namespace, call.name, json.dumps(call.arguments, sort_keys=True))
        keys = (idempotency_key(self._store.memos, first, *identity, n) for n in count())
        taken.add(key := next(key for key in keys if key not in taken))
        if first.inbound.repeats and key not in self._records:
            self._remember(await self._store.tool_calls.latest(key))
        result = await self._result(key, work)
        if not result.ok:
            taken.discard(key)  # the model's next try is the same call, and keeps its key
        return result

    def interrupt(self) -> None:
        """End the calls of a turn that was stopped or has failed, and tell the chat of each."""
        for running in list(self._running.values()):
            if running.began and not running.work.cancellable:
                self._announce(running)
                continue
            running.task.cancel()
            if running.began:
                self._leave_in_doubt(running, self._told(False, "tool_in_doubt"))
            else:
                self._end(running, CallOutcome.FAILED, self._told(False, "after_release"))

    def leave_running(self) -> None:
        """Let the calls of an answered turn finish, and tell the chat of any that fails."""
        for running in self._running.values():
            running.left_behind = True

    def _remember(self, record: CallRecord | None) -> None:
        if record:
            self._records.setdefault(record.key, record)

    async def _result(self, key: str, work: Work) -> ToolResult:
        if key not in self._running:
            if refusal := self._from_record(key, work) or await work.ask():
                return refusal
            # A run that died may have made the same call while the approval was open.
            if key not in self._running:
                if known := self._from_record(key, work):
                    return known
                self._begin(key, work)
        running = self._running[key]
        # A call that can be cancelled keeps its own time, so that the log says where it hung.
        if not await self._clock.wait(None if work.cancellable else work.timeout_s, running.over):
            log.error("The tool %s did not finish within %g s.", work.call.name, work.timeout_s)
            self._announce(running)
            return self._told(False, "tool_fault", fault=TimedOut(work.timeout_s))
        assert running.result
        return running.result

    def _from_record(self, key: str, work: Work) -> ToolResult | None:
        """Return what the model is told in place of a repeat, or None if the call may be made."""
        record = self._records.get(key)
        if not record or work.repeatable or record.outcome == CallOutcome.FAILED:
            return None
        if record.outcome == CallOutcome.RETURNED:
            return self._told(True, "tool_repeated", result=record.result)
        return self._told(False, "tool_in_doubt")

    def _begin(self, key: str, work: Work) -> None:
        arguments = scrub(json.dumps(work.call.arguments, ensure_ascii=False))
        number, where = next(self._store.tool_calls.ids), (self._turn, str(self._address))
        record = CallRecord(number, key, *where, work.call.name, arguments, work.repeatable)
        self._store.tool_calls.begin(record)
        self._records[key], running = record, _Running(record, work)
        self._running[key] = running
        running.task = self._tasks.spawn(self._attempt(running))

    async def _attempt(self, running: _Running) -> None:
        work, record = running.work, running.record
        await self._store.commit()
        if refusal := work.check():
            self._end(running, CallOutcome.FAILED, refusal)
            return
        running.began = True
        what, start = f"The tool {record.name}", partial(work.start, record.key)
        try:
            timeout_s = work.timeout_s if work.cancellable else None
            result = await run_isolated(what, start, timeout_s, self._clock)
        except IsolatedError as fault:
            result = self._told(False, "tool_fault", fault=fault)
            result = replace(result, in_doubt=isinstance(fault, TimedOut))
        if result.in_doubt:
            self._leave_in_doubt(running, result)
            return
        self._end(running, CallOutcome.RETURNED if result.ok else CallOutcome.FAILED, result)
        if running.announced or (running.left_behind and not result.ok):
            self._say(notices.tool_ended(record.name, ok=result.ok))

    def _end(self, running: _Running, outcome: CallOutcome, result: ToolResult) -> None:
        stored = None if outcome is CallOutcome.IN_DOUBT else scrub(result.text)
        self._store.tool_calls.end(running.record, outcome, stored)
        del self._running[running.record.key]
        running.result = result
        running.over.set()

    def _leave_in_doubt(self, running: _Running, result: ToolResult) -> None:
        self._end(running, CallOutcome.IN_DOUBT, result)
        if not running.record.repeatable:
            self._say(notices.tool_in_doubt(running.record.name, by_restart=False))

    def _announce(self, running: _Running) -> None:
        if not running.announced:
            running.announced = True
            self._say(notices.tool_running(running.record.name))

    def _say(self, notice: str) -> None:
        self._outbox.notify(self._address, Send(notice))

    def _told(self, ok: bool, key: str, **slots: object) -> ToolResult:
        return ToolResult(ok, self._templates(f"results.{key}", **slots))


def report_interrupted_calls(
    cut_off: Iterable[CallRecord], channels: ChannelManager, store: Store, outbox: Outbox
) -> None:
    """At the start, tell each chat of the calls that were running when Lastword last stopped."""
    if not store.memos.get(_SALT):
        store.memos.set(_SALT, os.urandom(8).hex())
    for record in cut_off:
        store.tool_calls.end(record, CallOutcome.IN_DOUBT)
        with suppress(ValueError):  # a damaged row must not stop the start
            address = Address.parse(record.conversation)
            if channels.serves(address) and not record.repeatable:
                outbox.notify(address, Send(notices.tool_in_doubt(record.name, by_restart=True)))


def idempotency_key(memos: Memos, item: InboxItem, *call: object) -> str:
    """Return a key that is the same whenever this input, or a retry of it, causes this call."""
    identity = repr((memos.get(_SALT), item.inbound.request, *call))
    return hashlib.sha256(identity.encode()).hexdigest()[:32]
