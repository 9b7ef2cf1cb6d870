"""The chat's commands and buttons. They wait for no turn, but some hold the input after them."""

import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace

from .. import notices
from ..approvals.manager import ApprovalManager
from ..channels import ChannelManager
from ..conversation.conversation import Conversation
from ..outbox import status
from ..store.records import InboxItem
from ..store.store import Store
from ..types.agent import AgentError
from ..types.chat_syntax import unknown_command
from ..types.extensions import MenuEntry
from ..types.menu import Menu
from ..types.messages import COMMAND_BUTTON_PREFIX, Address, Kind, Send
from ..utils.tasks import Tasks
from ..utils.text import escape_markdown
from .command import Answer, Handler, Holding
from .skills import UnknownCommands

log = logging.getLogger(__name__)


class CommandDispatcher:
    def __init__(
        self,
        handlers: Mapping[str, Handler],
        entries: Mapping[str, MenuEntry],
        channels: ChannelManager,
        asks: ApprovalManager,
        store: Store,
        tasks: Tasks,
        route: Callable[[Sequence[InboxItem]], None],
    ) -> None:
        self.under_way: Counter[Address] = Counter()
        self._handlers = handlers
        self._entries = entries
        self._channels = channels
        self._asks = asks
        self._store = store
        self._tasks = tasks
        self._route = route
        self._unknown = UnknownCommands(entries, store, self._route_first)
        self._held: dict[Address, list[InboxItem]] = {}

    def holds(self, item: InboxItem) -> bool:
        """Whether the input must wait for a command. If so, it is routed again after that."""
        inbound = item.inbound
        is_for_the_turn = inbound.kind is Kind.PRESS and not inbound.text.startswith(
            COMMAND_BUTTON_PREFIX
        )
        if is_for_the_turn or inbound.conversation not in self._held:
            return False
        self._held[inbound.conversation].append(item)
        return True

    def run(self, conversation: Conversation, item: InboxItem) -> None:
        answer = self._answer(conversation, item)
        if isinstance(answer, Holding):
            self.under_way[conversation.address] += 1
            self._held[conversation.address] = []
            self._tasks.spawn(self._finish_holding(conversation, item, answer.answer))
        elif isinstance(answer, Awaitable):
            self.under_way[conversation.address] += 1
            self._tasks.spawn(self._finish(conversation, item, answer))
        else:
            self._reply(conversation, item, answer)

    def press(self, conversation: Conversation, item: InboxItem) -> None:
        press = item.inbound
        if press.text.startswith(COMMAND_BUTTON_PREFIX):
            self._asks.toast(press, "")
            text = press.text.removeprefix(COMMAND_BUTTON_PREFIX)
            unknown = unknown_command(f"/{text}", self._entries)
            item.inbound = replace(
                press, kind=Kind.COMMAND, text=text, addressed=True, unknown_command=unknown
            )
            self._store.save_item(item)
            conversation.dispatch()
            self.run(conversation, item)
            return
        if press.text.startswith(status.STOP):
            turn = conversation.turn
            if not (turn and conversation.working and press.text == f"{status.STOP}{turn.id}"):
                self._asks.toast(press, "That turn is over.")
            elif not conversation.may_stop_turn(item):
                self._asks.toast(press, "A guest can stop only their own turn.")
            else:
                self._asks.toast(press, "Stopping.")
                conversation.stop(item)
                return
        elif late := self._asks.press(press):
            item.inbound = late
            self._store.save_item(item)
            conversation.add(item)
            return
        self._store.settle([item])

    def _answer(
        self, conversation: Conversation, item: InboxItem
    ) -> Answer | Awaitable[Answer] | Holding:
        if item.inbound.unknown_command:
            return Holding(self._unknown.take(conversation, item))
        name, arguments, *_ = *item.inbound.text.split(maxsplit=1), "", ""
        name = name if name in self._entries else "help"
        refusal = self._refusal(name, conversation, item)
        return refusal or self._handlers[name](conversation, item, arguments)

    def _route_first(self, item: InboxItem) -> None:
        """For input that has held up the rest, and has turned out to be a message."""
        self._held[item.inbound.conversation].insert(0, item)

    def _refusal(self, name: str, conversation: Conversation, item: InboxItem) -> str | None:
        entry, address = self._entries[name], item.inbound.conversation
        needed = entry.private if self._channels[address].is_private(address) else entry.shared
        allowed = conversation.role([item]).covers(needed)
        return None if allowed else notices.needs_role(f"/{name}", needed)

    async def _finish_holding(
        self, conversation: Conversation, item: InboxItem, pending: Awaitable[Answer]
    ) -> None:
        await self._finish(conversation, item, pending)
        self._route(self._held.pop(conversation.address))

    async def _finish(
        self, conversation: Conversation, item: InboxItem, pending: Awaitable[Answer]
    ) -> None:
        try:
            self._reply(conversation, item, await pending)
        except AgentError as error:
            self._reply(conversation, item, escape_markdown(str(error)))
        except Exception:
            log.exception("A command failed.", extra={"conversation": conversation.address})
            self._reply(conversation, item, notices.BUG)
        self.under_way -= Counter([conversation.address])

    def _reply(self, conversation: Conversation, item: InboxItem, answer: Answer) -> None:
        if isinstance(answer, Menu):
            answer = answer.as_send(self._channels[conversation.address].abilities)
        if answer is not None:
            conversation.reply([item], Send(answer) if isinstance(answer, str) else answer)
