"""Runs custom and MCP tools so that no side effect happens twice or goes unnoticed.

A call is committed before it starts. Its idempotency key is made from the turn's first input, the
tool, the arguments and the number of identical calls before it. A recovery or a retry that repeats
the call therefore finds its record. A finished call returns its stored result. An interrupted call
is "in doubt", and is not run again unless the tool is repeatable. A call also outlives the agent's
run, so the chat can be told how it ended.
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
from ..types.messages import Address
from ..types.notice import Notice
from ..utils.clock import Clock
from ..utils.fault_isolation import IsolatedError, TimedOut, run_isolated
from ..utils.memos import Memos
from ..utils.secrets import scrub
from ..utils.tasks import Tasks

log = logging.getLogger(__name__)

_SALT = "tools:salt"  # a memo that makes this database's idempotency keys unique


@dataclass(frozen=True, slots=True)
class PreparedCall:
    """A validated tool call, with the callbacks that approve and start it."""

    call: ToolCall
    start: Callable[[str], Awaitable[ToolResult]]  # takes the idempotency key
    approve: Callable[[], Awaitable[ToolResult | None]]  # returns a refusal, or None
    check: Callable[[], ToolResult | None]  # returns a refusal if the turn's role is now too low
    repeatable: bool
    cancellable: bool = True
    timeout_s: float | None = None


@dataclass(slots=True)
class _RunningCall:
    record: CallRecord
    prepared: PreparedCall
    task: asyncio.Task[None] = field(init=False)
    started: bool = False
    announced: bool = False  # the chat was told that it is still running
    abandoned: bool = False  # the model ended the turn without its result
    result: ToolResult | None = None
    finished: asyncio.Event = field(default_factory=asyncio.Event)


class ToolExecutor:
    """Runs and records the tool calls of one turn."""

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
        self._running: dict[str, _RunningCall] = {}
        self._used_keys: set[str] = set()  # of this run's calls, except those that failed

    @property
    def may_have_had_effects(self) -> bool:
        """Whether the turn has made a call that is not safe to repeat and has not failed."""
        records = (record for record in self._records.values() if not record.repeatable)
        return any(record.outcome != CallOutcome.FAILED for record in records)

    def resume(self, records: Iterable[CallRecord]) -> None:
        """Load the turn's calls from before a restart. One that had not ended is in doubt."""
        for record in records:
            record.outcome = record.outcome or CallOutcome.IN_DOUBT
            self._records[record.key] = record

    def recover(self) -> list[CallRecord]:
        """Restart the count of identical calls, and return the calls for the recovery note."""
        self._used_keys = set()
        return [record for record in self._records.values() if not record.repeatable]

    async def run(self, prepared: PreparedCall, items: Sequence[InboxItem]) -> ToolResult:
        """Run a call for the turn with this input, unless its record shows that it already ran."""
        first, call, used_keys = (
            min(items, key=lambda item: item.id),
            prepared.call,
            self._used_keys,
        )
        identity = (call.namespace, call.name, json.dumps(call.arguments, sort_keys=True))
        keys = (idempotency_key(self._store.memos, first, *identity, n) for n in count())
        used_keys.add(key := next(key for key in keys if key not in used_keys))
        if first.inbound.repeats and key not in self._records:  # this turn retries a failed one
            record = await self._store.tool_calls.latest(key)
            if record:
                self._records.setdefault(key, record)
        result = await self._execute(key, prepared)
        if not result.ok:
            used_keys.discard(key)  # a retry counts as the same call, and keeps its key
        return result

    def interrupt(self) -> None:
        """End the calls of a turn that was stopped or has failed, and tell the chat of each."""
        for running in list(self._running.values()):
            if running.started and not running.prepared.cancellable:
                self._announce_still_running(running)
                continue
            running.task.cancel()
            if running.started:
                self._end_in_doubt(running, self._template_result(False, "tool_in_doubt"))
            else:
                self._end(
                    running, CallOutcome.FAILED, self._template_result(False, "after_release")
                )

    def leave_running(self) -> None:
        """Let the calls of an answered turn finish, and tell the chat of any that fails."""
        for running in self._running.values():
            running.abandoned = True

    async def _execute(self, key: str, prepared: PreparedCall) -> ToolResult:
        if key not in self._running:
            if refusal := self._result_of_repeat(key, prepared) or await prepared.approve():
                return refusal
            # A run that died may have made the same call while the approval was open.
            if key not in self._running:
                if known := self._result_of_repeat(key, prepared):
                    return known
                self._begin(key, prepared)
        running = self._running[key]
        # A cancellable call times out in its own task, so that the log shows where it hung.
        if not await self._clock.wait(
            None if prepared.cancellable else prepared.timeout_s, running.finished
        ):
            log.error(
                "The tool %s did not finish within %g s.", prepared.call.name, prepared.timeout_s
            )
            self._announce_still_running(running)
            return self._template_result(False, "tool_fault", fault=TimedOut(prepared.timeout_s))
        assert running.result
        return running.result

    def _result_of_repeat(self, key: str, prepared: PreparedCall) -> ToolResult | None:
        """Return the result for a call that must not be repeated, or None if it may run."""
        record = self._records.get(key)
        if not record or prepared.repeatable or record.outcome == CallOutcome.FAILED:
            return None
        if record.outcome == CallOutcome.RETURNED:
            return self._template_result(True, "tool_repeated", result=record.result)
        return self._template_result(False, "tool_in_doubt")

    def _begin(self, key: str, prepared: PreparedCall) -> None:
        arguments = scrub(json.dumps(prepared.call.arguments, ensure_ascii=False))
        number, where = next(self._store.tool_calls.ids), (self._turn, str(self._address))
        record = CallRecord(number, key, *where, prepared.call.name, arguments, prepared.repeatable)
        self._store.tool_calls.begin(record)
        self._records[key], running = record, _RunningCall(record, prepared)
        self._running[key] = running
        running.task = self._tasks.spawn(self._attempt(running))

    async def _attempt(self, running: _RunningCall) -> None:
        prepared, record = running.prepared, running.record
        await self._store.commit()
        if refusal := prepared.check():
            self._end(running, CallOutcome.FAILED, refusal)
            return
        running.started = True
        what, start = f"The tool {record.name}", partial(prepared.start, record.key)
        try:
            timeout_s = prepared.timeout_s if prepared.cancellable else None
            result = await run_isolated(what, start, timeout_s, self._clock)
        except IsolatedError as error:
            result = self._template_result(False, "tool_fault", fault=error)
            result = replace(result, in_doubt=isinstance(error, TimedOut))
        if result.in_doubt:
            self._end_in_doubt(running, result)
            return
        self._end(running, CallOutcome.RETURNED if result.ok else CallOutcome.FAILED, result)
        if running.announced or (running.abandoned and not result.ok):
            self._notify(notices.tool_ended(record.name, ok=result.ok))

    def _end(self, running: _RunningCall, outcome: CallOutcome, result: ToolResult) -> None:
        stored = None if outcome is CallOutcome.IN_DOUBT else scrub(result.text)
        self._store.tool_calls.end(running.record, outcome, stored)
        del self._running[running.record.key]
        running.result = result
        running.finished.set()

    def _end_in_doubt(self, running: _RunningCall, result: ToolResult) -> None:
        self._end(running, CallOutcome.IN_DOUBT, result)
        if not running.record.repeatable:
            self._notify(notices.tool_in_doubt(running.record.name, by_restart=False))

    def _announce_still_running(self, running: _RunningCall) -> None:
        if not running.announced:
            running.announced = True
            self._notify(notices.tool_running(running.record.name))

    def _notify(self, notice: Notice) -> None:
        self._outbox.notify(self._address, notice)

    def _template_result(self, ok: bool, key: str, **slots: object) -> ToolResult:
        return ToolResult(ok, self._templates(f"results.{key}", **slots))


def report_interrupted_calls(
    cut_off: Iterable[CallRecord], channels: ChannelManager, store: Store, outbox: Outbox
) -> None:
    """At the start, tell each chat about the tool calls that the last shutdown interrupted."""
    for record in cut_off:
        store.tool_calls.end(record, CallOutcome.IN_DOUBT)
        with suppress(ValueError):  # a damaged row must not stop the start
            address = Address.parse(record.conversation)
            if channels.serves(address) and not record.repeatable:
                outbox.notify(address, notices.tool_in_doubt(record.name, by_restart=True))


def create_salt(memos: Memos) -> None:
    """Give a new database the salt that `idempotency_key` needs."""
    if not memos.get(_SALT):
        memos.set(_SALT, os.urandom(8).hex())


def idempotency_key(memos: Memos, item: InboxItem, *call: object) -> str:
    """Return a key that is the same whenever this input, or a retry of it, causes this call."""
    identity = repr((memos.get(_SALT), item.inbound.request, *call))
    return hashlib.sha256(identity.encode()).hexdigest()[:32]
