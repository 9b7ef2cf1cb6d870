"""Looks for the faults that no turn would report, and for the end of some that one has.

It watches the channels, the agents' processes, Temporal, the disk and the database, and audits the
recent past. `outbox/alerts.py` tells the owners.
"""

import asyncio
import logging
import shutil
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from . import notices
from .agents.supervisor import AgentHandle
from .channels import ChannelManager
from .engine import Engine
from .outbox.alerts import Cause, Fault
from .store.reports.audit import audit
from .store.store import Store
from .turn.agent_faults import AgentAt
from .types.agent import AgentError
from .utils import limits
from .utils.clock import Clock
from .utils.errors import LastwordError
from .utils.home import Home
from .utils.text import escape_markdown
from .workspace.projects import Projects

log = logging.getLogger(__name__)

CHECK_EVERY_S = 30
WELL_FOR_S = 60  # a part that has worked for this long is mended
# How long a part must fail before that is a fault. Most outages end by themselves.
FAULT_AFTER_S = {
    Cause.CHANNEL: 300,
    Cause.TEMPORAL: 300,
    Cause.AGENT: 60,
    Cause.STORE: 30,
    Cause.DISK: 0,
}
ACCOUNT_EVERY_S = 120
LAST_ALERT_S = 5  # how long a bot that cannot start waits for its alert to go out

AUDIT_EVERY_S = 3600
AUDIT_SPAN_S = 86_400
AUDIT_AGAIN_S = 60  # a finding counts if it is still there after this long
AUDIT_SHARE = 0.001  # of the time. On a large database, the audits are that much further apart

_HOLD_UP_WORK = (Cause.CHANNEL, Cause.TEMPORAL, Cause.STORE)  # and so cause findings themselves

Part = tuple[Cause, str]  # with its subject


@dataclass
class _Trouble:
    """When a part was first and last seen to fail."""

    first: float
    last: float


class Monitor:
    """Polls the parts of one running bot, and opens and closes their faults."""

    def __init__(
        self,
        engine: Engine,
        store: Store,
        channels: ChannelManager,
        home: Home,
        projects: Projects,
        temporal_problem: Callable[[], str | None],
        clock: Clock,
    ) -> None:
        self._alerts = engine.alerts
        self._agents = engine.agents
        self._outbox = engine.outbox
        self._store = store
        self._channels = channels
        self._home = home
        self._projects = projects
        self._temporal_problem = temporal_problem
        self._clock = clock
        self._started = clock.monotonic()
        self._audit_took_s = 0.0
        self._troubles: dict[Part, _Trouble] = {}
        self._shown_by_account: set[Part] = set()

    async def run(self) -> None:
        await asyncio.gather(
            _repeat(self.check_parts, lambda: CHECK_EVERY_S),
            _repeat(self.check_accounts, lambda: ACCOUNT_EVERY_S),
            _repeat(self.check_audit, lambda: max(AUDIT_EVERY_S, self._audit_took_s / AUDIT_SHARE)),
        )

    async def report_failed_start(self, handle: AgentHandle, error: LastwordError) -> None:
        """Alert the owners that the bot is about to exit, because this agent cannot start."""
        if self._store.last_turn:  # Whoever starts a new bot is reading its output.
            self._alerts.open(_local(handle).cannot_start(str(error)))
            await self._alerts.flush(LAST_ALERT_S)

    def faults(self) -> list[Fault]:
        """Return the open faults of the parts that this run of the bot uses.

        An owner may get round a fault by changing to another agent or channel, and then nothing
        would end it. Its record stays, so that the owners are not alerted again if it is used.
        """
        return [fault for fault in self._alerts.faults() if self._is_in_use(fault)]

    def _is_in_use(self, fault: Fault) -> bool:
        if not fault.subject:
            return True
        if fault.cause is Cause.CHANNEL:
            return any(channel.name == fault.subject for channel in self._channels)
        if "@" in fault.subject:  # The agent is a worker's, which may connect at any time.
            return True
        return fault.subject in self._agents and self._agents[fault.subject].started

    # The parts of the bot

    async def check_parts(self) -> None:
        folders = [self._home.path, *self._projects.folders()]
        disk = await asyncio.to_thread(_disk_fault, folders)
        for part, fault in self._examine(disk):
            self._judge(part, fault)
        self._alerts.review()

    def _examine(self, disk: Fault | None) -> Iterator[tuple[Part, Fault | None]]:
        """Yield each part whose state is known, with what is wrong with it now."""
        yield _part(Cause.STORE, "", self._store.writer.problem)
        if self._store.writer.problem:
            return  # The channels wait for the database, so they would seem to fail too.
        yield (Cause.DISK, ""), disk
        yield _part(Cause.TEMPORAL, "", self._temporal_problem())
        cannot_send = self._outbox.failing_channels()
        for channel in self._channels:
            sends = "Messages cannot be sent." if channel.name in cannot_send else None
            yield _part(Cause.CHANNEL, channel.name, self._channels.problem_of(channel) or sends)
        for name, handle in self._agents.items():
            if handle.started:
                error = handle.problem or "It keeps stopping. The log has the cause."
                yield (Cause.AGENT, name), None if handle.up else _local(handle).cannot_start(error)

    def _judge(self, part: Part, fault: Fault | None) -> None:
        """Open a fault that has lasted, or close one. A short pause in it counts for nothing."""
        now, trouble = self._clock.monotonic(), self._troubles.get(part)
        if fault:
            trouble = self._troubles.setdefault(part, _Trouble(now, now))
            trouble.last = now
            if now - trouble.first >= FAULT_AFTER_S[fault.cause]:
                self._alerts.open(fault)
        elif now - (trouble.last if trouble else self._started) >= WELL_FOR_S:
            self._troubles.pop(part, None)
            self._alerts.close(*part)

    # The accounts

    async def check_accounts(self) -> None:
        """Notice a new login or the reset of a limit without waiting for a turn, at no cost."""
        for name, handle in self._agents.items():
            if handle.up and handle.agent.abilities.limits:
                with suppress(AgentError):
                    await self._check_account(name, handle)

    async def _check_account(self, name: str, handle: AgentHandle) -> None:
        parts = {(Cause.LOGIN, name), (Cause.USAGE_LIMIT, name)}
        faulty = {part for part in parts if self._alerts.is_open(*part)}
        self._shown_by_account -= parts - faulty
        windows = await handle.read_limits() if faulty else ()
        is_used_up = any(window.used_percent >= 100 for window in windows)
        for part in faulty:
            if not windows if part[0] is Cause.LOGIN else is_used_up:
                self._shown_by_account.add(part)
            # An account that never showed the fault may not be the one that the provider uses.
            elif windows and part in self._shown_by_account:
                self._alerts.close(*part)

    # The audit

    async def check_audit(self) -> None:
        if found := await asyncio.to_thread(self._audit):
            # Work that is overdue after the machine has slept is done a moment later.
            await self._clock.sleep(AUDIT_AGAIN_S)
            found &= await asyncio.to_thread(self._audit)
        if not found:
            self._alerts.close(Cause.AUDIT)
        elif not any(fault.cause in _HOLD_UP_WORK for fault in self.faults()):
            self._alerts.open(Fault(Cause.AUDIT, slots={"count": f"{len(found):,}"}))

    def _audit(self) -> set[tuple[str, int]]:
        """Return the rows that have findings, and note the processor time that this took."""
        began, now = time.thread_time(), self._clock.now()
        findings = audit(self._home.database, now, now - AUDIT_SPAN_S).findings
        self._audit_took_s = time.thread_time() - began
        return {(finding.subject, finding.id) for finding in findings}


async def _repeat(check: Callable[[], Awaitable[None]], pause_s: Callable[[], float]) -> None:
    """Run a check for ever. An error in it, such as a channel's, does not end the bot."""
    while True:
        # This does not use the clock: a test that skips an hour has not had an outage.
        await asyncio.sleep(pause_s())
        try:
            await check()
        except Exception as error:
            is_bug = not isinstance(error, LastwordError)
            log.warning("A check for faults failed: %s", error, exc_info=is_bug)


def _local(handle: AgentHandle) -> AgentAt:
    return AgentAt(handle.agent.name, handle.agent.title)


def _part(cause: Cause, subject: str, problem: str | None) -> tuple[Part, Fault | None]:
    slots = {"name": escape_markdown(subject), "detail": notices.error_text(problem or "")}
    return (cause, subject), Fault(cause, subject, slots) if problem else None


def _disk_fault(folders: list[Path]) -> Fault | None:
    """Return a fault for the first of these folders whose disk is nearly full, if any."""
    for folder in folders:
        with suppress(OSError):  # A turn reports a folder that is missing.
            usage = shutil.disk_usage(folder)
            if usage.free < min(limits.LOW_DISK_BYTES, usage.total / 10):
                slots = {"folder": escape_markdown(str(folder)), "free": f"{usage.free / 1e6:.0f}"}
                return Fault(Cause.DISK, slots=slots, covers=(notices.DISK_LOW.key,))
    return None
