"""One conversation, and the only owner of its state.

It decides when waiting input opens a turn or is steered into one. Commands and its turn's runner
read its state and tell it things, and never change it themselves.

A message works where the chat was when it was sent. Input that an earlier turn caused, such as a
job or a background command's report, carries that turn's origin and works there. If the chat has
since left that conversation, the input gets a side turn in the earlier thread, and the chat's
current thread and grants take no part in it.
"""

import asyncio
import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from .. import notices
from ..access.budgets import TokenBudget
from ..access.roles import AccessControl
from ..agents.supervisor import AgentHandle
from ..approvals.manager import ApprovalManager
from ..outbox.outbox import Outbox
from ..store.records import (
    ArchivedThread,
    ConversationState,
    InboxItem,
    OpenTurn,
    OutboxEntry,
    ThreadChange,
    WorktreeChange,
)
from ..store.store import Store
from ..turn import events
from ..turn.effects import EndTurn, Outcome
from ..turn.factory import TurnFactory
from ..turn.runner import TurnPlan, TurnRunner
from ..types.agent import (
    AgentError,
    ContextUsed,
    Opened,
    Setup,
    Usage,
)
from ..types.approval import Grant
from ..types.extensions import Context, Sender
from ..types.messages import Address, Inbound, Intent, Kind, Origin, Role, Send
from ..utils import limits
from ..utils.tasks import Tasks
from ..utils.text import escape_markdown
from ..workspace.projects import Projects, is_missing
from .background import BackgroundTracker
from .queue import InputQueue

log = logging.getLogger(__name__)

REMOVED = "its sender is no longer allowed"


class Conversation:
    def __init__(
        self,
        state: ConversationState,
        *,
        new_waiting: Callable[[Address, Callable[[], None]], InputQueue],
        turns: TurnFactory,
        projects: Projects,
        roster: AccessControl,
        budget: TokenBudget,
        asks: ApprovalManager,
        background: BackgroundTracker,
        outbox: Outbox,
        store: Store,
        tasks: Tasks,
    ) -> None:
        self.address = state.address
        self._state = state
        self._waiting = new_waiting(state.address, self.dispatch)
        self._turns = turns
        self._projects = projects
        self._roster = roster
        self._budget = budget
        self._asks = asks
        self._background = background
        self._outbox = outbox
        self._store = store
        self._tasks = tasks
        self._runner: TurnRunner | None = None
        self._sent_from: str | None = None  # the workspace of the last message that named one
        self._side: ConversationState | None = None  # the earlier conversation of a side turn
        self._left: dict[
            int, ArchivedThread
        ] = {}  # by first turn. Newer than what an `InboxItem` holds
        self._last_turn: TurnRunner | None = None
        self._payer: Inbound | None = None  # from the person that the agent last worked for
        self._refused_jobs: set[int | None] = set()  # one notice stands for all their firings
        self._compaction: asyncio.Task[None] | None = None
        self._turn_over = asyncio.Event()
        self._refusal: OutboxEntry | None = None
        self._loading = False

    # What others may know

    @property
    def state(self) -> ConversationState:
        return self._state

    @property
    def turn_state(self) -> ConversationState:
        """The state that the turn under way works with."""
        return self._side or self._state

    @property
    def agent(self) -> AgentHandle:
        folder = self._projects.folder(self._state.chosen_project)
        return self._turns.links.pick(self._state.chosen_agent or self._state.chosen.agent, folder)

    @property
    def turn(self) -> TurnRunner | None:
        return self._runner

    @property
    def background_commands(self) -> list[str]:
        """The command lines that are still running, including those of earlier threads."""
        return [each.command for each in self._background.of(self.address)]

    @property
    def latest_turn(self) -> TurnRunner | None:
        """The turn under way, or else the last one since the start."""
        return self._runner or self._last_turn

    @property
    def working(self) -> bool:
        """Its turn has not had its last word."""
        return self._runner is not None and not self._runner.machine.over

    @property
    def compacting(self) -> bool:
        return self._compaction is not None

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @property
    def idle(self) -> bool:
        return not (self._runner or self._waiting or self._compaction)

    def has_pending_job(self, job: int) -> bool:
        """That job has fired, and has not had its last word."""
        at_work = self._runner.items if self._runner and self.working else ()
        return self._waiting.holds(job) or any(item.inbound.job == job for item in at_work)

    @property
    def busy_folders(self) -> set[Path]:
        """Where its turn works, and where its waiting input will."""
        turn = [self._runner.plan.setup.workspace] if self._runner else []
        return {*turn, *map(self.workspace, self._waiting)}

    @property
    def folders(self) -> set[Path]:
        """Those, and the worktree that it has chosen."""
        chosen = (Path(each.worktree) for each in self._state.moves[-1:] if each.worktree)
        return {*self.busy_folders, *chosen}

    def workspace(self, item: InboxItem) -> Path:
        """Where this input belongs: the project and branch that were chosen when it was sent."""
        if origin := item.inbound.origin:
            return Path(origin.folder)
        return self._state.moved(self.project_folder(item), item.id)

    def project_folder(self, item: InboxItem) -> Path:
        if origin := item.inbound.origin:
            return Path(origin.project_folder)
        earlier = [each.project for each in self._state.switches if each.at < item.id]
        project = earlier[-1] if earlier else self._state.project
        return self._projects.folder(project, item.inbound.workspace or self._sent_from)

    def has_left(self, origin: Origin) -> bool:
        """Return whether a message sent now would go to another conversation or folder."""
        state = self._state
        folder = state.moved(Path(origin.project_folder), sys.maxsize)
        return origin.first_turn != state.chosen.first_turn or origin.folder != str(folder)

    def setup(self, command: InboxItem, *, afresh: bool = False) -> tuple[Setup, str]:
        """For a message sent now, with its fingerprint."""
        chosen = self._state.chosen
        thread = None if afresh else chosen.thread
        state = replace(
            self._state,
            agent=chosen.agent,
            thread=thread,
            fingerprint=chosen.fingerprint,
            grants=(),
        )
        return self._turns.setup(state, self.agent, self.workspace(command))

    def context(self, items: Sequence[InboxItem], workspace: Path) -> Context:
        person, *others = {item.inbound.person for item in items}
        role = self._roster.role(person) if person and not others else None
        sender = Sender(person, items[-1].inbound.sender or "", role) if person and role else None
        return Context(str(self.address), sender, workspace)

    def role(self, items: Sequence[InboxItem]) -> Role:
        """The least among them, so that nobody gains a right by joining a turn."""
        return max((self._roster.role_of(item.inbound) for item in items), key=[*Role].index)

    def guest(self, *items: InboxItem) -> str | None:
        """The guest with whose rights they act, if there is one among them."""
        return next(filter(None, (self._roster.guest_for(item.inbound) for item in items)), None)

    @property
    def guest_at_work(self) -> Sender | None:
        """Whose its turn is, or between turns its last one, if that is a guest's."""
        guest = turn.plan.guest if (turn := self.latest_turn) else None
        return Sender(guest, self._roster.name(guest) or guest, Role.GUEST) if guest else None

    def obstacle(self, origin: Origin) -> events.RuntimeFailure | None:
        """In any other folder, "delete the build folder" would hit the wrong one."""
        workspace = Path(origin.folder)
        if self.has_left(origin) and (
            self._projects.is_gone(origin.project) or is_missing(workspace)
        ):
            return events.RuntimeFailure(notices.origin_gone(workspace), "its folder is gone")
        if self._projects.is_gone(origin.project):
            return events.RuntimeFailure(notices.NO_PROJECT, "no such project")
        if not self._projects.has(workspace):
            return events.RuntimeFailure(notices.not_ours(workspace), "the workspace was given up")
        if is_missing(workspace):
            is_worktree = self._projects.is_worktree(workspace)
            notice = notices.no_worktree if is_worktree else notices.no_folder
            return events.RuntimeFailure(notice(workspace), "the workspace is missing")
        return None

    async def transcript(self) -> str:
        return await self._turns.transcript(self.turn_state)

    # Input

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Keep waiting switches back while stored input, which may be older, is being added."""
        self._loading = True
        yield
        self._loading = False
        self.dispatch()

    def add(self, item: InboxItem) -> None:
        """Call `pump` after the last of a batch, so that the batch makes one turn."""
        inbound, runner = item.inbound, self._runner
        self._sent_from = inbound.workspace or self._sent_from
        if inbound.kind is Kind.MESSAGE:
            is_placed = inbound.workspace or inbound.origin
            if not is_placed and self._projects.is_guess(self._state.chosen_project):
                self.reply([item], Send(notices.UNKNOWN_FOLDER))
                return
            may_answer = not (_needs_new_turn(item) or inbound.origin)
            if may_answer and (answered := self._asks.typed(inbound)):
                if runner and runner.id == answered:
                    self._give(runner, [item], as_answer=True)
                else:
                    self.reply([item], Send("Passed on.", silent=True))
                return
            if self._is_full() and not item.handed:
                # One notice stands for a run of refusals: a flood must not be met with a flood.
                notice = Send(notices.TOO_MANY, reply_to=inbound.message_id)
                self._refusal = self._refusal or self.notify(notice)
                self._store.settle([item], reply=self._refusal.delivery.id)
                return
            if refusal := self._waiting.refusal(item):
                self.reply([item], Send(refusal, reply_to=inbound.message_id))
                return
            if runner and inbound.addressed and not runner.unattended:
                self._asks.remind(inbound)
        if not self._turn_away(item):
            self._waiting.add(item, self.workspace(item))

    def dispatch(self) -> None:
        """Hand over what can go now. After a fault, the waiting input gets a notice instead."""
        try:
            self._pump()
            self.announce_held_jobs()
        except Exception:
            log.exception("Input could not be handed over.", extra={"conversation": self.address})
            if stuck := self._waiting.withdraw(lambda item: True):
                self.reply(stuck, Send(_fault_notice(stuck)))
            if self._runner:
                self._runner.expect(False)

    def announce_held_jobs(self) -> None:
        """Quote each due job that a card keeps from the model, so that a reminder is on time."""
        if not ((runner := self._runner) and runner.approvals.blocking and self.working):
            return
        unseen = (item for item in runner.items if not runner.machine.has_seen(item.id))
        for item in (*unseen, *self._waiting):
            if item.inbound.kind is Kind.JOB and not (item.announced or item.inbound.permission):
                item.announced = True
                notice = Send(notices.job_held(item.inbound))
                self._outbox.notify(self.address, notice, restored=item.restored)

    def _pump(self) -> None:
        if self._runner and self._runner.machine.closed:
            self._last_turn, self._runner, self._side = self._runner, None, None
            self._turn_over.set()
        if not (runner := self._runner):
            if not (self._waiting.held or self._compaction):
                self._open_turn()
        elif self._waiting.held:
            rest = self._waiting.rest
            runner.expect(rest is not None and self._joins(runner, rest))
        else:
            self._steer(runner)
            runner.expect(False)
            if runner.unattended and any(map(_is_addressed, (*self._waiting, *runner.items))):
                runner.make_way()

    def resume(
        self,
        found: OpenTurn,
        items: Sequence[InboxItem],
        removed: Sequence[InboxItem],
        restart: events.Restarted,
    ) -> None:
        """Takes up the turn that a restart cut off, unless some of its input is `removed`."""
        for entry in found.deliveries:
            if entry.delivery.intent is Intent.NOTICE:
                self._outbox.drop(entry)  # nobody waits for its answer any more
        state = self._state
        folder = str(found.workspace or self._projects.folder(state.project))
        origin = found.origin or Origin(state.project, folder, folder, state.first_turn)
        self._side = self._side_state(origin, items)
        self._sent_from = next(filter(None, (item.inbound.workspace for item in items)), None)
        try:
            runner = self._turns.reopen(self, found, items, origin, self.guest(*items))
        except Exception:  # left open, the turn would meet the same fault at every start
            log.exception("A turn could not be taken up.", extra={"conversation": self.address})
            self._side = None
            self.notify(Send(_fault_notice(items)), found.id)
            self._store.settle(items)
            self._store.close_turn(found.id, Outcome.FAILED, None, "a fault in the bot")
            return
        self._runner = runner
        if removed:
            runner.feed(events.AccessRevoked(tuple(item.id for item in removed), REMOVED))
        elif not found.workspace and self._projects.is_guess(self._state.project):
            runner.feed(
                events.RuntimeFailure(notices.UNKNOWN_FOLDER, "its workspace was not recorded")
            )
        else:
            runner.feed(restart)
        self.dispatch()  # a fault may have closed the turn before it was fed

    def recheck(self, why_not_allowed: Callable[[Inbound], str | None]) -> None:
        """Someone may have been removed just now, or made a guest."""
        for item in self._waiting.withdraw(lambda item: bool(why_not_allowed(item.inbound))):
            self._store.drop([item], why_not_allowed(item.inbound) or REMOVED)
        if (runner := self._runner) and self.working:
            if removed := [item.id for item in runner.items if why_not_allowed(item.inbound)]:
                runner.feed(events.AccessRevoked(tuple(removed), REMOVED))
            elif self.guest(*runner.items) and not runner.plan.guest:
                runner.feed(events.RuntimeFailure(notices.DEMOTED, "its sender became a guest"))
        self.dispatch()

    def notify(self, send: Send, turn: int | None = None) -> OutboxEntry:
        return self._outbox.notify(self.address, send, turn)

    def reply(self, items: Sequence[InboxItem], send: Send) -> None:
        """The last word for input that needs no turn."""
        self._store.settle(items, reply=self.notify(send).delivery.id)

    # What commands ask for

    def stop(self, command: InboxItem) -> bool:
        """Ends its turn, its compaction and its waiting messages. False if there were none.

        A guest ends only what is their own.
        """
        guest = self.guest(command)
        held = self._waiting.withdraw(
            lambda item: item.inbound.kind is Kind.MESSAGE and guest in (None, self.guest(item))
        )
        compaction = self._compaction if self.may_stop_all(command) else None
        if compaction:
            self._compaction = None
            compaction.cancel()
        if self._runner and self.working and self.may_stop_turn(command):
            self._store.assign_to_turn([command], self._runner.id)  # the turn's notice answers it
            self._store.settle([command])
            self._runner.feed(events.Stop())
            if held:
                self.reply(held, Send(notices.dropped(len(held))))
        elif held or compaction:
            if self.may_stop_all(command) and not self.working:
                self._end_background()
            self.reply([*held, command], Send(notices.STOPPED))
        else:
            return False
        self.dispatch()
        return True

    def may_stop_turn(self, command: InboxItem) -> bool:
        return self._runner is not None and self.guest(command) in (None, self._runner.plan.guest)

    def may_stop_all(self, command: InboxItem) -> bool:
        """Nothing says whose a background command or a compaction is."""
        return not self.guest(command) or self._turns.is_private(self.address)

    async def stop_background(self) -> int:
        """How many commands and sub-agents it ended. Raises `AgentError`."""
        address = str(self.address)
        return sum([await link.stop_background(address) for link in self._background_agents()])

    async def stop_command(self, agent: str, step: str) -> bool:
        """One background command. False if it had ended. Raises `AgentError`."""
        return bool(await self._turns.links.by_key(agent).stop_background(str(self.address), step))

    def end_command(self, agent: str, step: str) -> None:
        """The same, with nobody waiting for it."""
        self._turns.links.by_key(agent).stop_background_nowait(str(self.address), step)

    def job_cancelled(self, job: int) -> None:
        self._store.drop(
            self._waiting.withdraw(lambda item: item.inbound.job == job), "its job was cancelled"
        )

    def new_thread(self, command: InboxItem, project: str | None) -> None:
        """Input after the command gets a new thread. Input before it ends where it was sent."""
        if self._state.moves and project != self._state.chosen_project:
            self.move(command, None)
        self._leave(ThreadChange(command.id, project))

    def resume_thread(self, command: InboxItem, to: ArchivedThread) -> None:
        """The same, but input after the command goes on with that conversation, and its agent."""
        if to.agent and self._state.chosen_agent:
            link = self._turns.links.pick(to.agent, self._projects.folder(to.project))
            self.choose_agent(link.agent.name)
        self._leave(ThreadChange(command.id, to.project, to))

    def move(self, command: InboxItem, worktree: Path | None) -> None:
        """Input after the command works there, with the same history. None is the main checkout."""
        sent_from = command.inbound.workspace or self._sent_from
        folder = str(self._projects.folder(self._state.chosen_project, sent_from))
        move = WorktreeChange(command.id, folder, str(worktree) if worktree else None)
        self._change(moves=(move,) if self.idle else (*self._state.moves, move))

    def choose_agent(self, name: str) -> None:
        """Another agent has other models. Its first turn opens a thread, with the transcript."""
        if name != self.agent.agent.name:
            self._change(model=None, effort=None, default_model=None, context=None)
        self._change(chosen_agent=name)

    def choose_model(self, model: str | None, effort: str | None) -> None:
        self._change(model=model, effort=effort)

    def compact(self, command: InboxItem, timeout_s: float) -> None:
        """After the turn under way. Input waits meanwhile."""
        self._compaction = self._tasks.spawn(self._compact(command, timeout_s))

    # What its turn tells it

    def thread_opened(self, opened: Opened, plan: TurnPlan) -> None:
        name = plan.agent.agent.name
        if self._change_turn_state(thread=opened.thread, fingerprint=plan.fingerprint, agent=name):
            self._store.writer.flush_soon()
        self._change_turn_state(default_model=None if plan.setup.model else opened.model)

    def context_used(self, context: ContextUsed) -> None:
        self._change_turn_state(context=context)

    def note_read(self) -> None:
        self._change_turn_state(note=None)

    def grant(self, grant: Grant) -> None:
        self._change_turn_state(grants=(*self.turn_state.grants, grant))

    def charge(self, usage: Usage) -> None:
        self._change(
            input_tokens=self._state.input_tokens + usage.input_tokens,
            output_tokens=self._state.output_tokens + usage.output_tokens,
        )
        runner = self._runner
        if (payer := runner.latest if runner else self._payer) and payer.person:
            self._budget.charge(
                payer.person, self._roster.name(payer.person) or payer.sender, usage
            )
            notice = self._budget.refusal(payer.person, under_way=True)
            if notice and runner and self.working:
                runner.feed(events.RuntimeFailure(notice, "past twice the daily limit of tokens"))

    def turn_ended(self, turn: int, ending: EndTurn, items: Sequence[InboxItem]) -> None:
        self._payer = self._runner.latest if self._runner else None
        input_ids = set(ending.input_ids)
        covered = [item for item in items if item.id in input_ids]
        if ending.notice:
            try:
                send = self._last_word(turn, ending, ending.notice, covered)
            except Exception:
                log.exception("A notice could not be completed.", extra={"turn": turn})
                send = Send(ending.notice)
            restored = any(item.restored and item.inbound.job for item in covered)
            self._outbox.notify(self.address, send, turn, restored=restored)
        if ending.drop_reason:
            self._store.drop(covered, ending.drop_reason)
        else:
            self._store.settle(covered)
        left = [item for item in items if item.id not in input_ids]
        self._store.assign_to_turn(left, None)
        self._waiting.put_back(left)
        if ending.note_key or ending.discard_thread:
            thread = None if ending.discard_thread else self.turn_state.thread
            self._change_turn_state(note=ending.note_key, thread=thread)

    # Inside

    def _last_word(
        self, turn: int, ending: EndTurn, notice: str, covered: Sequence[InboxItem]
    ) -> Send:
        """Add to a turn's notice what it was about, and any offer of another agent."""
        inbounds = [item.inbound for item in covered]
        if ending.outcome is Outcome.FAILED and {e.kind for e in inbounds} == {Kind.EVENT}:
            notice = notices.about_events((each.source for each in inbounds), notice)
        notice = notices.about_jobs((each for each in inbounds if each.job), notice)
        if ending.at_usage_limit and self._runner:
            return self._turns.offer_others(self.address, notice, turn, self._runner.plan)
        return Send(notice)

    def _change(self, **changes: Any) -> bool:
        before, self._state = self._state, replace(self._state, **changes)
        if self._state != before:
            self._store.save_conversation(self._state)
        return self._state != before

    def _change_turn_state(self, **changes: Any) -> bool:
        if not (before := self._side):
            return self._change(**changes)
        self._side = replace(before, **changes)
        if changed := self._side.as_archived != before.as_archived:
            self._save_as_earlier(self._side)
        return changed

    def _save_as_earlier(self, state: ConversationState) -> None:
        self._left[state.first_turn] = state.as_archived
        self._store.archive_thread(state)

    def _origin(self, item: InboxItem) -> Origin:
        """Return where the input works if it is handed over now."""
        state, asked = self._state, item.inbound.origin
        if not asked:
            folders = str(self.project_folder(item)), str(self.workspace(item))
            return Origin(state.project, *folders, state.first_turn)
        # A job's prompt stands alone, and a reply to a reminder should find it in the history.
        if item.inbound.kind is Kind.JOB and asked.project == state.project:
            return replace(asked, first_turn=state.first_turn)
        return asked

    def _side_state(self, origin: Origin, items: Sequence[InboxItem]) -> ConversationState | None:
        """Return the state for a turn with this origin, if the chat is in another conversation."""
        if origin.first_turn == self._state.first_turn:
            return None
        known = (self._left.get(origin.first_turn), *(item.earlier for item in items))
        earlier = next(filter(None, known), ArchivedThread(origin.first_turn, origin.project))
        return replace(self._state, **asdict(earlier), grants=(), context=None)

    def _turn_away(self, item: InboxItem) -> bool:
        """Whether its sender is past the day's tokens. It has had its last word then."""
        inbound = item.inbound
        if not (notice := self._budget.refusal(inbound.person)):
            self._refused_jobs.discard(inbound.job)
            return False
        overheard = inbound.kind is Kind.MESSAGE and not inbound.addressed
        if overheard or (inbound.job and inbound.job in self._refused_jobs):
            self._store.drop([item], "its sender was past the daily limit of tokens")
        else:
            self._refused_jobs.add(inbound.job)
            notice = notices.about_jobs([inbound] if inbound.job else [], notice)
            self.reply([item], Send(notice, reply_to=inbound.message_id))
        return True

    def _open_turn(self) -> None:
        self._waiting.withdraw(self._turn_away)  # the limit may have been reached while they waited
        while self._state.switches and not (
            self._loading or self._waiting.any_before(self._state.switches[0].at)
        ):
            self._switch()
        terms: list[tuple[Origin, str | None, int | str | None]] = []

        def fits(item: InboxItem) -> bool:
            alone = item.inbound.repeats if item.inbound.review is None else item.id
            terms.append((self._origin(item), self.guest(item), alone))
            return self._before_switch(item) and terms[-1] == terms[0]

        if not (items := self._waiting.take(limits.HANDOVER_CHARS, fits)):
            return
        origin, guest, _ = terms[0]
        try:
            self._side = self._side_state(origin, items)
            self._runner = self._turns.open(self, items, origin, guest)
        except Exception:
            self._side = None
            log.exception("A turn could not be opened.", extra={"conversation": self.address})
            self.reply(items, Send(_fault_notice(items)))
            self.dispatch()
        else:
            self._give(self._runner, items)

    def _steer(self, runner: TurnRunner) -> None:
        if not runner.machine.takes_input:
            return
        # A burst of events waits for the model to take in the last steer, and then goes as one.
        if runner.machine.unseen and not self._waiting.ends_in_a_message:
            return
        room = min(limits.HANDOVER_CHARS, limits.TURN_CHARS - runner.chars)
        if items := self._waiting.take(room, partial(self._joins, runner), runner.items):
            self._give(runner, items)

    def _joins(self, runner: TurnRunner, item: InboxItem) -> bool:
        if _needs_new_turn(item) or runner.plan.review is not None:
            return False
        here = self._before_switch(item) and self._origin(item) == runner.plan.origin
        return here and self.guest(item) == runner.plan.guest and self._turns.steers(runner, item)

    def _give(
        self, runner: TurnRunner, items: Sequence[InboxItem], *, as_answer: bool = False
    ) -> None:
        self._store.assign_to_turn(items, runner.id)
        for item in items:
            item.handed = True
        runner.give(items, as_answer=as_answer)

    def _before_switch(self, item: InboxItem) -> bool:
        return not self._state.switches or item.id < self._state.switches[0].at

    def _leave(self, switch: ThreadChange) -> None:
        self._save_as_earlier(self._state)  # /resume lists it while its last turn goes on
        self._change(switches=(*self._state.switches, switch))
        self.dispatch()

    def _switch(self) -> None:
        self._save_as_earlier(self._state)
        switch, *later = self._state.switches
        self._fix_origins(before=switch.at)
        to = switch.to or ArchivedThread(None, switch.project)
        # Each may have got a new thread since a /resume chose it.
        to = self._as_it_is_now(to)
        later = [s._replace(to=self._as_it_is_now(s.to)) if s.to else s for s in later]
        self._change(
            switches=tuple(later),
            project=to.project,
            agent=to.agent,
            thread=to.thread,
            fingerprint=to.fingerprint,
            note=to.note,
            context=None,
            grants=(),
            first_turn=self._store.last_turn + 1 if to.first_turn is None else to.first_turn,
        )

    def _fix_origins(self, before: int) -> None:
        """Keep older events, which the hourly cap may hold past a switch, in their project."""
        held = [item for item in self._waiting if item.id < before and not item.inbound.origin]
        if held and self._projects.is_gone(self._state.project):  # so its folder is not known
            self._waiting.withdraw(lambda item: item in held)
            sources = (item.inbound.source for item in held)
            self.reply(held, Send(notices.about_events(sources, notices.PROJECT_WAS_GONE)))
            return
        for item in held:
            item.inbound = replace(item.inbound, origin=self._origin(item))
            self._store.save_item(item)

    def _as_it_is_now(self, earlier: ArchivedThread) -> ArchivedThread:
        return (
            earlier if earlier.first_turn is None else self._left.get(earlier.first_turn, earlier)
        )

    def _is_full(self) -> bool:
        unseen = self._runner.machine.unseen if self._runner else 0
        if not (full := self._waiting.messages + unseen >= limits.WAITING_MESSAGES):
            self._refusal = None
        return full

    def _end_background(self) -> None:
        for link in self._background_agents():
            link.stop_background_nowait(str(self.address))

    def _background_agents(self) -> list[AgentHandle]:
        """An agent that it has left may still run its commands."""
        return [link for link in self._turns.links if link.up and link.agent.abilities.background]

    async def _compact(self, command: InboxItem, timeout_s: float) -> None:
        try:
            await self._have_agent_compact(command, timeout_s)
            self.notify(Send("Compacted.", silent=True))
        except AgentError as error:
            self.notify(Send(f"Compacting failed: {escape_markdown(str(error))}"))
        except Exception:
            log.exception("A compaction failed.", extra={"conversation": self.address})
            self.notify(Send(notices.BUG))
        self._compaction = None
        self.dispatch()

    async def _have_agent_compact(self, command: InboxItem, timeout_s: float) -> None:
        workspace = self.workspace(command)
        while self._runner:
            self._turn_over.clear()
            await self._turn_over.wait()
        self._payer = command.inbound
        link = self._turns.links.pick(self._state.agent, workspace)
        setup, fingerprint = self._turns.setup(self._state, link, workspace, self.guest(command))

        def on_opened(thread: str) -> None:
            self._change(thread=thread, fingerprint=fingerprint)

        await link.compact(str(self.address), setup, timeout_s, on_opened)
        self._change(context=None)


def _fault_notice(items: Sequence[InboxItem]) -> str:
    return notices.about_jobs((item.inbound for item in items if item.inbound.job), notices.BUG)


def _needs_new_turn(item: InboxItem) -> bool:
    """An agent takes up a skill or a review only as a run begins.

    A further try at a turn finds that turn's tool calls by its first input, so it opens its own.
    """
    return bool(item.inbound.skill or item.inbound.repeats) or item.inbound.review is not None


def _is_addressed(item: InboxItem) -> bool:
    return item.inbound.kind is Kind.MESSAGE and item.inbound.addressed
