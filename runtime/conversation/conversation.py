"""One chat or topic: decides when its waiting input opens a turn, or joins the running one.

A conversation shares one `EventQueue` with its turn's runner. Calls of `@queued` methods run one at
a time and to completion, so nothing re-enters a conversation while it is changing. Only those
methods change its turn or its waiting input.

The rest of a conversation's work is in its parts: `InputQueue` and `Admission` for waiting input,
`Threads` and `Workspaces` for where it runs, `Rights` and `UsageMeter` for the people behind it,
`Compactor` for /compact, `Plans` for /plan, and `TurnSlot` for a visitor's wait behind others.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from .. import notices
from ..access.budgets import TokenBudget
from ..access.roles import AccessControl
from ..events.rate_limit import SourceRateLimiter
from ..jobs.plain_reminders import PlainReminders
from ..state.people import Rights, UsageMeter
from ..state.threads import Threads
from ..state.workspaces import Workspaces
from ..store.records import ArchivedThread, ConversationState, InboxItem, OpenTurn, ThreadChange
from ..turn import events
from ..turn.context import TurnScope, TurnServices
from ..turn.effects import Outcome
from ..turn.factory import TurnFactory
from ..turn.inputs import is_addressed_message
from ..turn.runner import TurnRunner
from ..types.agent import Setup, Usage
from ..types.messages import Inbound, Intent, Kind, Origin
from ..types.notice import Notice
from ..utils import limits
from ..utils.event_queue import EventQueue, queued
from ..workspace.attachments import Attachments
from ..workspace.projects import Projects
from .admission import Admission
from .background import BackgroundTracker
from .compaction import Compactor
from .plans import Plans
from .queue import InputQueue, is_rest_of_queued_text
from .receipts import QueueReceipts
from .visitor_limits import VisitorLimits
from .visitor_slots import TurnSlot, VisitorSlots

log = logging.getLogger(__name__)

SENDER_REMOVED = "its sender is no longer allowed"


@dataclass(frozen=True)
class ConversationServices(TurnServices):
    """The parts of the engine that all conversations share, besides those that turns need."""

    access: AccessControl
    attachments: Attachments
    background: BackgroundTracker
    budget: TokenBudget
    plain_reminders: PlainReminders
    projects: Projects
    rate_limiter: SourceRateLimiter
    visitor_limits: VisitorLimits
    visitor_slots: VisitorSlots


class Conversation:
    """One chat or topic. It has at most one open turn at a time."""

    def __init__(self, state: ConversationState, services: ConversationServices) -> None:
        self.address = state.address
        self.threads = Threads(state, services.agents, services.projects, services.store)
        self.workspaces = Workspaces(self.threads, services.projects)
        self.rights = Rights(self.address, services.access)
        self.turn: TurnRunner | None = None
        self.latest_turn: TurnRunner | None = None  # the current turn, or else the one before
        self._services = services
        self._store = services.store
        self._outbox = services.outbox
        self._events = EventQueue()
        self._meter = UsageMeter(self.threads, services.budget, services.access)
        scope = TurnScope(
            self.threads, self.workspaces, self.rights, self._meter, self._events, self.dispatch
        )
        self._turns = TurnFactory(scope, services)
        self._compactor = Compactor(scope, self._turns, services)
        self.plans = Plans(scope, services)
        self.receipts = QueueReceipts(self.address, services)
        self._queue = InputQueue(
            self.address,
            self.dispatch,
            services.attachments,
            services.rate_limiter,
            services.visitor_limits,
            services.visitor_slots,
            services,
        )
        self._slot = TurnSlot(self.address, services.visitor_slots, self.dispatch)
        self._admission = Admission(
            services.budget,
            services.visitor_limits,
            services.prompts,
            services.outbox,
            services.store,
            can_transcribe=bool(services.attachments.voice),
        )
        self._restoring = False

    # Queries

    @property
    def state(self) -> ConversationState:
        return self.threads.state

    @property
    def has_active_turn(self) -> bool:
        """Whether a turn is running that has not had its last word."""
        return self.turn is not None and not self.turn.machine.had_last_word

    @property
    def compacting(self) -> bool:
        return self._compactor.active

    @property
    def waiting(self) -> int:
        """The number of inputs that are waiting for a turn."""
        return len(self._queue)

    @property
    def queued_input(self) -> list[InboxItem]:
        """The waiting input that is to have a turn of its own, oldest first."""
        waiting = (item for item in self._queue if item.inbound.queued)
        return [item for item in waiting if not is_rest_of_queued_text(item)]

    @property
    def is_planning(self) -> bool:
        """Whether a plan is being written, or a message is waiting to revise one."""
        unanswered = [item for item in self._queue if not item.inbound.queued]
        if turn := self.turn:
            unanswered += turn.inputs.items if self.has_active_turn else turn.inputs.unseen
        return any(
            item.inbound.addressed and self.workspaces.origin(item).planning for item in unanswered
        )

    @property
    def idle(self) -> bool:
        return not (self.turn or self._queue or self.compacting)

    @property
    def busy_folders(self) -> set[Path]:
        """The workspaces of the current turn and of the waiting input."""
        current = [self.turn.plan.setup.workspace] if self.turn else []
        return {*current, *map(self.workspaces.of, self._queue)}

    @property
    def folders(self) -> set[Path]:
        """The busy folders, and the worktree that the conversation has chosen."""
        chosen = (Path(move.worktree) for move in self.state.moves[-1:] if move.worktree)
        return {*self.busy_folders, *chosen}

    def has_pending_job(self, job: int) -> bool:
        """Return whether that job has fired and is still waiting for its last word."""
        running = self.turn.inputs.items if self.turn and self.has_active_turn else ()
        return any(item.inbound.job == job for item in (*self._queue, *running))

    def setup(self, command: InboxItem, *, new_thread: bool = False) -> tuple[Setup, str]:
        """Return the `Setup` that a message sent now would get, and that setup's fingerprint.

        The fingerprint is a hash of the instructions, tools and workspace. It is stored with a
        thread, to detect later that they have changed. With `new_thread`, the setup names no
        thread.
        """
        chosen = self.state.chosen
        thread = None if new_thread else chosen.thread
        state = replace(
            self.state, agent=chosen.agent, thread=thread, fingerprint=chosen.fingerprint, grants=()
        )
        return self._turns.setup(state, self.threads.agent, self.workspaces.of(command))

    def may_stop_turn(self, command: InboxItem) -> bool:
        """Return whether a turn is open that the sender may stop. A guest may stop only theirs."""
        return self.turn is not None and self.rights.guest(command) in (None, self.turn.plan.guest)

    def may_stop_all(self, command: InboxItem) -> bool:
        """Return whether the sender may stop compactions and background commands.

        These have no recorded owner, so a guest may stop them only in their private chat.
        """
        channel = self._services.channels[self.address]
        return not self.rights.guest(command) or channel.is_private(self.address)

    def has_work_to_stop(self, command: InboxItem) -> bool:
        """Return whether `stop` would end a turn, a compaction or a waiting message."""
        return (
            (self.has_active_turn and self.may_stop_turn(command))
            or (self.compacting and self.may_stop_all(command))
            or any(self._is_stopped_by(command, item) for item in self._queue)
        )

    # Changes of state, which run one at a time

    @queued
    def add(self, item: InboxItem) -> None:
        """Queue an input. Call `dispatch` after the last of a batch, so they share one turn."""
        self.workspaces.sent_from = item.inbound.workspace or self.workspaces.sent_from
        self._queue.join_to_queued_text(item)
        if item.inbound.plain:
            self._services.plain_reminders.deliver(item)
            return
        if item.inbound.kind is Kind.MESSAGE and self._intercept_message(item):
            return
        if not self._admission.refuse_over_budget(item):
            self._queue.add(item, self.workspaces.of(item))

    @queued
    def dispatch(self) -> None:
        """Give the waiting input to a turn, as far as that is possible now."""
        try:
            self._remove_closed_turn()
            self.plans.mark_revisions(self._queue)
            if self.turn:
                self._feed_turn(self.turn)
                self._announce_held_jobs(self.turn)
            elif self.compacting:
                self._compactor.start_if_requested()
            elif not self._queue.incomplete:
                self._open_turn()
        except Exception:
            log.exception("Could not dispatch the input.", extra={"conversation": self.address})
            if stuck := self._queue.remove(lambda item: True):
                self._outbox.reply(stuck, _bug_notice(stuck))
            if self.turn:
                self.turn.expect_continuation(False)
        self.receipts.close_all_but(self._queue)
        self._update_slot()

    @contextmanager
    def restoring(self) -> Iterator[None]:
        """Postpone every /new, /project and /resume while the block restores input after a restart.

        Such a command takes effect only after the input that was sent before it. Until all stored
        input is back in the queue, it would wrongly seem to have none to wait for.
        """
        self._restoring = True
        yield
        self._restoring = False
        self.dispatch()

    @queued
    def restore_turn(
        self,
        stored: OpenTurn,
        items: Sequence[InboxItem],
        revoked: Sequence[InboxItem],
        restart: events.Restarted,
    ) -> None:
        """Resume a turn after a restart, or end it if some of its input is `revoked`."""
        for entry in stored.deliveries:
            if entry.delivery.intent is Intent.NOTICE:
                self._outbox.drop(entry)  # such as an approval request, which nobody waits for now
        state, projects = self.state, self._services.projects
        folder = str(stored.workspace or projects.folder(state.project))
        origin = stored.origin or Origin(state.project, folder, folder, state.first_turn)
        self.threads.begin_turn(origin, items)
        self.workspaces.sent_from = next(
            filter(None, (item.inbound.workspace for item in items)), None
        )
        try:
            turn = self._turns.reopen(stored, items, origin, self.rights.guest(*items))
        except Exception:  # if the turn stayed open, it would fail in the same way at every start
            log.exception("A turn could not be restored.", extra={"conversation": self.address})
            self.threads.end_turn()
            self._outbox.notify(self.address, _bug_notice(items), stored.id)
            self._store.settle(items)
            self._store.close_turn(stored.id, Outcome.FAILED, None, "a fault in the bot")
            return
        self.turn = self.latest_turn = turn
        self._slot.acquire()  # The turn continues even without a slot, then takes the next one.
        if revoked:
            turn.handle(events.AccessRevoked(tuple(item.id for item in revoked), SENDER_REMOVED))
        else:
            turn.handle(restart)
        self.dispatch()

    @queued
    def recheck_access(self, why_not_allowed: Callable[[Inbound], str | None]) -> None:
        """End the work of people who have been removed, and the turn of a member made a guest."""
        for item in self._queue.remove(lambda item: bool(why_not_allowed(item.inbound))):
            self._store.drop([item], why_not_allowed(item.inbound) or SENDER_REMOVED)
        if (turn := self.turn) and self.has_active_turn:
            items = turn.inputs.items
            if revoked := tuple(item.id for item in items if why_not_allowed(item.inbound)):
                turn.handle(events.AccessRevoked(revoked, SENDER_REMOVED))
            elif self.rights.guest(*items) and not turn.plan.guest:
                turn.handle(events.RuntimeFailure(notices.DEMOTED, "its sender became a guest"))
        self.dispatch()

    @queued
    def stop(self, command: InboxItem) -> None:
        """End the turn, compaction and waiting messages that the sender may stop, and say so."""
        dropped = self._queue.remove(partial(self._is_stopped_by, command))
        if self.may_stop_all(command):
            self._compactor.cancel()
        if self.turn and self.has_active_turn and self.may_stop_turn(command):
            self._store.assign_to_turn([command], self.turn.id)  # the turn's notice answers it
            self._store.settle([command])
            self.turn.handle(events.Stop())
            if dropped:
                self._outbox.reply(dropped, notices.messages_dropped(len(dropped)))
        else:
            if self.may_stop_all(command) and not self.has_active_turn:
                self._services.background.stop_all_nowait(self.address)
            self._outbox.reply([*dropped, command], notices.STOPPED)
        self.dispatch()

    @queued
    def clear(self, reason: str) -> None:
        """End all work with no notice, and keep nothing of the conversation in memory."""
        self._compactor.cancel()
        if (turn := self.turn) and self.has_active_turn:
            turn.handle(events.AccessRevoked(tuple(item.id for item in turn.inputs.items), reason))
        self._remove_closed_turn()
        self._store.drop(self._queue.clear(), reason)
        self.receipts.clear()
        self.threads.reset()
        self.latest_turn = self.turn
        if payer := self._meter.last_payer:  # They still pay for tokens that are reported late.
            self._meter.last_payer = replace(payer, sender=None)
        self._update_slot()

    @queued
    def new_thread(self, command: InboxItem, project: str | None) -> None:
        """Start a new thread in that project, for the input that follows the command."""
        if self.state.moves and project != self.state.chosen_project:
            self.workspaces.move(command, None, idle=self.idle)
        self.threads.request_change(ThreadChange(command.id, project))
        self.dispatch()

    @queued
    def resume_thread(self, command: InboxItem, thread: ArchivedThread) -> None:
        """Return to an earlier thread and its agent, for the input that follows the command."""
        self.threads.request_change(ThreadChange(command.id, thread.project, thread))
        self.dispatch()

    @queued
    def move(self, command: InboxItem, worktree: Path | None) -> None:
        """Use that worktree after the command, in the same thread. None is the main checkout."""
        self.workspaces.move(command, worktree, idle=self.idle)

    @queued
    def compact(self, command: InboxItem) -> None:
        """Compact the thread as soon as no turn is open."""
        self._compactor.request(command)
        self.dispatch()

    @queued
    def withdraw(self, item: InboxItem, notice: Notice, *answered: InboxItem) -> None:
        """Take input out of the queue. The notice is its last word, and that of `answered` too."""
        parts = self._queue.with_its_rest(item)
        self._queue.remove(lambda waiting: waiting in parts)
        self._outbox.reply([*parts, *answered], notice)
        self.dispatch()

    @queued
    def drop_job(self, job: int) -> None:
        """Drop the waiting input of a job that has been cancelled."""
        waiting = self._queue.remove(lambda item: item.inbound.job == job)
        self._store.drop(waiting, "its job was cancelled")

    @queued
    def charge(self, usage: Usage) -> None:
        """Charge tokens that the agent used outside any run, such as a sub-agent's."""
        if self.turn:
            self.turn.charge(usage)
        else:
            self._meter.charge(usage, self._meter.last_payer)

    # Helpers of the queued methods

    def _intercept_message(self, item: InboxItem) -> bool:
        """Take a message as the answer to a question, or refuse it. Return False for neither."""
        inbound, turn, approvals = item.inbound, self.turn, self._services.approvals
        may_be_answer = not (_needs_new_turn(item) or inbound.origin)
        if may_be_answer and (asking_turn := approvals.take_typed_answer(inbound)):
            if turn and turn.id == asking_turn:
                turn.add_input([item], as_answer=True)
            else:
                self._outbox.reply([item], notices.PASSED_ON, silent=True)
            return True
        backlog = self._queue.message_count + (turn.machine.unseen if turn else 0)
        if self._admission.refuse_message(item, backlog):
            return True
        if turn and inbound.addressed and not (turn.inputs.unattended or inbound.queued):
            approvals.remind(inbound)
        return False

    def _is_stopped_by(self, command: InboxItem, item: InboxItem) -> bool:
        guest = self.rights.guest(command)
        return item.inbound.kind is Kind.MESSAGE and guest in (None, self.rights.guest(item))

    def _remove_closed_turn(self) -> None:
        if self.turn and self.turn.machine.closed:
            self._queue.put_back(self.turn.unanswered)
            self.threads.end_turn()
            self.turn = None
            self._slot.release()

    def _update_slot(self) -> None:
        """Give up a slot, or a place in the queue for one, that no running turn needs."""
        self._slot.count_waiting(self.waiting)
        if not self.turn:
            if self._slot.held or not self._queue:
                self._slot.release()
        elif self.turn.machine.waits_only_for_outbox:
            self._slot.release()
        elif self.turn.requests.approvals.waiting_for:
            self._slot.step_aside()

    def _open_turn(self) -> None:
        self._queue.remove(self._admission.refuse_over_budget)  # a budget can run out meanwhile
        self._apply_thread_changes()
        self.plans.mark_revisions(self._queue)  # /resume may have returned to the plan's thread
        if not (self._queue.has_ready_input and self._slot.acquire()):
            return
        keys: list[tuple[Origin, str | None, int | str | None]] = []
        candidates: list[InboxItem] = []

        def matches_first(item: InboxItem) -> bool:
            group = keys[-1][2] if keys and is_rest_of_queued_text(item) else _turn_group(item)
            keys.append((self.workspaces.origin(item), self.rights.guest(item), group))
            candidates.append(item)
            return (
                self.threads.precedes_next_change(item)
                and keys[-1] == keys[0]
                and self._services.instructions.may_share_turn(candidates[0], item)
            )

        if not (items := self._queue.take(limits.INPUT_BATCH_CHARS, matches_first)):
            return
        origin, guest, _ = keys[0]
        try:
            self.threads.begin_turn(origin, items)
            self.turn = self.latest_turn = self._turns.open(items, origin, guest)
        except Exception:
            log.exception("A turn could not be opened.", extra={"conversation": self.address})
            self.threads.end_turn()
            self._outbox.reply(items, _bug_notice(items))
            self.dispatch()
        else:
            self.plans.turn_opened(self.turn.id, origin, items)
            self.plans.mark_revisions(self._queue)
            self.turn.add_input(items)

    def _apply_thread_changes(self) -> None:
        """Carry out each /new, /project or /resume whose earlier input has all had its turn."""
        while change := self.threads.next_change:
            if self._restoring or self._queue.has_input_before(change.at):
                return
            self._keep_held_input_in_thread(before=change.at)
            self.threads.apply_next_change()

    def _keep_held_input_in_thread(self, before: int) -> None:
        """Tie the waiting input that is older than `before` to the thread that is about to be left.

        A change of thread does not wait for webhooks and other input that the rate limit is
        holding. Recording its origin makes that input run in the old thread and folder later.
        """
        held = [item for item in self._queue if item.id < before and not item.inbound.origin]
        if held and self._services.projects.is_gone(self.state.project):  # its folder is unknown
            self._queue.remove(lambda item: item in held)
            sources = (item.inbound.source for item in held)
            self._outbox.reply(held, notices.about_events(sources, notices.PROJECT_WAS_GONE))
            return
        for item in held:
            item.inbound = replace(item.inbound, origin=self.workspaces.origin(item))
            self._store.save_item(item)

    def _feed_turn(self, turn: TurnRunner) -> None:
        """Steer waiting input into the open turn, or tell the turn what is waiting for it."""
        if self._queue.incomplete:
            continuation = self._queue.continuation
            turn.expect_continuation(continuation is not None and self._joins(turn, continuation))
            return
        # Unless a person has just written, new input waits until the model has seen all earlier
        # input. A burst of webhooks then reaches the model as one batch.
        if turn.machine.takes_input and (not turn.machine.unseen or self._queue.ends_in_a_message):
            room = min(limits.INPUT_BATCH_CHARS, limits.TURN_CHARS - turn.inputs.chars)
            if items := self._queue.take(room, partial(self._joins, turn), turn.inputs.items):
                turn.add_input(items)
        turn.expect_continuation(False)
        if turn.inputs.unattended and any(
            map(is_addressed_message, (*self._queue, *turn.inputs.items))
        ):
            turn.requests.approvals.stop_waiting()

    def _joins(self, turn: TurnRunner, item: InboxItem) -> bool:
        """Return whether the input may be steered into the turn."""
        plan = turn.plan
        # A continuation never waits for a turn of its own, whatever `while_busy` says.
        wanted = self._services.options.while_busy == "steer" or item.inbound.continues
        return (
            wanted
            and plan.agent.agent.abilities.steer
            and plan.review is None
            and not _needs_new_turn(item)
            and self.threads.precedes_next_change(item)
            and self.workspaces.origin(item) == plan.origin
            and self.rights.guest(item) == plan.guest
            and self._services.instructions.may_share_turn(turn.inputs.items[0], item)
        )

    def _announce_held_jobs(self, turn: TurnRunner) -> None:
        """Quote each due job in the chat while the turn waits for a person, so it is not late.

        A reminder cannot join a read-only turn, so it is also quoted while a plan is being made.
        """
        is_asking = turn.requests.approvals.waiting_for
        if not ((is_asking or turn.plan.origin.planning) and self.has_active_turn):
            return
        for item in (*turn.inputs.unseen, *self._queue):
            is_held = item.inbound.kind is Kind.JOB and (is_asking or item.inbound.addressed)
            if is_held and not (item.announced or item.inbound.permission):
                item.announced = True
                notice = notices.job_held(item.inbound, by_plan=not is_asking)
                self._outbox.notify(self.address, notice, restored=item.restored)


def _bug_notice(items: Sequence[InboxItem]) -> Notice:
    return notices.about_jobs([item.inbound for item in items], notices.BUG)


def _turn_group(item: InboxItem) -> int | str | None:
    """Return a key that all the input which opens one turn must have in common.

    A review or queued text has a turn to itself. A retry shares one only with the same retry.
    """
    inbound = item.inbound
    is_alone = inbound.review is not None or (inbound.queued and not inbound.repeats)
    return item.id if is_alone else inbound.repeats


def _needs_new_turn(item: InboxItem) -> bool:
    """Return whether the input cannot join a running turn.

    An agent takes a skill or a review only at the start of a run. A retry must be its turn's first
    input, because that is how it finds the tool calls of the turn that it repeats.
    """
    inbound = item.inbound
    return bool(inbound.queued or inbound.skill or inbound.repeats) or inbound.review is not None
