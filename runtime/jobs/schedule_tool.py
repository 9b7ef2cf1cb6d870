"""The `schedule` tool, with which the model adds, lists and cancels jobs."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..approvals.card import Decision, Details
from ..message_tool import NAMESPACE, BadCall, given_arguments, string_argument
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
    "say": {"type": "string"},
    "in_s": {"type": "number"},
    "at": {"type": "string"},
    "cron": {"type": "string"},
    "id": {"type": "integer"},
}


@dataclass(frozen=True, slots=True)
class Caller:
    """The turn that calls the `schedule` tool."""

    conversation: Address
    turn: int
    origin: Origin
    inputs: Sequence[Inbound]
    confirm: Callable[[str, Details], Awaitable[Decision]]  # asks the chat for approval
    guest: Sender | None  # the guest who owns the turn, if any

    @property
    def has_event(self) -> bool:
        return any(inbound.kind is Kind.EVENT for inbound in self.inputs)


class ScheduleTool:
    """Implements the tool. `offered` is False if the bot has a custom tool of the same name."""

    def __init__(
        self,
        jobs: PendingJobs,
        store: Store,
        templates: PromptTemplates,
        clock: Clock,
        is_visitor: Callable[[str], bool],
        *,
        offered: bool,
    ) -> None:
        self._jobs = jobs
        self._store = store
        self._templates = templates
        self._clock = clock
        self._is_visitor = is_visitor
        self._offered = offered

    @property
    def tools(self) -> list[Tool]:
        properties = {name: dict(schema) for name, schema in _ARGUMENTS.items()}
        for name in properties.keys() - {"action"}:
            properties[name]["description"] = self._templates(f"jobs.{name}")
        schema = {"type": "object", "properties": properties, "additionalProperties": False}
        return [Tool(NAME, self._templates("jobs.tool"), schema)] if self._offered else []

    def handles(self, call: ToolCall) -> bool:
        return self._offered and (call.namespace, call.name) == (NAMESPACE, NAME)

    def recovery_note(self, conversation: Address, turn: int) -> str:
        """List the pending jobs that a turn has added, or return "" if there are none.

        A recovered turn needs this, because its history may lack the results of its calls.
        """
        jobs = [job for job in self._jobs.of(conversation) if job.turn_id == turn]
        return self._templates("jobs.recovery", jobs=self._format_jobs(jobs)) if jobs else ""

    async def call(self, arguments: Any, caller: Caller) -> ToolResult:
        try:
            text = await self._run_action(arguments, caller)
        except BadCall as bad:
            why = bad.invalid(self._templates).why
            return ToolResult(
                False, escape_envelope(self._templates("results.tool_arguments", why=why))
            )
        await self._store.commit()
        return ToolResult(True, text)

    async def _run_action(self, arguments: Any, caller: Caller) -> str:
        given = given_arguments(arguments, _ARGUMENTS)
        match given.get("action", "add" if given.keys() & {"prompt", "say"} else None):
            case "add" | "cancel" if caller.origin.planning:
                raise BadCall("schedule_in_plan")
            case "add":
                prompt, timing = _parse_prompt(given), Timing.from_arguments(given)
                return await self._add(prompt, timing, caller, plain="say" in given)
            case "cancel":
                return await self._cancel(given, caller)
            case "list":
                now = format_time(self._clock.now(), self._jobs.zone)
                lines = self._format_jobs(self._jobs.of(caller.conversation))
                return self._templates("jobs.listed" if lines else "jobs.none", now=now, jobs=lines)
        raise BadCall("wrong_type", name="action", kind="add, list or cancel")

    async def _add(self, prompt: str, timing: Timing, caller: Caller, *, plain: bool) -> str:
        parents = {inbound.job for inbound in caller.inputs if inbound.job}
        chains = [job.chain for job in await self._store.jobs.with_ids(parents)] if parents else []
        added = await self._store.jobs.added_for(caller.turn, caller.inputs)
        if duplicate := self._duplicate_result(prompt, timing, caller, added):
            return duplicate
        now = self._clock.now()
        due = timing.first_due(now, self._jobs.zone)
        self._check_job_limit(caller)

        requester, chain = _requester(caller), 0
        if requester and requester.kind is Kind.JOB:
            chain = 1 + max(chains, default=limits.JOB_CHAIN)
        # Without approval, a job may add only one one-off job, in a chain of limited length.
        if not requester or (chain and (added or timing.cron or chain > limits.JOB_CHAIN)):
            details = [("Task", prompt), ("First due", format_time(due, self._jobs.zone))]
            details += [("Repeats by the rule", timing.cron)] if timing.cron else []
            requester, chain = (
                await self._require_approval("Schedule this job?", details, caller),
                0,
            )
            self._check_job_limit(caller)
        guest = caller.guest  # a guest's job must not gain the rights of whoever approved it
        job = Job(
            id=next(self._jobs.ids),
            conversation=caller.conversation,
            turn_id=caller.turn,
            person=guest.id if guest else requester.person,
            sender=guest.name if guest else requester.sender,
            workspace=caller.origin.folder,
            origin=caller.origin,
            prompt=prompt,
            rule=str(timing),
            cron=timing.cron,
            chain=chain,
            created_at=self._clock.now(),  # an approval may have taken a while
            due_at=due,
            counted_at=now,
            plain=plain,
        )
        self._jobs.add(job)
        return self._templates("jobs.added", id=job.id, when=self._jobs.describe_due(job))

    def _duplicate_result(
        self, prompt: str, timing: Timing, caller: Caller, added: list[Job]
    ) -> str | None:
        """Return the result for a job that was already added, before a crash or a retry."""
        turns = {caller.turn, *(job.turn_id for job in added)}
        pending = [job for job in self._jobs.of(caller.conversation) if job.turn_id in turns]
        for job in (*pending, *added):
            if (job.prompt, job.rule) == (prompt, str(timing)):
                key = "jobs.added" if job in pending else "jobs.fired"
                return self._templates(key, id=job.id, when=self._jobs.describe_due(job))
        return None

    def _check_job_limit(self, caller: Caller) -> None:
        jobs = self._jobs.of(caller.conversation)
        if caller.guest and self._is_visitor(caller.guest.id):  # More topics give no more jobs.
            jobs = [job for job in self._jobs if job.person == caller.guest.id]
        if len(jobs) >= limits.JOBS:
            raise BadCall("job_limit", limit=limits.JOBS)

    async def _cancel(self, given: dict[str, Any], caller: Caller) -> str:
        if "id" not in given:
            raise BadCall("missing", name="id")
        if not (job := self._jobs.find(caller.conversation, str(given["id"]))):
            raise BadCall("job_unknown")
        requester = _requester(caller)
        if not requester or requester.person != job.person:
            await self._require_approval(f"Cancel job {job.id}?", [("Task", job.prompt)], caller)
        self._jobs.cancel(job)
        return self._templates("jobs.cancelled", id=job.id)

    async def _require_approval(self, title: str, details: Details, caller: Caller) -> Inbound:
        """Ask the chat for approval, and return the approving input. Raise `BadCall` otherwise."""
        if caller.guest and self._is_visitor(caller.guest.id) and not caller.has_event:
            # Otherwise anyone could send the owners any text, on a bot whose tools never ask.
            raise BadCall("job_not_for_visitors")
        decision = await caller.confirm(title, details)
        if decision.no_answer:
            raise BadCall("job_unanswered", why=self._templates(f"notes.{decision.no_answer}"))
        if not (decision.allowed and decision.by):
            raise BadCall("job_denied")
        return decision.by

    def _format_jobs(self, jobs: Sequence[Job]) -> str:
        lines = (
            self._templates(
                "jobs.line", id=job.id, when=self._jobs.describe_due(job), prompt=job.prompt
            )
            for job in jobs
        )
        return escape_envelope("\n".join(lines))


def _requester(caller: Caller) -> Inbound | None:
    """Return the input that asked for the job, or None unless it is clearly from one person."""
    candidates = [inbound for inbound in caller.inputs if inbound.addressed] or caller.inputs
    people = {inbound.person for inbound in candidates} | (
        {caller.guest.id} if caller.guest else set()
    )
    if caller.has_event or len(people) != 1:
        return None
    return next((inbound for inbound in candidates if inbound.kind is Kind.MESSAGE), candidates[0])


def _parse_prompt(given: dict[str, Any]) -> str:
    """Return the job's text: a task for the model, or the words of a plain reminder."""
    if given.keys() >= {"prompt", "say"}:
        raise BadCall("job_prompt_or_say")
    name = "say" if "say" in given else "prompt"
    prompt = string_argument(given, name)
    if not prompt.strip():
        raise BadCall("missing", name=name)
    if len(prompt) > limits.JOB_CHARS:
        raise BadCall("wrong_type", name=name, kind=f"at most {limits.JOB_CHARS:,} characters")
    return scrub(prompt.strip())
