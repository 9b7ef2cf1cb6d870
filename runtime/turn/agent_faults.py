"""Reads from the events of runs when an agent's login, account, provider or sandbox is at fault.

Each agent has faults of its own, and so has the same agent on each worker. A response of the model
ends them, except for the sandbox's, which ends with a command that works inside it.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from datetime import tzinfo

from .. import notices
from ..jobs.retries import Retries
from ..outbox.alerts import Alerts, Cause, Fault
from ..types import agent
from ..types.agent import AgentEvent, Failure, FailureKind
from ..types.messages import Address
from ..utils.clock import Clock
from ..utils.text import escape_markdown
from ..utils.times import format_time

# A provider keeps failing if, with no response in between, this many runs have failed, or this
# many requests have and the first was `FAILING_FOR_S` ago. An agent may retry for a long time.
FAILURES = 3
FAILING_FOR_S = 300

_CAUSE_BY_KIND = {
    FailureKind.LOGIN: Cause.LOGIN,
    FailureKind.USAGE_LIMIT: Cause.USAGE_LIMIT,
    FailureKind.NO_CREDIT: Cause.NO_CREDIT,
    FailureKind.CANNOT_START: Cause.AGENT,
}
_PROVIDER_PROBLEMS = {
    FailureKind.RATE_LIMIT: "it is limiting requests",
    FailureKind.UNREACHABLE: "the connection fails",
    FailureKind.TIMEOUT: "it sends nothing in time",
    FailureKind.SERVER: "it has server errors",
    FailureKind.UNKNOWN_MODEL: "it does not offer the model",
    FailureKind.OTHER: "it gives errors, which `lastword turns show` has",
}
_ENDED_BY_A_RESPONSE = (*_CAUSE_BY_KIND.values(), Cause.PROVIDER)


@dataclass(frozen=True)
class AgentAt:
    """An agent, on the bot's own machine or on a worker."""

    name: str
    title: str
    worker: str | None = None

    @property
    def subject(self) -> str:
        return f"{self.name}@{self.worker}" if self.worker else self.name

    def fault(self, cause: Cause, kinds: Collection[FailureKind] = (), detail: str = "") -> Fault:
        """Return a fault of this agent, which people meet as failures of these kinds."""
        slots = {
            "agent": escape_markdown(self.title),
            "machine": notices.machine(self.worker),
            "detail": detail,
        }
        covers = (key for kind in kinds for key in notices.failure_keys(kind))
        return Fault(cause, self.subject, slots, covers=tuple(covers))

    def cannot_start(self, error: str) -> Fault:
        return self.fault(Cause.AGENT, [FailureKind.CANNOT_START], notices.error_text(error))


@dataclass(frozen=True)
class Readers:
    """Who reads the answer or the notice that ends a turn."""

    chat: Address
    people: Collection[str | None]


FindReaders = Callable[[], Readers | None]  # Few events need them.


@dataclass
class _Streak:
    """A provider's failures since its last response."""

    began: float
    requests: int = 0
    runs: int = 0
    witnesses: set[str] = field(default_factory=set)


class AgentFaults:
    def __init__(self, alerts: Alerts, retries: Retries, zone: tzinfo, clock: Clock) -> None:
        self._retries = retries
        self._zone = zone
        self._alerts = alerts
        self._clock = clock
        self._streaks: dict[str, _Streak] = {}

    def observe(
        self, source: AgentAt, event: AgentEvent, readers: FindReaders, *, sandboxed: bool = True
    ) -> None:
        """Open or close the faults for which an event of one of this agent's runs is evidence.

        `sandboxed` is false if a person may have let the run's commands leave the sandbox.
        """
        match event:
            case agent.Ended(Failure(kind) as failure) if kind in _CAUSE_BY_KIND:
                self._alerts.open(self._fault_for(source, failure), self._owners(readers))
            case agent.Ended(Failure(kind)) if kind in _PROVIDER_PROBLEMS:
                self._count(source, kind, self._owners(readers), run_failed=True)
            case Failure(kind, will_retry=True) if kind in _PROVIDER_PROBLEMS:
                self._count(source, kind, set(), run_failed=False)
            case agent.WorkStep(kind="command", ok=True) if sandboxed:
                self._close(source, [Cause.SANDBOX], readers)
            case agent.WorkStep(kind="command", ok=False) if _sandbox_failed(event):
                self._alerts.open(source.fault(Cause.SANDBOX))
            case _ if _is_response(event):
                self._streaks.pop(source.subject, None)
                self._close(source, _ENDED_BY_A_RESPONSE, readers)

    def _fault_for(self, source: AgentAt, failure: Failure) -> Fault:
        cause, kinds = _CAUSE_BY_KIND[failure.kind], [failure.kind]
        match cause:
            case Cause.AGENT:
                return source.cannot_start(failure.detail)
            case Cause.LOGIN:
                # Only the agent knows how to log in. The provider's detail may quote a person.
                advice = notices.agent_failure(replace(failure, detail=""))
                return replace(source.fault(cause, kinds), advice=advice)
            case Cause.USAGE_LIMIT if resets_at := self._retries.reset_time(failure):
                when = escape_markdown(format_time(resets_at, self._zone))
                return replace(source.fault(cause, kinds, when), ends_at=resets_at)
            case Cause.USAGE_LIMIT:
                return source.fault(cause, kinds, "/usage may say when")
            case _:
                return source.fault(cause, kinds)

    def _count(
        self, source: AgentAt, kind: FailureKind, witnesses: set[str], *, run_failed: bool
    ) -> None:
        now = self._clock.monotonic()
        streak = self._streaks.setdefault(source.subject, _Streak(now))
        streak.requests += 1
        streak.runs += run_failed
        streak.witnesses |= witnesses
        has_lasted = streak.requests >= FAILURES and now - streak.began >= FAILING_FOR_S
        if has_lasted or streak.runs >= FAILURES:
            fault = source.fault(Cause.PROVIDER, _PROVIDER_PROBLEMS, _PROVIDER_PROBLEMS[kind])
            self._alerts.open(fault, streak.witnesses)

    def _close(self, source: AgentAt, causes: Collection[Cause], readers: FindReaders) -> None:
        for cause in causes:
            if self._alerts.is_open(cause, source.subject):
                self._alerts.close(cause, source.subject, self._owners(readers))

    def _owners(self, readers: FindReaders) -> set[str]:
        found = readers()
        return self._alerts.owners_in(found.chat, found.people) if found else set()


def _is_response(event: AgentEvent) -> bool:
    """Return whether the event proves that the provider has answered a request."""
    has_output = isinstance(event, agent.Usage) and event.output_tokens > 0
    return has_output or isinstance(event, agent.ToolCall | agent.Said)


def _sandbox_failed(step: agent.WorkStep) -> bool:
    """Return whether bubblewrap failed before the command could run.

    Neither agent tells this apart from a command's own failure. The only sign is that the whole
    output is one line from a `bwrap` that the command did not name.
    """
    lines = step.output.strip().splitlines()
    return len(lines) == 1 and lines[0].startswith("bwrap: ") and "bwrap" not in step.text
