"""Runs one turn: passes what happens to the turn machine, and performs the effects it returns.

The runner has no reference to its conversation. The two share one event queue, and the runner's
code for the machine runs only inside an event of that queue. The conversation is already inside one
when it calls the runner. Everything else, such as the agent, the outbox, a timer or an effect
that causes a further event, goes through a `@queued` method.

An exception anywhere in a turn ends that turn with a notice, and affects no other turn.
"""

import asyncio
import logging
import zlib
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from .. import notices
from ..config import DeliveryMode
from ..message_tool import MessageCall, is_message
from ..outbox.status import TurnActivity
from ..prompting.builder import title
from ..store.records import InboxItem, OutboxEntry
from ..store.timeline import TurnEventKind
from ..types import agent
from ..types.agent import AgentEvent, ToolCall, Usage
from ..types.messages import Delivery, Intent, Receipt, Send, State
from ..types.notice import Notice
from ..utils.citations import strip_citations
from ..utils.event_queue import queued
from ..utils.file_links import shorten_file_links
from ..workspace.projects import is_missing
from . import effects, events, last_word
from .agent_faults import Readers
from .context import TurnPlan, TurnScope, TurnServices
from .effects import EndTurn, Outcome, RunReason
from .inputs import TurnInputs, is_addressed_message
from .machine import STALL, TurnMachine
from .plan_offer import PlanOffer
from .recorder import TurnRecorder
from .requests import AgentRequest, TurnRequests
from .run_state import RunState
from .work_log import WorkLog

log = logging.getLogger(__name__)

PROGRESS_WAIT_S = 3  # how long the model waits for a progress message to go out
VISITOR_FINAL_WAIT_S = 30  # how long it waits for a final to a visitor


class TurnRunner:
    """Connects one turn's machine to the agent, the outbox and the database."""

    def __init__(
        self, plan: TurnPlan, machine: TurnMachine, scope: TurnScope, services: TurnServices
    ) -> None:
        self.id = plan.id
        self.plan = plan
        self.machine = machine
        self.inputs = TurnInputs(plan, machine, scope.rights, services.prompts)
        self.unanswered: list[InboxItem] = []  # once closed: the input that needs another turn
        self._recorder = TurnRecorder(services.store, plan.id, plan.address)
        self.requests = TurnRequests(plan, machine, self.inputs, self._recorder, scope, services)
        self._plan_offer = PlanOffer(plan, scope.threads, services)
        self._scope = scope
        self._services = services
        self._events = scope.events
        self._setup = plan.setup  # gains the thread's id when the agent opens one
        # The workspace's path on the agent's machine. An assistant's text must not depend on it.
        self._folder = "" if plan.setup.assistant else str(plan.setup.workspace)
        self._run: RunState | None = None
        # A note that is added while this turn runs, as by /plan drop, is for the next turn.
        self._unread_notes = scope.threads.turn_state.note
        self._ended = False
        self._entries: dict[int, OutboxEntry] = {}  # by delivery id
        self._postponed: list[tuple[RunState, AgentEvent]] | None = None  # see `_handle_later`
        self._status = services.status.show(plan.address, plan.id, self.activity)
        services.conflicts.turn_started(plan.id, plan.address, plan.setup.workspace)

    # For the conversation

    def add_input(self, items: Sequence[InboxItem], *, as_answer: bool = False) -> None:
        """Give the turn its first input, input to steer in, or the answer to its question."""
        self._services.store.assign_to_turn(items, self.id)
        how = "answer" if as_answer else "steer" if self.inputs.items else "start"
        continuations = frozenset(
            item.id for item in items if item.inbound.continues and how == "steer"
        )
        for item in items:
            item.handed = True
        try:
            self.inputs.add(items, continuations)
            for item in items:
                self._recorder.record(TurnEventKind.INPUT, inbox_id=item.id, how=how)
        except Exception as error:  # the next turn would fail in the same way, so this one ends
            self._abandon(error)
            return
        if how == "steer":
            self._status.acknowledge([item.inbound for item in items if is_addressed_message(item)])
            self._name_topic()
        addressed = {item.id: item.inbound.addressed for item in items}
        self.handle(events.InputAdded(addressed, as_answer, continuations))

    def restore(self, items: Sequence[InboxItem], entries: Sequence[OutboxEntry]) -> None:
        """Load the input and deliveries of a turn whose machine was rebuilt after a restart."""
        try:
            self.inputs.add(items)
            for entry in entries:
                if entry.settled:
                    self._entries[entry.delivery.id] = entry
                else:
                    self._watch(entry)
            self._recorder.record(TurnEventKind.RESTARTED)
        except Exception as error:
            self._abandon(error)

    def expect_continuation(self, pending: bool) -> None:
        """Tell the turn whether a continuation of its input has arrived but is not ready yet."""
        if pending != self.machine.continuation_pending:
            self.handle(events.ContinuationPending(pending))

    def charge(self, usage: Usage) -> None:
        """Charge tokens to the turn's person, and end the turn if they are far past their limit."""
        notice = self._scope.meter.charge(usage, self.inputs.latest)
        if notice and not self.machine.had_last_word:
            self.handle(events.RuntimeFailure(notice, "past twice the daily limit of tokens"))

    def moved_to_background(self, step: str) -> None:
        """Note that the model has continued without waiting for this step."""
        if self._run:
            self._run.moved_to_background(step)

    def activity(self) -> TurnActivity:
        """Return what the turn's status message should show now."""
        if self._services.approvals.waits_for_approver(self.id):
            return TurnActivity("Waiting for an approval", busy=False)
        if self._services.approvals.is_waiting(self.id):
            return TurnActivity("Waiting for your answer", busy=False)
        if self._run and self._run.queued:
            return TurnActivity("Waiting for a worker", busy=False)
        work = self._run.log if self._run else WorkLog()
        return work.activity(busy=not self.machine.had_last_word)

    def handle(self, event: events.Event) -> None:
        """Pass an event to the machine, and perform the effects that it returns."""
        try:
            took_input, before = self.machine.takes_input, self.machine.attempts.stored()
            results = self.machine.handle(event)
            after = self.machine.attempts.stored()
            self._recorder.increment(**{name: after[name] - before[name] for name in after})
            reopened = self.machine.takes_input and not took_input
        except Exception as error:
            self._abandon(error)
            return
        # If a final has failed, the input that waited behind it is steered in before the call is
        # answered, because that answer starts the model's next request.
        late = [result for result in results if reopened and isinstance(result, effects.AnswerCall)]
        for effect in results:
            if effect not in late:
                self._perform_isolated(effect)
        if reopened or (isinstance(event, agent.Seen) and self.machine.takes_input):
            self._scope.post_changed()
        for answer in late:
            self._events.post(partial(self._perform_isolated, answer))

    @queued
    def _post(self, event: events.Event) -> None:
        self.handle(event)

    # What the agent reports

    @queued
    def _on_agent_event(self, run: RunState, event: AgentEvent) -> None:
        if self._postponed is not None:
            self._postponed.append((run, event))
            return
        with self._isolated():
            run.observe(event, self._folder)
            self._recorder.agent_event(event)
            self.requests.memory.observe(event)
            readers, sandboxed = partial(self._readers, run), not run.asked_for_approval
            self._services.agent_faults.observe(run.agent, event, readers, sandboxed=sandboxed)
            if isinstance(event, Usage):
                self.charge(event)
            elif not run.aborted:
                self._act_on(run, event)

    def _readers(self, run: RunState) -> Readers | None:
        """Return who will see how the run goes, or None if that can no longer reach the chat."""
        if run.aborted or self.machine.had_last_word:
            return None
        inbounds = (item.inbound for item in self.inputs.items)
        return Readers(self.plan.address, {sent.person for sent in inbounds if sent.addressed})

    def _act_on(self, run: RunState, event: AgentEvent) -> None:
        services, threads = self._services, self._scope.threads
        match event:
            case agent.Queued(notice) if notice:
                self._notify(notice)
            case agent.Placed(worker, moved_from=previous) if previous:
                self._notify(notices.moved_to_worker(previous, worker))
            case agent.NoCheckpoint(reason):
                self._warn_of_no_checkpoint(reason)
            case agent.Opened():
                self._scope.meter.last_model = event.model
                self._on_thread_opened(event)
            case agent.ContextUsed():
                threads.update_turn_state(context=event)
            case agent.Seen():
                if self._unread_notes:
                    threads.remove_notes(self._unread_notes)
                    self._unread_notes = None
                self.handle(event)
            case agent.Said(text):
                self.handle(
                    replace(event, text=shorten_file_links(strip_citations(text), self._folder))
                )
            case agent.Ended() | agent.Died():
                services.approvals.withdraw(self.id)
                among_others = isinstance(event, agent.Died) and self.plan.agent.busy
                self.handle(events.DiedAmongOthers() if among_others else event)
            case ToolCall() if is_message(event):
                self._on_message_call(event)
            case ToolCall(id) if self.machine.had_last_word:
                self.requests.answer_call(run, id, services.tools.result(False, "after_release"))
            case agent.AsyncQuestion(question) if self.machine.takes_input:
                services.approvals.offer(self.inputs.requester(), question)
            case agent.WorkStep():
                services.conflicts.record_step(self.id, event)
                if event.ok is not None:
                    self.handle(events.StepFinished())
            case agent.Picture():
                self._handle_later(self._stage_image(event))
            case _ if isinstance(event, AgentRequest):
                run.track_request(event.id, self._spawn(self.requests.serve(run, event)))

    def _warn_of_no_checkpoint(self, reason: str) -> None:
        """Tell the chat, unless it was told today of this workspace, which may fail every turn."""
        memos, today = self._services.store.memos, self._services.clock.now() // 86_400
        told = [today, zlib.crc32(bytes(self._setup.workspace))]  # The path may be private.
        if memos.get(key := f"no checkpoint:{self.plan.address}") != told:
            memos.set(key, told)
            self._notify(notices.plain("no_checkpoint", reason=reason))

    def _on_thread_opened(self, opened: agent.Opened) -> None:
        plan, threads = self.plan, self._scope.threads
        self._setup = replace(self._setup, thread=opened.thread, outdated=False)
        if opened.folder and not plan.setup.assistant:
            self._folder = opened.folder
        name = plan.agent.agent.name
        if threads.update_turn_state(
            thread=opened.thread, fingerprint=plan.fingerprint, agent=name
        ):
            self._services.store.writer.flush_soon()  # a recovery must find the thread
        threads.update_turn_state(default_model=None if plan.setup.model else opened.model)
        if opened.was_held:
            self._notify(notices.thread_open_elsewhere(plan.agent.agent.title))
        self.handle(events.RunStarted())

    def _on_message_call(self, call: ToolCall) -> None:
        rules, sent = self.plan.rules, self._entries.values()
        request = self._services.tools.parse_message(call, rules, sent, self.plan.guest)
        if isinstance(request, MessageCall):
            request = request.with_short_file_links(self._folder)
        if isinstance(request, MessageCall) and isinstance(request.outbound, Send):
            if request.final is None and rules.mode is DeliveryMode.MESSAGE_TOOL_ONLY:
                self._recorder.increment(omitted_finals=1)
            if request.outbound.files:
                self._handle_later(self._stage_files(call.id, request, request.outbound))
                return
        self.handle(events.MessageCalled(call.id, request))

    async def _stage_files(self, call: str, request: MessageCall, send: Send) -> events.Event:
        staged = await self._services.tools.stage_files(
            request, send, self.plan.address, self._setup.workspace, guest=self._setup.read_only
        )
        return events.MessageCalled(call, staged)

    async def _stage_image(self, picture: agent.Picture) -> events.Event:
        return events.ImageProduced(await self._services.tools.stage_picture(picture))

    def _handle_later(self, pending: Coroutine[Any, Any, events.Event]) -> None:
        """Handle an event that must wait for files to be copied.

        The agent's later events are postponed meanwhile, so the machine gets them all in order.
        """
        postponed = self._postponed = []

        async def wait() -> None:
            with self._isolated():
                self._post(await pending)
            self._postponed = None
            for run, event in postponed:
                self._on_agent_event(run, event)

        self._spawn(wait()).add_done_callback(lambda _: pending.close())

    # What the machine asks for

    def _perform_isolated(self, effect: effects.Effect) -> None:
        with self._isolated():
            self._perform(effect)

    def _perform(self, effect: effects.Effect) -> None:
        run, outbox = self._run, self._services.outbox
        match effect:
            case effects.StartRun(reason, inbox_ids):
                if failure := self._start_failure():
                    self._post(failure)
                else:
                    self._start_run(reason, inbox_ids)
            case effects.SteerRun(inbox_ids) if run:
                run.steer(self.inputs.rendered(inbox_ids))
            case effects.AbortRun() if run:
                run.abort()
            case effects.Deliver(delivery):
                self._deliver(self._plan_offer.add_to(delivery))
            case effects.Promote(final):
                outbox.promote(self._entries[final.id], final)
                if run:
                    run.hold_replies()
                    self._spawn(self._reply_after_commit(run))
            case effects.DropUnsent():
                outbox.drop_turn(self.id)
            case effects.AnswerCall(call, ok, key, slots) if run:
                result = self._services.tools.result(ok, key, **slots)
                self.requests.answer_call(run, call, result, invalid=key == "invalid")
            case effects.Release(by):
                self._clear_chat()
                if by:
                    self._recorder.released(by)
            case EndTurn():
                self._end(effect)

    async def _reply_after_commit(self, run: RunState) -> None:
        """Tell the model that its progress has become the final only once that is stored.

        Otherwise a kill could make the bot resume a turn that the model knows to be answered.
        """
        await self._services.store.commit()
        run.send_held_replies()

    def _start_failure(self) -> events.RuntimeFailure | None:
        """Return the reason why no run may start, if there is one."""
        # Once the turn has had a run, it survives a reload that removes its project.
        check_workspace = self._run is None or is_missing(self._setup.workspace)
        if check_workspace and (problem := self._scope.workspaces.problem(self.plan.origin)):
            return events.RuntimeFailure(problem.notice, problem.error)
        if self.plan.guest and not self.plan.agent.agent.abilities.guests:
            notice = notices.no_guests(self.plan.agent.agent.title)
            return events.RuntimeFailure(notice, "the agent takes no guests")
        if self.plan.origin.planning and not self.plan.agent.agent.abilities.planning:
            notice = notices.no_planning(self.plan.agent.agent.title)
            return events.RuntimeFailure(notice, "the agent cannot be kept read-only")
        return None

    def _start_run(self, reason: RunReason, inbox_ids: Sequence[int]) -> None:
        plan, approvals = self.plan, self.requests.approvals
        recovers = reason is RunReason.RECOVERY
        if recovers:
            approvals.forget_permissions()
        note = "\n".join(self._notes(reason))
        self._recorder.run_started(reason)
        if reason is RunReason.REMINDER:  # counted now, so that a report comes before the answer
            self._track_reminders(reminded=True)
        run = self._run = RunState(plan.agent, self._services.clock)
        setup = replace(self._setup, grants=approvals.grants(), title=title(self.inputs.items))
        self._name_topic()
        inputs = self.inputs.rendered(inbox_ids)
        if self._unread_notes:
            inputs = (self._services.prompts.last_turn_note(self._unread_notes, self.id), *inputs)
        start = agent.Start(
            run.id, str(plan.address), self.id, setup, inputs, note, recovers, plan.review
        )
        if self._services.instructions and reason is not RunReason.REMINDER:
            run.track_request("instructions", self._spawn(self._add_instructions(run, start)))
        else:
            self._begin(run, start)

    def _track_reminders(self, *, reminded: bool) -> None:
        """Count this turn for its model, if it owes a person an answer through the tool."""
        plan = self.plan
        addressed = any(item.inbound.addressed for item in self.inputs.items)
        if addressed and plan.rules.mode is DeliveryMode.MESSAGE_TOOL_ONLY:
            model = plan.setup.model or self._scope.threads.turn_state.default_model
            self._services.reminders.record(model or plan.agent.agent.title, reminded=reminded)

    async def _add_instructions(self, run: RunState, start: agent.Start) -> None:
        """Begin the run once the bot has written its instructions. Aborting it cancels this."""
        context = self._scope.rights.context(self.inputs.items[:1], self._setup.workspace)
        written = await self._services.instructions.write(context)
        if isinstance(written, events.RuntimeFailure):
            self._post(written)
            return
        note = written and self._services.prompts.note("instructions", text=written)
        self._begin(run, replace(start, note="\n".join(filter(None, [start.note, note]))))

    def _begin(self, run: RunState, start: agent.Start) -> None:
        run.begin(start, partial(self._on_agent_event, run))
        self._spawn(self._watch_for_stall(run))

    def _name_topic(self) -> None:
        messages = filter(is_addressed_message, self.inputs.items)
        self._services.status.name_topic(self.plan.address, title(messages))

    def _notes(self, reason: RunReason) -> Iterator[str]:
        """Yield what the model is told, besides its input, when a run starts."""
        plan, prompts, items = self.plan, self._services.prompts, self.inputs.items
        recovers = reason is RunReason.RECOVERY
        if memory := self.requests.memory.for_run(self._setup.thread, recovers=recovers):
            yield memory
        if plan.guest and not plan.setup.assistant:
            yield prompts.note("guest")
        if plan.origin.planning:
            yield prompts.note("planning" if self._plan_offer.applies else "read_only")
        elif undecided := self._plan_offer.undecided_in_thread:
            yield prompts.note("plan_undecided", title=undecided.title)
        has_origin = any(item.inbound.origin for item in items)
        if has_origin and self._scope.workspaces.has_left(plan.origin) and not plan.setup.assistant:
            yield prompts.note("job_moved", folder=plan.origin.folder)
        if reason is RunReason.START and any(item.inbound.repeats for item in items):
            yield prompts.note("retry")
        if reason is RunReason.REMINDER:
            yield prompts.reminder()
        elif recovers:
            texts = [
                entry.delivery.outbound.text
                for entry in self._entries.values()
                if entry.state != State.FAILED and isinstance(entry.delivery.outbound, Send)
            ]
            jobs = self._services.schedule_tool.recovery_note(plan.address, self.id)
            yield prompts.recovery(texts, jobs, self.requests.tools.recover())
        if time_of_day := prompts.time_of_day(items):
            yield time_of_day

    async def _watch_for_stall(self, run: RunState) -> None:
        if await run.wait_for_stall(self._services.options.stall_timeout_s):
            self._recorder.record(TurnEventKind.STALLED)
            if not self.machine.had_last_word:
                readers = partial(self._readers, run)
                self._services.agent_faults.observe(run.agent, agent.Ended(STALL), readers)
            self._post(events.Stalled())

    def _deliver(self, delivery: Delivery) -> None:
        restored = any(item.restored for item in self.inputs.items)
        entry = self._services.outbox.put(delivery, self.id, restored=restored)
        timer = None
        if delivery.intent is not Intent.FINAL:
            delayed = partial(self._post, events.DeliveryDelayed(delivery.id))
            timer = self._services.tasks.call_later(PROGRESS_WAIT_S, delayed)
        elif self._services.outbox.audience.is_visitor(self.plan.address):
            timer = self._services.tasks.call_later(VISITOR_FINAL_WAIT_S, self._on_final_overdue)
        self._watch(entry, timer)

    def _on_final_overdue(self) -> None:
        """End the run, so that a chat which cannot be reached holds none of the visitors' slots."""
        self._post(events.FinalOverdue())
        self._scope.post_changed()

    def _watch(self, entry: OutboxEntry, timer: asyncio.Task[None] | None = None) -> None:
        """Tell the machine when the delivery settles, and cancel the timer then."""

        def on_settled(receipt: Receipt) -> None:
            if timer:
                timer.cancel()
            self._post(events.DeliverySettled(entry.delivery.id, receipt))

        earlier = list(self._entries.values())
        self._entries[entry.delivery.id] = entry
        self._services.outbox.watch(entry, on_settled, earlier)

    def _notify(self, notice: Notice) -> None:
        self._services.outbox.mention(self.plan.address, notice)

    def _clear_chat(self) -> None:
        """Remove the turn's status message, and withdraw the requests that it is waiting on."""
        self._status.hide()
        self._services.approvals.withdraw(self.id)

    def _end(self, ending: EndTurn) -> None:
        self._ended = True
        tools, cut_off = self.requests.tools, ending.outcome in (Outcome.STOPPED, Outcome.FAILED)
        steps: list[Callable[[], None]] = [
            self._clear_chat,
            partial(self._services.conflicts.turn_ended, self.id),
            partial(self._settle, ending),
            partial(self._recorder.ended, ending),
            tools.interrupt if cut_off else tools.leave_running,
        ]
        if ending.outcome is Outcome.ANSWERED and not self.machine.attempts.reminders:
            steps.append(partial(self._track_reminders, reminded=False))
        if ending.outcome is Outcome.ANSWERED:
            steps.append(self._plan_offer.turn_answered)
        if ending.outcome is Outcome.STOPPED:
            steps.append(self.requests.approvals.withdraw_open_cards)
        for step in steps:  # an exception in one step must not prevent the others
            with self._isolated():
                step()
        self._scope.post_changed()

    def _settle(self, ending: EndTurn) -> None:
        threads = self._scope.threads
        self._scope.meter.last_payer = self.inputs.latest
        self.unanswered = last_word.settle_input(
            self.plan, ending, self.inputs.items, self._services
        )
        if ending.drop_reason and self.unanswered and self.requests.tools.may_have_had_effects:
            unanswered, self.unanswered = self.unanswered, []
            last_word.refuse_to_repeat(unanswered, self._services)
        if ending.note_key:
            threads.add_turn_note(ending.note_key)
        if ending.discard_thread:
            threads.update_turn_state(thread=None)

    # Unexpected exceptions

    @contextmanager
    def _isolated(self) -> Iterator[None]:
        """Log an exception, and turn it into an event that ends the turn."""
        try:
            yield
        except Exception as error:
            # A database that is beyond repair fails every call, and the bot exits with that cause.
            is_bug, fields = not self._services.store.writer.ended.done(), self._recorder.log_fields
            log.error("The turn hit an unexpected error.", exc_info=is_bug, extra=fields)
            self._post(events.RuntimeFailure(notices.BUG, _describe(error)))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        async def isolated() -> None:
            with self._isolated():
                await work

        task = self._services.tasks.spawn(isolated())
        task.add_done_callback(lambda _: work.close())  # it may be cancelled before it starts
        return task

    def _abandon(self, error: Exception) -> None:
        """End the turn without the machine's rules, which cannot be trusted after this error."""
        log.error(
            "The turn hit an unexpected error.", exc_info=error, extra=self._recorder.log_fields
        )
        if not self._ended:
            if self._run:
                self._run.abort()
            inbox_ids = tuple(item.id for item in self.inputs.items)
            self._end(self.machine.abandon(inbox_ids, _describe(error)))


def _describe(error: Exception) -> str:
    return f"a fault in the bot: {type(error).__name__}"
