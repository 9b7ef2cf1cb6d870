"""Owns the conversations, and passes each of them its input and the agents' background events.

Input is checked against the allowlists again here, because access can change while input waits,
also while the bot is down.

A bot may have thousands of conversations, so it unloads the idle ones. Only their stored
state stays in memory, and the next input loads them again.
"""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from . import notices
from .commands.base import CommandServices
from .commands.dispatcher import CommandDispatcher
from .conversation.background import Starter
from .conversation.conversation import SENDER_REMOVED, Conversation, ConversationServices
from .inbox import Inbox
from .outbox.outbox import NOT_ALLOWED
from .store.erasures import FORGOTTEN
from .store.jobs import Job, JobOutcome
from .store.records import ConversationState, InboxItem
from .store.recovery import RecoveredState
from .turn.events import Restarted
from .types.agent import (
    BackgroundDismissed,
    BackgroundFinished,
    BackgroundLost,
    BackgroundStarted,
    BackgroundUsage,
    ConversationEvent,
)
from .types.messages import Address, Inbound, Kind

log = logging.getLogger(__name__)

UNLOAD_EVERY_S = 15
# A coding agent's sub-agents can work on after the turn, and the conversation knows who pays.
CODING_UNLOAD_EVERY_S = 3600


class ConversationRouter:
    """Holds every conversation by its address, and receives all committed input from the inbox."""

    def __init__(
        self, inbox: Inbox, services: ConversationServices, command_services: CommandServices
    ) -> None:
        self.conversations: dict[Address, Conversation] = {}  # those that are loaded
        self._unloaded: dict[Address, ConversationState] = {}
        self._unused: set[Address] = set()  # idle, and without input since the last unloading
        self._inbox = inbox
        self._services = services
        self._access = services.access
        self._background = services.background
        self._channels = services.channels
        self._commands = CommandDispatcher(command_services, services.approvals, self)
        self._erasures = command_services.erasures
        self._jobs = command_services.jobs
        inbox.connect(self.route)
        self._erasures.connect(self)

    @property
    def idle(self) -> bool:
        """Whether no command is running, and no conversation has a turn or waiting input."""
        conversations = self.conversations.values()
        return not self._commands.under_way and all(
            conversation.idle for conversation in conversations
        )

    def is_idle(self, address: Address) -> bool:
        conversation = self.conversations.get(address)
        return not conversation or (conversation.idle and not self._commands.under_way[address])

    def is_job_unanswered(self, job: Job) -> bool:
        """Return whether the job has fired and is still waiting for its last word."""
        conversation = self.conversations.get(job.conversation)
        return conversation is not None and conversation.has_pending_job(job.id)

    def restore(self, recovered: RecoveredState, *, crashed: bool) -> None:
        """Continue the turns and the input that were in flight when the bot last stopped."""
        is_assistant = self._services.options.is_assistant
        busy = {turn.conversation for turn in recovered.turns}
        busy |= {item.inbound.conversation for item in recovered.items}
        for state in recovered.conversations:
            if self._channels.serves(state.address):
                self._unloaded[state.address] = state
                if not is_assistant or state.switches or state.address in busy:
                    self.find(state.address)
        by_turn: defaultdict[int | None, list[InboxItem]] = defaultdict(list)
        for item in recovered.items:
            by_turn[item.turn].append(item)
        restart = Restarted(crashed, only_turn=len(recovered.turns) == 1)
        with ExitStack() as stack:
            for conversation in self.conversations.values():
                stack.enter_context(conversation.restoring())
            for turn in recovered.turns:
                if self._channels.serves(turn.conversation):
                    with self._isolated(turn.conversation):
                        items = by_turn[turn.id]
                        revoked = [item for item in items if self._why_not_allowed(item.inbound)]
                        self.find_or_create(turn.conversation).restore_turn(
                            turn, items, revoked, restart
                        )
            self.route(by_turn[None])
        self.on_agent_down(None)
        interval_s = UNLOAD_EVERY_S if is_assistant else CODING_UNLOAD_EVERY_S
        self._services.tasks.spawn(self._unload_loop(interval_s))

    # Loading and unloading

    def find(self, address: Address) -> Conversation | None:
        """Return the conversation at that address, loading it if need be, or None if it is new."""
        self._unused.discard(address)
        if state := self._unloaded.pop(address, None):
            self.conversations[address] = Conversation(state, self._services)
        return self.conversations.get(address)

    async def _unload_loop(self, interval_s: float) -> None:
        """Unload each conversation that has been idle for a whole interval."""
        while True:
            await self._services.clock.wait(interval_s)
            idle = set(filter(self._can_unload, self.conversations))
            for address in idle & self._unused:
                self._unloaded[address] = self.conversations.pop(address).state
            self._unused = idle - self._unused
            self._services.visitor_limits.drop_expired()

    def _can_unload(self, address: Address) -> bool:
        """Return whether a conversation is idle, and nothing depends on its being in memory."""
        conversation = self.conversations[address]
        return self.is_idle(address) and not (
            conversation.folders  # /branch asks the loaded conversations which worktrees are in use
            or conversation.workspaces.sent_from  # the terminal's folder, which is not stored
            or self._background.of(address)
        )

    # Input

    def route(self, items: Sequence[InboxItem]) -> None:
        """Give each input to its conversation, or run it if it is a command or a button press."""
        touched: dict[Address, Conversation] = {}
        for item in items:
            if not self._channels.serves(address := item.inbound.conversation):
                continue
            with self._isolated(address, item):
                if reason := self._why_not_allowed(item.inbound):
                    log.warning("Dropped input for %s: %s.", address, reason)
                    self._services.store.drop([item], reason)
                    continue
                self._access.remember_sender(item.inbound)
                self._services.alerts.on_input(item.inbound.person)
                loaded = self.conversations.get(address)
                if self._services.visitor_limits.refuse(item, loaded.waiting if loaded else 0):
                    continue
                if not (self._erasures.intercepts(item) or self._commands.holds(item)):
                    touched[address] = self.find_or_create(address)
                    self._route_item(touched[address], item)
        for conversation in touched.values():
            conversation.dispatch()

    def _route_item(self, conversation: Conversation, item: InboxItem) -> None:
        if item.inbound.kind is Kind.COMMAND or item.inbound.unknown_command:
            conversation.dispatch()  # input that was sent before a /stop or a /new goes first
            self._commands.run(conversation, item)
        elif item.inbound.kind is Kind.PRESS:
            self._commands.press(conversation, item)
        else:
            conversation.add(item)

    def find_or_create(self, address: Address) -> Conversation:
        """Return the conversation at that address, creating it if it is new."""
        if not self.find(address):
            state = ConversationState(address)
            self._services.store.save_conversation(state)
            self.conversations[address] = Conversation(state, self._services)
        return self.conversations[address]

    @contextmanager
    def _isolated(self, address: Address, item: InboxItem | None = None) -> Iterator[None]:
        """Log an exception and answer the input, so that it cannot stop the bot at every start."""
        try:
            yield
        except Exception:
            log.exception("Could not route the input.", extra={"conversation": address})
            if item:
                self._services.outbox.reply([item], notices.BUG)

    # Background work

    def on_agent_event(self, agent: str, event: ConversationEvent) -> None:
        """Handle what an agent reports about a conversation outside any run."""
        if not (conversation := self.find(Address.parse(event.conversation))):
            return
        address = conversation.address
        if self._erasures.is_held(address) and not isinstance(event, BackgroundUsage):
            return
        # An agent may report a command just after the turn that started it has ended.
        turn = conversation.latest_turn
        with self._isolated(address):
            match event:
                case BackgroundUsage(usage=usage):
                    conversation.charge(usage)
                case BackgroundStarted(command=step):
                    if conversation.turn:
                        conversation.turn.moved_to_background(step.id)
                    self._background.started(agent, address, step, Starter.of(turn))
                    self._recheck_background(address)
                case BackgroundDismissed(command=step_id):
                    self._background.dismissed(agent, address, step_id)
                case BackgroundLost(command=step_id):
                    if self._background.report_lost(agent, (address, step_id)):
                        self._inbox.poll()
                case BackgroundFinished(command=step):
                    self._background.finished(agent, address, step, Starter.of(turn))
                    self._inbox.poll()

    def on_agent_down(self, agent: str | None) -> None:
        """Report as lost the background commands of that agent, or for None of every agent."""
        if self._background.report_lost(agent):
            self._inbox.poll()

    # Erasures

    def clear_chats(self, chats: Collection[str]) -> None:
        """End all the work in these chats and their topics, with no notice."""
        for job in self._jobs:
            if job.conversation.whole_chat in chats:
                self._jobs.end(job, JobOutcome.CANCELLED)
        for address in self._addresses_in(chats):
            with self._isolated(address):
                self.find_or_create(address).clear(FORGOTTEN)
                for command in self._background.of(address):
                    self._background.revoke(command)
                self._services.approvals.discard_cards(address)
                self._services.outbox.drop_all(address)

    def has_work_in(self, chats: Collection[str]) -> bool:
        """Return whether a turn, a command or an agent is still at work in one of these chats."""
        with_agents = {name for handle in self._services.agents for name in handle.conversations()}
        return any(
            not self.is_idle(address) or str(address) in with_agents
            for address in self._addresses_in(chats)
        )

    def _addresses_in(self, chats: Collection[str]) -> list[Address]:
        known = (*self.conversations, *self._unloaded)
        return [address for address in known if address.whole_chat in chats]

    # Changes of access

    def recheck_access(self) -> None:
        """End the work that relies on a right which its person or its chat has just lost."""
        # A slot that comes free must not start a turn in a conversation that is yet to be checked.
        with self._services.visitor_slots.turns.paused():
            for address, conversation in list(self.conversations.items()):
                with self._isolated(address):
                    conversation.recheck_access(self._why_not_allowed)
                    self._recheck_background(address)
        self._services.approvals.recheck_owners()

    def _recheck_background(self, address: Address) -> None:
        """Stop each background command whose people have been removed or made guests."""
        for command in self._background.of(address):
            starter = self._background.starter(command)
            inputs = starter.inputs if starter else ()
            removed = not self._channels.resolve(address) or any(map(self._why_not_allowed, inputs))
            demoted = starter and not starter.as_guest and any(map(self._access.guest_for, inputs))
            if removed or demoted:
                self._background.revoke(command)
                if not all(map(self._why_not_allowed, inputs)):  # someone is still waiting for it
                    notice = notices.command_ended(command.command)
                    self._services.outbox.notify(address, notice)

    def _why_not_allowed(self, inbound: Inbound) -> str | None:
        if not self._channels.resolve(inbound.conversation):
            return NOT_ALLOWED
        if inbound.person and not self._access.admits(inbound.person, inbound.conversation):
            return SENDER_REMOVED
        return None
