"""Where input enters: it is committed, and then handed to its conversation."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from . import notices
from .access.roles import AccessControl
from .channels import ChannelManager
from .commands.dispatcher import CommandDispatcher
from .conversation.background import BackgroundTracker, Starter
from .conversation.conversation import REMOVED, Conversation
from .outbox.outbox import NOT_ALLOWED
from .store.inbox import FULL
from .store.records import ConversationState, InboxItem
from .store.recovery import RecoveredState
from .store.store import Store
from .turn.events import Restarted
from .types.agent import (
    BackgroundDismissed,
    BackgroundFinished,
    BackgroundLost,
    BackgroundStarted,
    BackgroundUsage,
    ConversationEvent,
)
from .types.messages import Address, Inbound, Kind, Send
from .utils.errors import InboxFull
from .utils.tasks import Tasks

log = logging.getLogger(__name__)


class Inbox:
    def __init__(
        self,
        new_conversation: Callable[[ConversationState], Conversation],
        new_commands: Callable[["Inbox"], CommandDispatcher],
        channels: ChannelManager,
        roster: AccessControl,
        store: Store,
        background: BackgroundTracker,
        dated: Callable[[Inbound], Inbound],
        tasks: Tasks,
    ) -> None:
        self.conversations: dict[Address, Conversation] = {}
        self._new_conversation = new_conversation
        self._commands = new_commands(self)
        self._channels = channels
        self._roster = roster
        self._store = store
        self._background = background
        self._dated = dated
        self._tasks = tasks
        self._newest = 0  # inbox id
        self._accepting = 0

    @property
    def idle(self) -> bool:
        busy = self._accepting or self._commands.under_way
        return not busy and all(each.idle for each in self.conversations.values())

    def is_idle(self, address: Address) -> bool:
        conversation = self.conversations.get(address)
        return not (conversation and (self._commands.under_way[address] or not conversation.idle))

    def start(self, found: RecoveredState, *, crashed: bool) -> None:
        """Takes up all that was in flight when Lastword last stopped."""
        for state in found.conversations:
            if self._channels.serves(state.address):
                self.conversations[state.address] = self._new_conversation(state)
        with ExitStack() as stack:
            for conversation in self.conversations.values():
                stack.enter_context(conversation.loading())
            self._take_up(found, crashed=crashed)
        self._newest = max((item.id for item in found.items), default=0)
        self.commands_lost()

    def _take_up(self, found: RecoveredState, *, crashed: bool) -> None:
        by_turn: defaultdict[int | None, list[InboxItem]] = defaultdict(list)
        for item in found.items:
            by_turn[item.turn].append(item)
        restart = Restarted(crashed, alone=len(found.turns) == 1)
        for turn in found.turns:
            if self._channels.serves(turn.conversation):
                items = by_turn[turn.id]
                with self._contained(turn.conversation):
                    removed = [item for item in items if self._why_not_allowed(item.inbound)]
                    conversation = self._conversation(turn.conversation)
                    conversation.resume(turn, items, removed, restart)
        self.route(by_turn[None])

    async def accept(self, inbounds: Sequence[Inbound]) -> None:
        """Returns once they are committed. With none, it takes what another process stored."""
        # Shielded: what was committed must be routed, even if the caller has gone.
        if error := await asyncio.shield(self._tasks.spawn(self._accept(inbounds))):
            raise error

    def recheck(self) -> None:
        """Ends the work of those who are no longer allowed, or no longer members."""
        for address, conversation in list(self.conversations.items()):
            with self._contained(address):
                conversation.recheck(self._why_not_allowed)
                self._recheck_commands(conversation)

    def submit(self, inbound: Inbound) -> None:
        """Commit input that the engine itself makes, with the rest of this step's writes."""
        self._store.jobs.add_input(inbound, restored=False)
        self._tasks.spawn(self._accept([]))

    def _recheck_commands(self, conversation: Conversation) -> None:
        """End each background command that has rights which one of its people has lost."""
        address = conversation.address
        for command in self._background.of(address):
            starter = self._background.starter(command)
            inputs = starter.inputs if starter else ()
            removed = self._why_not(address, None) or any(map(self._why_not_allowed, inputs))
            demoted = starter and not starter.as_guest and any(map(self._roster.guest_for, inputs))
            if removed or demoted:
                conversation.end_command(command.agent, command.step)
                self._background.closed(command.agent, address, command.step)
                if not all(map(self._why_not_allowed, inputs)):  # someone still waits for it
                    conversation.notify(Send(notices.command_ended(command.command)))

    def hear(self, agent: str, news: ConversationEvent) -> None:
        """What an agent says about a conversation, outside any turn."""
        if not (conversation := self.conversations.get(Address.parse(news.conversation))):
            return
        with self._contained(conversation.address):
            self._take_news(conversation, agent, news)

    def _take_news(self, conversation: Conversation, agent: str, news: ConversationEvent) -> None:
        address, turn = conversation.address, conversation.turn
        match news:
            case BackgroundUsage(usage=usage):
                conversation.charge(usage)
            case BackgroundStarted(command=step):
                if turn:
                    turn.left_running(step.id)
                self._background.left(agent, address, step, _starter(conversation))
                self._recheck_commands(conversation)
            case BackgroundDismissed(command=step_id):
                self._background.closed(agent, address, step_id)
            case BackgroundLost(command=step_id):
                if self._background.lost(agent, (address, step_id)):
                    self._tasks.spawn(self._accept([]))
            case BackgroundFinished(command=step):
                self._background.finished(agent, address, step, _starter(conversation))
                self._tasks.spawn(self._accept([]))

    def commands_lost(self, agent: str | None = None) -> None:
        """The background commands of an agent that went down, or of all."""
        if self._background.lost(agent):
            self._tasks.spawn(self._accept([]))

    async def _accept(self, inbounds: Sequence[Inbound]) -> Exception | None:
        """Gives the error that is the sender's to hear. Raised here, it would end the bot."""
        self._accepting += 1
        try:
            had_room, items = await self._store.accept([*map(self._dated, inbounds)], self._newest)
        except Exception as error:
            if not inbounds:
                raise
            return error
        finally:
            self._accepting -= 1
        if items := [item for item in items if item.id > self._newest]:
            self._newest = items[-1].id
            self.route(items)
        return None if had_room else InboxFull(FULL)

    def route(self, items: Sequence[InboxItem]) -> None:
        touched: dict[Address, Conversation] = {}
        for item in items:
            if self._channels.serves(address := item.inbound.conversation):
                with self._contained(address, item):
                    if reason := self._why_not_allowed(item.inbound):
                        log.warning("Dropped input for %s: %s.", address, reason)
                        self._store.drop([item], reason)
                        continue
                    self._roster.remember_sender(item.inbound)
                    if self._commands.holds(item):
                        continue
                    touched[address] = self._conversation(address)
                    self._hand(touched[address], item)
        for conversation in touched.values():
            conversation.dispatch()

    def _hand(self, conversation: Conversation, item: InboxItem) -> None:
        match item.inbound.kind:
            case kind if kind is Kind.COMMAND or item.inbound.unknown_command:
                conversation.dispatch()  # what came before a /stop or a /new is taken before it
                self._commands.run(conversation, item)
            case Kind.PRESS:
                self._commands.press(conversation, item)
            case Kind.MESSAGE | Kind.EVENT | Kind.JOB:
                conversation.add(item)

    def _why_not_allowed(self, inbound: Inbound) -> str | None:
        """Who is allowed may change while input waits, also while the bot is down."""
        return self._why_not(inbound.conversation, inbound.person)

    def _why_not(self, address: Address, person: str | None) -> str | None:
        if not self._channels.resolve(address):
            return NOT_ALLOWED
        return REMOVED if person and not self._roster.role(person) else None

    @contextmanager
    def _contained(self, address: Address, item: InboxItem | None = None) -> Iterator[None]:
        """A fault with one input must not stop the bot, or meet it again at every start."""
        try:
            yield
        except Exception:
            log.exception("Input could not be taken up.", extra={"conversation": address})
            if item:
                self._conversation(address).reply([item], Send(notices.BUG))

    def _conversation(self, address: Address) -> Conversation:
        if address not in self.conversations:
            state = ConversationState(address)
            self._store.save_conversation(state)
            self.conversations[address] = self._new_conversation(state)
        return self.conversations[address]


def _starter(conversation: Conversation) -> Starter | None:
    """An agent may report a command just after the turn that started it has ended."""
    if not (turn := conversation.latest_turn):
        return None
    guest, inputs = conversation.guest_at_work, [item.inbound for item in turn.items]
    person = guest or conversation.context(turn.items, turn.plan.setup.workspace).person
    return Starter(turn.id, turn.plan.origin, inputs, person, as_guest=bool(guest))
