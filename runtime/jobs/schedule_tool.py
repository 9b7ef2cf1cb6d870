"""The `schedule` tool: its schema, who may add a job, and what the model is told."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..approvals.manager import Decision
from ..approvals.text import Details
from ..message_tool import NAMESPACE, BadCall
from ..prompting.envelope import escape_envelope
from ..prompting.templates import PromptTemplates
from ..store.jobs import Job
from ..store.store import Store
from ..types.agent import Tool, ToolCall, ToolResult
from ..types.extensions import Sender
from ..types.messages import Address, Inbound, Kind, Origin
from ..utils import limits
from ..utils.clock import Clock
from ..utils.secrets import scrub
from ..utils.times import format_time
from .due_time import Timing
from .pending import PendingJobs

NAME = "schedule"

_ARGUMENTS: dict[str, dict[str, Any]] = {
    "action": {"type": "string", "enum": ["add", "list", "cancel"]},
    "prompt": {"type": "string"},
    "in_s": {"type": "number"},
    "at": {"type": "string"},
    "cron": {"type": "string"},
    "id": {"type": "integer"},
}


@dataclass(frozen=True, slots=True)
class Caller:
    """The turn that calls. `confirm` asks the chat."""

    conversation: Address
    turn: int
    origin: Origin
    inputs: Sequence[Inbound]
    confirm: Callable[[str, Details], Awaitable[Decision]]
    guest: Sender | None  # whose turn it is, if it is a guest's

    @property
    def has_event(self) -> bool:
        return any(each.kind is Kind.EVENT for each in self.inputs)


class ScheduleTool:
    """It is not `offered` in a bot that has a tool of this name itself."""

    def __init__(
        self,
        jobs: PendingJobs,
        store: Store,
        templates: PromptTemplates,
        clock: Clock,
        *,
        offered: bool,
    ) -> None:
        self._jobs = jobs
        self._store = store
        self._templates = templates
        self._clock = clock
        self._offered = offered

    @property
    def tools(self) -> list[Tool]:
        properties = {
            name: kind | {"description": self._templates(f"jobs.{name}")}
            if name != "action"
            else kind
            for name, kind in _ARGUMENTS.items()
        }
        schema = {"type": "object", "properties": properties, "additionalProperties": False}
        return [Tool(NAME, self._templates("jobs.tool"), schema)] if self._offered else []

    def handles(self, call: ToolCall) -> bool:
        return self._offered and (call.namespace, call.name) == (NAMESPACE, NAME)

    def recovery_note(self, conversation: Address, turn: int) -> str:
        """For a turn that is recovered, whose history may lack the results. Empty if none."""
        jobs = [job for job in self._jobs.of(conversation) if job.turn_id == turn]
        return self._templates("jobs.recovery", jobs=self._lines(jobs)) if jobs else ""

    async def call(self, arguments: Any, caller: Caller) -> ToolResult:
        try:
            text = await self._act(arguments, caller)
        except BadCall as bad:
            why = bad.invalid(self._templates).why
            return ToolResult(
                False, escape_envelope(self._templates("results.tool_arguments", why=why))
            )
        await self._store.commit()
        return ToolResult(True, text)

    async def _act(self, arguments: Any, caller: Caller) -> str:
        if not isinstance(arguments, dict):
            raise BadCall("not_an_object")
        given = {name: value for name, value in arguments.items() if value not in (None, "")}
        if unknown := sorted(given.keys() - _ARGUMENTS.keys()):
            raise BadCall("unknown_argument", name=unknown[0][:40], known=", ".join(_ARGUMENTS))
        match given.get("action", "add" if "prompt" in given else None):
            case "add":
                return await self._add(_prompt(given), Timing.from_arguments(given), caller)
            case "cancel":
                return await self._cancel(given, caller)
            case "list":
                now = format_time(self._clock.now(), self._jobs.zone)
                lines = self._lines(self._jobs.of(caller.conversation))
                return self._templates("jobs.listed" if lines else "jobs.none", now=now, jobs=lines)
        raise BadCall("wrong_type", name="action", kind="add, list or cancel")

    async def _add(self, prompt: str, timing: Timing, caller: Caller) -> str:
        parents = {each.job for each in caller.inputs if each.job}
        history = await self._store.jobs.history(caller.turn, parents)
        added = [job for job in history if job.turn_id == caller.turn]
        if twin := self._twin(prompt, timing, caller, added):
            return twin
        now = self._clock.now()
        due = timing.first_due(now, self._jobs.zone)
        self._require_room(caller)

        asker, chain = _asker(caller), 0
        if asker and asker.kind is Kind.JOB:
            links = [job.chain for job in history if job.id in parents]
            chain = 1 + max(links, default=limits.JOB_CHAIN)
        if not asker or (chain and (added or timing.cron or chain > limits.JOB_CHAIN)):
            details = [("Task", prompt), ("First due", format_time(due, self._jobs.zone))]
            details += [("Repeats by the rule", timing.cron)] if timing.cron else []
            asker, chain = await self._approver("Schedule this job?", details, caller), 0
            self._require_room(caller)
        guest = caller.guest  # whoever allowed it, a guest's job must not gain their rights
        job = Job(
            id=next(self._jobs.ids),
            conversation=caller.conversation,
            turn_id=caller.turn,
            person=guest.id if guest else asker.person,
            sender=guest.name if guest else asker.sender,
            workspace=caller.origin.folder,
            origin=caller.origin,
            prompt=prompt,
            rule=str(timing),
            cron=timing.cron,
            chain=chain,
            created_at=now,
            due_at=due,
            counted_at=now,
        )
        self._jobs.add(job)
        return self._templates("jobs.added", id=job.id, when=self._jobs.describe_due(job))

    def _twin(self, prompt: str, timing: Timing, caller: Caller, added: list[Job]) -> str | None:
        """What to say if this turn has added the same job before, as it may after a crash."""
        pending = [job for job in self._jobs.of(caller.conversation) if job.turn_id == caller.turn]
        for job in (*pending, *added):
            if (job.prompt, job.rule) == (prompt, str(timing)):
                key = "jobs.added" if job in pending else "jobs.fired"
                return self._templates(key, id=job.id, when=self._jobs.describe_due(job))
        return None

    def _require_room(self, caller: Caller) -> None:
        if len(self._jobs.of(caller.conversation)) >= limits.JOBS:
            raise BadCall("job_limit", limit=limits.JOBS)

    async def _cancel(self, given: dict[str, Any], caller: Caller) -> str:
        if "id" not in given:
            raise BadCall("missing", name="id")
        if not (job := self._jobs.find(caller.conversation, str(given["id"]))):
            raise BadCall("job_unknown")
        asker = _asker(caller)
        if not asker or asker.person != job.person:
            await self._approver(f"Cancel job {job.id}?", [("Task", job.prompt)], caller)
        self._jobs.cancel(job)
        return self._templates("jobs.cancelled", id=job.id)

    async def _approver(self, title: str, details: Details, caller: Caller) -> Inbound:
        decision = await caller.confirm(title, details)
        if decision.no_answer:
            raise BadCall("job_unanswered", why=self._templates(f"notes.{decision.no_answer}"))
        if not (decision.allowed and decision.by):
            raise BadCall("job_denied")
        return decision.by

    def _lines(self, jobs: Sequence[Job]) -> str:
        lines = (
            self._templates(
                "jobs.line", id=job.id, when=self._jobs.describe_due(job), prompt=job.prompt
            )
            for job in jobs
        )
        return escape_envelope("\n".join(lines))


def _asker(caller: Caller) -> Inbound | None:
    """The input that a job goes back to. None unless it is clearly one person's wish."""
    asking = [each for each in caller.inputs if each.addressed] or caller.inputs
    people = {each.person for each in asking} | ({caller.guest.id} if caller.guest else set())
    if caller.has_event or len(people) != 1:
        return None
    return next((each for each in asking if each.kind is Kind.MESSAGE), asking[0])


def _prompt(given: dict[str, Any]) -> str:
    if not isinstance(prompt := given.get("prompt", ""), str):
        raise BadCall("wrong_type", name="prompt", kind="a string")
    if not prompt.strip():
        raise BadCall("missing", name="prompt")
    if len(prompt) > limits.JOB_CHARS:
        raise BadCall("wrong_type", name="prompt", kind=f"at most {limits.JOB_CHARS:,} characters")
    return scrub(prompt.strip())
