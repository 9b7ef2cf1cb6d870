"""Runs one turn: feeds the machine what happens, and performs the effects that come out."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from .. import notices
from ..agents.supervisor import AgentHandle
from ..approvals.manager import ApprovalManager, NoAnswer, Requester
from ..approvals.turn import AskingTurn, TurnApprovals
from ..config import DeliveryMode
from ..jobs.schedule_tool import Caller, ScheduleTool
from ..message_tool import DeliveryRules, MessageCall
from ..outbox.outbox import Outbox
from ..outbox.status import Activity, StatusIndicator
from ..prompting.builder import PromptBuilder, title
from ..store.records import ConversationState, InboxItem, OutboxEntry
from ..store.timeline import TurnEventKind
from ..tools.dispatcher import ToolDispatcher, is_message
from ..tools.executor import ToolExecutor
from ..types import agent
from ..types.agent import AgentEvent, Input, Reply, Setup, ToolCall, ToolResult, Usage
from ..types.approval import Grant, Verdict
from ..types.extensions import Context, Sender
from ..types.messages import (
    Address,
    Delivery,
    Inbound,
    Intent,
    Kind,
    Origin,
    Receipt,
    Role,
    Send,
    State,
)
from ..utils.citations import strip_citations
from ..utils.clock import Clock
from ..utils.secrets import scrub
from ..utils.tasks import Tasks
from ..workspace.projects import is_missing
from . import effects, events
from .conflicts import ConflictTracker
from .effects import EndTurn, RunReason
from .machine import TurnMachine
from .recorder import TurnRecorder
from .run_state import Run

log = logging.getLogger(__name__)

GRACE_S = 3  # progress holds the model for no longer


@dataclass(frozen=True)
class TurnPlan:
    """What is fixed when a turn opens."""

    id: int
    rules: DeliveryRules
    agent: AgentHandle
    setup: Setup
    fingerprint: str  # of the setup
    origin: Origin
    guest: str | None  # whose turn it is, if it is a guest's
    review: str | None  # as in `Start`


class Owner(Protocol):
    """The turn's conversation. A runner reads its state, and tells it what has happened."""

    @property
    def turn_state(self) -> ConversationState: ...
    @property
    def guest_at_work(self) -> Sender | None: ...
    def obstacle(self, origin: Origin) -> events.RuntimeFailure | None: ...
    def has_left(self, origin: Origin) -> bool: ...
    def context(self, items: Sequence[InboxItem], workspace: Path) -> Context: ...
    def role(self, items: Sequence[InboxItem]) -> Role: ...
    async def transcript(self) -> str: ...
    def thread_opened(self, opened: agent.Opened, plan: TurnPlan) -> None: ...
    def context_used(self, context: agent.ContextUsed) -> None: ...
    def note_read(self) -> None: ...
    def grant(self, grant: Grant) -> None: ...
    def charge(self, usage: Usage) -> None: ...
    def turn_ended(self, turn: int, ending: EndTurn, items: Sequence[InboxItem]) -> None: ...
    def dispatch(self) -> None: ...
    def announce_held_jobs(self) -> None: ...


class TurnRunner:
    def __init__(
        self,
        plan: TurnPlan,
        machine: TurnMachine,
        owner: Owner,
        telemetry: TurnRecorder,
        *,
        outbox: Outbox,
        presence: StatusIndicator,
        asks: ApprovalManager,
        new_approvals: Callable[[AskingTurn], TurnApprovals],
        new_tool_runs: Callable[[Address, int], ToolExecutor],
        calls: ToolDispatcher,
        schedule: ScheduleTool,
        briefing: PromptBuilder,
        checkouts: ConflictTracker,
        stall_timeout_s: float,
        clock: Clock,
        tasks: Tasks,
    ) -> None:
        self.id = plan.id
        self.plan = plan
        self.machine = machine
        self.chars = 0  # of the input that it was given
        self._owner = owner
        self._telemetry = telemetry
        self._outbox = outbox
        self._asks = asks
        self.approvals = new_approvals(self)
        self.tools = new_tool_runs(plan.rules.source, plan.id)
        self._calls = calls
        self._schedule = schedule
        self._briefing = briefing
        self._checkouts = checkouts
        self._stall_timeout_s = stall_timeout_s
        self._clock = clock
        self._tasks = tasks
        self._address = plan.rules.source
        self._setup = plan.setup
        self._run: Run | None = None
        self._ended = False
        self._items: dict[int, InboxItem] = {}
        self._inputs: dict[int, Input] = {}
        self._entries: dict[int, OutboxEntry] = {}
        self._events: deque[events.Event] = deque()
        self._held: deque[Callable[[], None]] | None = None  # news that waits for files' copies
        self._hide = presence.show(self._address, self.id, self.activity)
        checkouts.began(self.id, self._address, plan.setup.workspace)

    def give(self, items: Sequence[InboxItem], *, as_answer: bool = False) -> None:
        how = "answer" if as_answer else "steer" if self._items else "start"
        rest = frozenset(item.id for item in items if item.inbound.continues and how == "steer")
        try:
            self._keep(items)
            for item in items:
                self._telemetry.record(TurnEventKind.INPUT, inbox_id=item.id, how=how)
            for each in rest:
                self._inputs[each] = self._briefing.as_continuation(self._inputs[each])
        except Exception as error:  # the next turn would meet it again, so this one covers them
            self._abandon(error)
            self._owner.dispatch()
            return
        inputs = {item.id: item.inbound.addressed for item in items}
        self.feed(events.InputAdded(inputs, as_answer, rest))

    def expect(self, rest: bool) -> None:
        if rest != self.machine.continuation_pending:
            self.feed(events.ContinuationPending(rest))

    def resume(self, items: Sequence[InboxItem], entries: Sequence[OutboxEntry]) -> None:
        """With what its rebuilt machine knows already."""
        try:
            self._keep(items)
            for entry in entries:
                if entry.settled:
                    self._entries[entry.delivery.id] = entry
                else:
                    self._watch(entry)
            self._telemetry.record(TurnEventKind.RESTARTED)
        except Exception as error:
            self._abandon(error)

    def feed(self, event: events.Event) -> None:
        """An effect may cause an event at once. That one waits for the other effects."""
        self._events.append(event)
        if len(self._events) > 1:
            return
        machine = self.machine
        was_closed, took_input = machine.closed, machine.takes_input
        answers: list[effects.AnswerCall] = []  # these follow the input that waited for a final
        while self._events:
            try:
                self._handle(self._events[0], None if took_input else answers)
            except Exception as error:
                self._abandon(error)
            self._events.popleft()
        has_room = machine.takes_input and (not took_input or isinstance(event, agent.Seen))
        if has_room or (machine.closed and not was_closed):
            self._owner.dispatch()
        for answer in answers:
            with self._contained():
                self._perform(answer)

    def _handle(self, event: events.Event, deferred: list[effects.AnswerCall] | None) -> None:
        """Perform the event's effects. If the turn takes input again, answers go to `deferred`."""
        machine, before = self.machine, self.machine.attempts.stored()
        results = machine.handle(event)
        self._telemetry.count(
            **{name: n - before[name] for name, n in machine.attempts.stored().items()}
        )
        if not machine.takes_input:
            deferred = None
        for effect in results:
            if isinstance(effect, EndTurn):
                self._end(effect)
            elif deferred is not None and isinstance(effect, effects.AnswerCall):
                deferred.append(effect)
            else:
                with self._contained():
                    self._perform(effect)

    def _abandon(self, error: Exception) -> None:
        """End the turn without the machine's rules, which cannot be trusted after this fault."""
        log.error("The turn met a fault.", exc_info=error, extra=self._telemetry.where)
        if not self._ended:
            if self._run:
                self._run.abort()
            self._end(self.machine.abandon(tuple(self._items), _fault(error)))

    @property
    def items(self) -> list[InboxItem]:
        return [*self._items.values()]

    def left_running(self, step: str) -> None:
        if self._run:
            self._run.left_running(step)

    @property
    def latest(self) -> Inbound | None:
        """The input of the person that it works for just now."""
        guest, newest = self.plan.guest, (item.inbound for item in reversed(self.items))
        return next((each for each in newest if each.person and guest in (None, each.person)), None)

    def make_way(self) -> None:
        self.approvals.make_way()

    # What its tools need

    def role(self) -> Role:
        return Role.GUEST if self.plan.guest else self._owner.role(self.items)

    def context(self) -> Context:
        return self._owner.context(self.items, self._setup.workspace)

    # What its approvals need

    @property
    def over(self) -> bool:
        return self.machine.over

    @property
    def unattended(self) -> bool:
        """The model has seen no message that a person addressed to it in this turn."""
        seen = (item.inbound for item in self.items if self.machine.has_seen(item.id))
        return not any(inbound.kind is Kind.MESSAGE and inbound.addressed for inbound in seen)

    @property
    def conversation_grants(self) -> tuple[Grant, ...]:
        return self._owner.turn_state.grants

    def new_asker(self) -> Requester:
        return Requester(self._address, self.id, self.plan.origin, self.plan.guest, self.latest)

    def remember(self, grant: Grant) -> None:
        self._owner.grant(grant)

    def waits_for_person(self) -> None:
        self._owner.announce_held_jobs()

    def activity(self) -> Activity:
        if self._asks.waits_for_approver(self.id):
            return Activity("Waiting for an approval", working=False)
        if self._asks.waiting(self.id):
            return Activity("Waiting for your answer", working=False)
        if self._run and self._run.queued:
            return Activity("Waiting for a worker", working=False)
        step = self._run.step if self._run else None
        return Activity(step or "Thinking", working=not self.machine.over)

    def _keep(self, items: Sequence[InboxItem]) -> None:
        self._items |= {item.id: item for item in items}
        for item in items:
            self._inputs[item.id] = self._briefing.input(item)
            self.chars += len(self._inputs[item.id].text)

    @contextmanager
    def _contained(self) -> Iterator[None]:
        """A fault here ends this turn, and no other."""
        try:
            yield
        except Exception as error:
            log.exception("The turn met a fault.", extra=self._telemetry.where)
            self.feed(events.RuntimeFailure(notices.BUG, _fault(error)))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        async def contained() -> None:
            with self._contained():
                await work

        task = self._tasks.spawn(contained())
        task.add_done_callback(lambda _: work.close())  # it may be cancelled before it starts
        return task

    # What the agent reports

    def _hear(self, run: Run, news: AgentEvent) -> None:
        if self._held is not None:
            self._held.append(partial(self._hear, run, news))
            return
        with self._contained():
            run.note(news)
            self._telemetry.news(news)
            if isinstance(news, Usage):
                self._owner.charge(news)
            elif not run.aborted:
                self._act_on(run, news)

    def _act_on(self, run: Run, news: AgentEvent) -> None:
        match news:
            case agent.Queued(notice) if notice:
                self._outbox.notify(self._address, Send(notice))
            case agent.Placed(worker, moved_from=left) if left:
                self._outbox.notify(self._address, Send(notices.moved(left, worker)))
            case agent.Opened(thread):
                self._setup = replace(self._setup, thread=thread, outdated=False)
                self._owner.thread_opened(news, self.plan)
                if news.was_held:
                    notice = notices.held_elsewhere(self.plan.agent.agent.title)
                    self._outbox.notify(self._address, Send(notice))
                self.feed(events.RunStarted())
            case agent.ContextUsed():
                self._owner.context_used(news)
            case agent.Seen():
                self._owner.note_read()
                self.feed(news)
            case agent.Said(text):
                self.feed(replace(news, text=strip_citations(text)))
            case agent.Ended() | agent.Died():
                self._asks.withdraw(self.id)
                shared = isinstance(news, agent.Died) and self.plan.agent.busy
                self.feed(events.DiedAmongOthers() if shared else news)
            case ToolCall() if is_message(news):
                self._message(news)
            case ToolCall(id) if self.machine.over:
                self._answer(run, id, self._calls.result(False, "after_release"))
            case ToolCall(id) if self._schedule.handles(news):
                run.find_reply(id, self._schedule_call(run, news))
            case ToolCall(id):
                run.find_reply(id, self._make_call(run, news))
            case agent.ApprovalWanted(id) | agent.QuestionAsked(id) | agent.TranscriptWanted(id):
                run.find_reply(id, self._find_out(run, news))
            case agent.AsyncQuestion(question) if self.machine.takes_input:
                self._asks.offer(self.new_asker(), question)
            case agent.WorkStep():
                self._checkouts.step(self.id, news)
                if news.ok is not None:
                    self.feed(events.StepFinished())
            case agent.Picture():
                self._hold_news_for(self._shown(news))

    def _message(self, call: ToolCall) -> None:
        rules = self.plan.rules
        request = self._calls.parse_message(call, rules, self._entries.values(), self.plan.guest)
        if isinstance(request, MessageCall) and isinstance(request.speech, Send):
            if request.final is None and rules.mode is DeliveryMode.MESSAGE_TOOL_ONLY:
                self._telemetry.count(omitted_finals=1)
            if request.speech.files:
                self._hold_news_for(self._called_with_files(call.id, request, request.speech))
                return
        self.feed(events.MessageCalled(call.id, request))

    async def _called_with_files(
        self, call: str, speak: MessageCall, send: Send
    ) -> events.MessageCalled:
        request = await self._calls.stage_files(
            speak, send, self._address, self._setup.workspace, guest=self._setup.read_only
        )
        return events.MessageCalled(call, request)

    async def _shown(self, picture: agent.Picture) -> events.ImageProduced:
        return events.ImageProduced(await self._calls.stage_picture(picture))

    def _hold_news_for(self, event: Coroutine[Any, Any, events.Event]) -> None:
        """Keeps the machine's events in the agent's order, although this one takes a while."""
        held = self._held = deque()

        async def wait() -> None:
            with self._contained():
                self.feed(await event)
            self._held = None
            for hear in held:
                hear()

        self._spawn(wait()).add_done_callback(lambda _: event.close())

    async def _make_call(self, run: Run, call: ToolCall) -> None:
        self._answer(run, call.id, await self._calls.dispatch(call, self))

    async def _schedule_call(self, run: Run, call: ToolCall) -> None:
        inputs = [item.inbound for item in self.items]
        confirm, guest = self.approvals.confirm, self._owner.guest_at_work
        caller = Caller(self._address, self.id, self.plan.origin, inputs, confirm, guest)
        self._answer(run, call.id, await self._schedule.call(call.arguments, caller))

    async def _find_out(
        self, run: Run, request: agent.ApprovalWanted | agent.QuestionAsked | agent.TranscriptWanted
    ) -> None:
        reply = Reply(run.id, request.id, ok=False)
        match request:
            case agent.ApprovalWanted(approval=approval):
                decision = await self.approvals.approve(approval)
                granted = decision.verdict is Verdict.GRANTED
                reply = replace(reply, ok=decision.allowed, granted=granted)
                if decision.no_answer:
                    reply = replace(reply, text=self._explain(run, decision.no_answer))
            case agent.QuestionAsked(question=question) if not self.machine.over:
                answer = await self.approvals.ask(question)
                reply = replace(reply, ok=answer is not None, text=answer or "")
            case agent.TranscriptWanted():
                reply = replace(reply, ok=True, text=await self._owner.transcript())
        run.reply(reply)

    def _explain(self, run: Run, why: NoAnswer) -> str:
        """Tell the model that nobody answered, which an agent would report as a person's denial."""
        note = self._briefing.note_as_input(why)
        if self.plan.agent.agent.abilities.steer and self.plan.review is None:
            run.steer((note,))
        return note.text

    def _answer(self, run: Run, call: str, result: ToolResult, *, invalid: bool = False) -> None:
        result = replace(result, text=scrub(result.text))
        releases = self.machine.released
        run.reply(Reply(run.id, call, result.ok, result.text, result.images, releases=releases))
        self._telemetry.result(call, result, invalid=invalid)

    # What the machine asks for

    def _perform(self, effect: effects.Effect) -> None:
        run = self._run
        match effect:
            case effects.StartRun(reason, inputs):
                self._start(reason, inputs)
            case effects.SteerRun(inputs) if run:
                run.steer(tuple(self._inputs[each] for each in inputs))
            case effects.Deliver(delivery):
                self._deliver(delivery)
            case effects.Promote(final):
                self._outbox.promote(self._entries[final.id], final)
            case effects.AnswerCall(call, ok, key, slots) if run:
                result = self._calls.result(ok, key, **slots)
                self._answer(run, call, result, invalid=key == "invalid")
            case effects.Release(by):
                self._wind_down()
                if by:
                    self._telemetry.released(by)
            case effects.AbortRun() if run:
                run.abort()
            case effects.DropUnsent():
                self._outbox.drop_turn(self.id)

    def _start(self, reason: RunReason, inputs: Sequence[int]) -> None:
        # A reload may have taken its project away, which must not cut the turn off.
        goes_on = self._run is not None and not is_missing(self._setup.workspace)
        if not goes_on and (obstacle := self._owner.obstacle(self.plan.origin)):
            self.feed(obstacle)
            return
        if self.plan.guest and not self.plan.agent.agent.abilities.guests:
            notice = notices.no_guests(self.plan.agent.agent.title)
            self.feed(events.RuntimeFailure(notice, "the agent takes no guests"))
            return
        notes = [self._briefing.note("guest")] if self.plan.guest else []
        if self._owner.has_left(self.plan.origin) and any(i.inbound.origin for i in self.items):
            notes.append(self._briefing.note("job_moved", folder=self.plan.origin.folder))
        if reason is RunReason.REMINDER:
            notes.append(self._briefing.reminder())
        elif reason is RunReason.RECOVERY:
            self.approvals.forget_permissions()
            sent = (e.delivery.speech for e in self._entries.values() if e.state != State.FAILED)
            texts = [each.text for each in sent if isinstance(each, Send)]
            jobs = self._schedule.recovery_note(self._address, self.id)
            notes.append(self._briefing.recovery(texts, jobs, self.tools.recover()))
        if now := self._briefing.time_of_day(self.items):
            notes.append(now)
        self._telemetry.run_started(reason)
        run = self._run = Run(self.plan.agent, self._spawn, self._clock)
        setup = replace(self._setup, grants=self.approvals.grants(), title=title(self.items))
        given = tuple(self._inputs[each] for each in inputs)
        if key := self._owner.turn_state.note:
            given = (self._briefing.last_turn_note(key, self.id), *given)
        note, recovers = "\n".join(notes), reason is RunReason.RECOVERY
        start = agent.Start(
            run.id, str(self._address), self.id, setup, given, note, recovers, self.plan.review
        )
        self.plan.agent.begin(start, partial(self._hear, run))
        self._spawn(self._watch_for_stall(run))

    async def _watch_for_stall(self, run: Run) -> None:
        if await run.stalls(self._stall_timeout_s):
            self._telemetry.record(TurnEventKind.STALLED)
            self.feed(events.Stalled())

    def _deliver(self, delivery: Delivery) -> None:
        restored = any(item.restored for item in self._items.values())
        entry = self._outbox.put(delivery, self.id, restored=restored)
        slow = partial(self.feed, events.DeliveryDelayed(delivery.id))
        is_final = delivery.intent is Intent.FINAL
        self._watch(entry, None if is_final else self._tasks.call_later(GRACE_S, slow))

    def _watch(self, entry: OutboxEntry, timer: asyncio.Task[None] | None = None) -> None:
        def settled(receipt: Receipt) -> None:
            if timer:
                timer.cancel()
            self.feed(events.DeliverySettled(entry.delivery.id, receipt))

        earlier = list(self._entries.values())
        self._entries[entry.delivery.id] = entry
        self._outbox.watch(entry, settled, earlier)

    def _wind_down(self) -> None:
        self._hide()
        self._asks.withdraw(self.id)

    def _end(self, ending: EndTurn) -> None:
        self._ended = True
        outcome = ending.outcome
        cut_off = outcome in (effects.Outcome.STOPPED, effects.Outcome.FAILED)
        steps: list[Callable[[], None]] = [
            self._wind_down,
            partial(self._checkouts.ended, self.id),
            partial(self._owner.turn_ended, self.id, ending, self.items),
            partial(self._telemetry.ended, ending),
            self.tools.interrupt if cut_off else self.tools.leave_running,
        ]
        if outcome is effects.Outcome.STOPPED:
            steps.append(self.approvals.withdraw_open_cards)
        for step in steps:  # a fault in one must not keep the others from happening
            with self._contained():
                step()


def _fault(error: Exception) -> str:
    return f"a fault in the bot: {type(error).__name__}"
