"""Runs one turn: feeds the machine what happens, and performs the effects that come out."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial

from runtime.conversation.services import Services
from runtime.outbox import presence
from runtime.protocols import agent
from runtime.protocols.agent import (
    Question,
    Run,
    RunEvent,
    Session,
    ToolCall,
    ToolResult,
    Trouble,
)
from runtime.protocols.approval import Approval, Verdict
from runtime.protocols.messages import Intent, Kind, Receipt, Send, State
from runtime.store.records import Conversation, Item, OpenTurn, Outgoing
from runtime.store.timeline import Moment
from runtime.support.options import DeliveryMode
from runtime.support.secrets import scrub
from runtime.turn import message_tool, notices, turn_io
from runtime.turn.machine import Rules, Sending, Turn
from runtime.turn.message_tool import BadCall, Request, Speak
from runtime.turn.turn_io import Close, Outcome, Reason, ReleasedBy

log = logging.getLogger(__name__)

GRACE_S = 3  # progress holds the model for no longer


class Runner:
    """`changed` is called when the turn may take input again, and when it has closed."""

    def __init__(
        self,
        services: Services,
        conversation: Conversation,
        session: Session,
        changed: Callable[[], None],
        found: OpenTurn | None = None,
    ) -> None:
        address, options = conversation.address, services.options
        self.id = found.id if found else services.store.open_turn(address, options.delivery)
        strict, private = options.omitted_final == "progress", services.channel.is_private(address)
        self.turn = Turn(Rules(address, options.delivery, strict, private))
        self.items: dict[int, Item] = {}  # once it has closed: what it left unanswered
        self._services = services
        self._store = services.store
        self._conversation = conversation
        self._session = session
        self._changed = changed
        self._setup = services.briefing.setup(
            conversation, services.workspace(conversation.project)
        )
        self._run: Run | None = None
        self._deliveries: list[Outgoing] = []
        self._events: deque[turn_io.Event] = deque()
        self._held: deque[RunEvent] | None = None  # reports that wait while files are copied
        self._steps: dict[str, str] = {}
        self._timers: dict[int, asyncio.Task[None]] = {}
        self._hide = services.presence.show(address, self.id, self.activity)
        self._where = {"turn": self.id, "conversation": address}

    def give(self, items: Sequence[Item], *, as_answer: bool = False) -> None:
        how = "answer" if as_answer else "steer" if self.items else "start"
        self._store.hand(items, self.id)
        for item in items:
            self.items[item.id], item.handed = item, True
            self._record(Moment.INPUT, inbox_id=item.id, how=how)
        self.feed(turn_io.Given({item.id: item.inbound.addressed for item in items}, as_answer))

    def resume(self, found: OpenTurn, items: Sequence[Item], *, crashed: bool) -> None:
        self.items = {item.id: item for item in items}
        self.turn.inputs = {item.id: item.inbound.addressed for item in items}
        self.turn.reminders, self.turn.recoveries = found.reminders, found.recoveries
        for each in found.deliveries:
            if each.intent is Intent.NOTICE:
                self._services.outbox.drop(each)  # nobody waits for its answer any more
                continue
            releases = ReleasedBy(each.releases) if each.releases else None
            sending = Sending(each.target, each.speech, each.intent, (*each.answers,), releases)
            self.turn.sends.append(sending)
            self._deliveries.append(each)
            if each.settled:
                sending.receipt = each.receipt()
            else:
                self._watch(len(self._deliveries) - 1)
        self._record(Moment.RESTARTED)
        self.feed(turn_io.Restarted(crashed))

    def feed(self, event: turn_io.Event) -> None:
        """An effect may cause an event at once. That one waits for the other effects."""
        self._events.append(event)
        if len(self._events) > 1:
            return
        was_closed, took_input = self.turn.closed, self.turn.takes_input
        while self._events:
            counts = (self.turn.reminders, self.turn.recoveries)
            effects = self.turn.handle(self._events[0])
            if counts != (self.turn.reminders, self.turn.recoveries):
                self._store.count(
                    self.id,
                    reminders=self.turn.reminders - counts[0],
                    recoveries=self.turn.recoveries - counts[1],
                )
            for effect in effects:
                self._perform(effect)
            self._events.popleft()
        reopened = self.turn.takes_input and (not took_input or isinstance(event, agent.Seen))
        if reopened or self.turn.closed != was_closed:
            self._changed()

    def activity(self) -> tuple[str, bool]:
        if self._services.asks.waiting(self.id):
            return "Waiting for your answer", False
        return next(reversed(self._steps.values()), "Thinking"), not self.turn.released

    # What the agent reports

    def notify(self, event: RunEvent) -> None:
        if self._held is not None:
            self._held.append(event)
            return
        match event:
            case agent.Opened(thread, model):
                self._opened(thread, model)
            case agent.Requested():
                self._store.count(self.id, model_requests=1)
                self._record(Moment.REQUEST)
            case agent.Usage():
                self._store.count(self.id, **asdict(event))
                self._record(Moment.USAGE, **asdict(event))
            case agent.WorkStep(id, kind, text, ok=None):
                self._steps[id] = presence.describe(kind, text)
                self._record(Moment.STEP_STARTED, id=id, kind=kind, text=text)
            case agent.WorkStep(id):
                self._steps.pop(id, None)
                self._record(Moment.STEP_FINISHED, **asdict(event))
            case agent.Failure():
                self._record(Moment.ERROR, **asdict(event))
            case ToolCall():
                self._called(event)
            case agent.Said():
                self._record(Moment.PROSE, **asdict(event))
                self.feed(event)
            case agent.Seen():
                if self._conversation.note and not self.turn.closed:
                    self._conversation.note = None
                    self._store.save_conversation(self._conversation)
                self.feed(event)
            case agent.Ended() | agent.Died() | agent.Stalled():
                self._steps.clear()
                if not isinstance(event, agent.Ended):
                    self._record(Moment.DIED if isinstance(event, agent.Died) else Moment.STALLED)
                self.feed(event)

    async def approve(self, approval: Approval) -> Verdict:
        if self.turn.closed or self.turn.released:
            return Verdict.DENIED
        return await self._services.asks.approve(self._conversation, self.id, approval)

    async def ask(self, question: Question) -> str | None:
        if self.turn.closed or self.turn.released:
            return None
        return await self._services.asks.ask(self._conversation.address, self.id, question)

    def offer(self, question: Question) -> None:
        if self.turn.takes_input:
            self._services.asks.offer(self._conversation.address, self.id, question)

    def _opened(self, thread: str, model: str) -> None:
        self._store.set_model(self.id, model)
        self._setup = replace(self._setup, thread=thread)
        if self._conversation.thread != thread and not self.turn.closed:
            self._conversation.thread = thread
            self._store.save_conversation(self._conversation)
            self._store.writer.flush_soon()

    def _called(self, call: ToolCall) -> None:
        services, run = self._services, self._run
        assert run
        self._record(
            Moment.CALL,
            call=call.id,
            namespace=call.namespace,
            name=call.name,
            arguments=call.arguments,
        )
        if (call.namespace, call.name) != (message_tool.NAMESPACE, message_tool.NAME):
            # Judged now: a skip just behind it would have released the turn before its task runs.
            over = self.turn.closed or self.turn.released
            services.tasks.spawn(self._call_toolbox(call, run, over=over))
            return
        rules = self.turn.rules
        request: Request
        try:
            request = message_tool.parse(
                call.arguments, rules.mode, rules.source, services.channel.resolve
            )
        except BadCall as bad:
            request = bad.invalid(services.wording)
        if isinstance(request, Speak) and isinstance(request.speech, Send):
            if request.final is None and rules.mode is DeliveryMode.MESSAGE_TOOL_ONLY:
                self._store.count(self.id, omitted_finals=1)
            if request.speech.files:
                self._held = deque()
                services.tasks.spawn(self._stage(call.id, request, request.speech))
                return
        self.feed(turn_io.Called(call.id, request))

    async def _stage(self, call: str, speak: Speak, send: Send) -> None:
        stage = partial(self._services.staging.stage, self._setup.workspace)
        request: Request
        try:
            files = tuple([await asyncio.to_thread(stage, name) for name in send.files])
            request = replace(speak, speech=replace(send, files=files))
        except BadCall as bad:
            request = bad.invalid(self._services.wording)
        held, self._held = self._held or (), None
        self.feed(turn_io.Called(call, request))
        for event in held:
            self.notify(event)

    async def _call_toolbox(self, call: ToolCall, run: Run, *, over: bool) -> None:
        toolbox = self._services.toolbox
        if toolbox and not over:
            result = await toolbox.call(call)
        else:
            key = "results.after_release" if over else "results.unknown_tool"
            result = ToolResult(False, self._services.wording(key))
        self._reply(run, call.id, result)

    # What the machine asks for

    def _perform(self, effect: turn_io.Effect) -> None:
        services, run = self._services, self._run
        match effect:
            case turn_io.Start(reason, inputs):
                self._start(reason, inputs)
            case turn_io.Steer(inputs) if run:
                run.steer([services.briefing.input(self.items[each]) for each in inputs])
            case turn_io.Deliver():
                self._deliver(effect)
            case turn_io.Promote(send, answers, releases):
                services.outbox.promote(self._deliveries[send], answers, releases)
            case turn_io.Reply(call, ok, key, slots) if run:
                result = ToolResult(ok, services.wording(f"results.{key}", **slots))
                self._reply(run, call, result, invalid=key == "invalid")
            case turn_io.Release(by):
                if run:
                    run.release()
                self._wind_down()
                if by:
                    self._store.mark(self.id, "final_at")
                    self._record(Moment.RELEASE, released_by=by)
            case turn_io.Abort() if run:
                run.abort()
            case turn_io.DropUnsent():
                services.outbox.drop_turn(self.id)
            case Close():
                self._close(effect)

    def _start(self, reason: Reason, inputs: Sequence[int]) -> None:
        if (project := self._conversation.project) and project not in self._services.projects:
            # In the default workspace, "delete the build folder" would hit the wrong one.
            self.feed(agent.Ended(agent.Failure(Trouble.NO_PROJECT, "no such project")))
            return
        briefing, earlier = self._services.briefing, self._conversation.note
        notes = [briefing.note(earlier)] if earlier else []
        if reason is Reason.REMINDER:
            notes.append(briefing.reminder())
        elif reason is Reason.RECOVERY:
            sent = (each for each in self._deliveries if each.state is not State.FAILED)
            texts = [each.speech.text for each in sent if isinstance(each.speech, Send)]
            notes.append(briefing.recovery(texts))
        given = [briefing.input(self.items[each]) for each in inputs]
        self._record(Moment.RUN, reason=reason)
        self._store.writer.flush_soon()  # a crash must find the turn, and count against it
        self._run = self._session.start(self.id, self._setup, "\n".join(notes), given, self)

    def _deliver(self, effect: turn_io.Deliver) -> None:
        delivery = self._services.outbox.put(
            effect.target,
            effect.speech,
            effect.intent,
            turn=self.id,
            answers=effect.answers,
            releases=effect.releases,
            repeat=effect.repeat,
        )
        self._deliveries.append(delivery)
        if not effect.releases:
            slow = partial(self.feed, turn_io.Slow(effect.send))
            self._timers[effect.send] = self._services.tasks.later(GRACE_S, slow)
        self._watch(effect.send)

    def _watch(self, send: int) -> None:
        def settled(receipt: Receipt) -> None:
            if timer := self._timers.pop(send, None):
                timer.cancel()
            self.feed(turn_io.Settled(send, receipt))

        self._services.outbox.watch(self._deliveries[send], settled)

    def _reply(self, run: Run, call: str, result: ToolResult, *, invalid: bool = False) -> None:
        result = replace(result, text=scrub(result.text))
        run.reply(call, result)
        self._record(
            Moment.RESULT, call=call, ok=result.ok, invalid=invalid, text=result.text[:2000]
        )

    def _wind_down(self) -> None:
        self._hide()
        self._services.asks.withdraw(self.id)

    def _close(self, close: Close) -> None:
        conversation, store = self._conversation, self._store
        self._wind_down()
        if notice := close.notice:
            covered = [self.items[each].inbound for each in close.covers]
            if close.outcome is Outcome.FAILED and {each.kind for each in covered} == {Kind.EVENT}:
                notice = notices.about_events((each.source for each in covered), notice)
            outbox = self._services.outbox
            outbox.put(conversation.address, Send(notice), Intent.NOTICE, turn=self.id)
        if close.outcome is Outcome.ANSWERED:
            store.mark(self.id, "final_at")
        store.settle([self.items.pop(each) for each in close.covers])
        store.hand(self.items.values(), None)
        store.close_turn(self.id, close.outcome, close.released_by, close.error)
        if close.tell or close.poisoned:
            conversation.note = close.tell
            conversation.thread = None if close.poisoned else conversation.thread
            store.save_conversation(conversation)
        store.writer.flush_soon()
        log.info(
            "Turn %s: %s", close.outcome, close.released_by or close.error or "-", extra=self._where
        )

    def _record(self, moment: Moment, /, **data: object) -> None:
        self._store.record(self.id, moment, **data)
