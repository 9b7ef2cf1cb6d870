"""Runs the chat commands and button presses that reach the inbox, and sends their answers.

A command never waits for a turn. If it returns `Blocking`, the conversation's later input is held
here until the command has finished, and is then routed again.
"""

import logging
from collections import Counter
from collections.abc import Awaitable, Coroutine
from dataclasses import replace
from typing import Any

from .. import notices
from ..approvals.manager import ApprovalManager
from ..conversation.conversation import Conversation
from ..outbox.status import STOP_BUTTON_PREFIX
from ..store.records import InboxItem
from ..types.agent import AgentError
from ..types.chat_syntax import unknown_command
from ..types.menu import Menu
from ..types.messages import COMMAND_BUTTON_PREFIX, Address, Kind, Send
from .base import Answer, Blocking, CommandContext, CommandRouter, CommandServices
from .registry import BUILT_IN_COMMAND_NAMES
from .skills import UnknownCommandHandler

log = logging.getLogger(__name__)


class CommandDispatcher:
    """Checks a command's role, calls its handler and replies. `under_way` counts running ones."""

    def __init__(
        self, services: CommandServices, approvals: ApprovalManager, router: CommandRouter
    ) -> None:
        self.under_way: Counter[Address] = Counter()
        self._services = services
        self._commands = services.commands
        self._store = services.store
        self._approvals = approvals
        self._router = router
        self._unknown = UnknownCommandHandler(self._route_first)
        self._held: dict[Address, list[InboxItem]] = {}

    def holds(self, item: InboxItem) -> bool:
        """Hold the input if a blocking command is running in its conversation. True if held.

        A press of an approval or Stop button is never held, because the running turn needs it.
        """
        inbound = item.inbound
        if inbound.kind is Kind.PRESS and not inbound.text.startswith(COMMAND_BUTTON_PREFIX):
            return False
        if inbound.conversation not in self._held:
            return False
        self._held[inbound.conversation].append(item)
        return True

    def run(self, conversation: Conversation, item: InboxItem) -> None:
        """Run a command, and send its answer now or when it is ready."""
        answer = self._call_handler(conversation, item)
        if isinstance(answer, Blocking):
            self.under_way[conversation.address] += 1
            self._held[conversation.address] = []
            self._spawn(self._finish_blocking(conversation, item, answer.answer), answer.answer)
        elif isinstance(answer, Awaitable):
            self.under_way[conversation.address] += 1
            self._spawn(self._finish(conversation, item, answer), answer)
        else:
            self._reply(conversation, item, answer)

    def press(self, conversation: Conversation, item: InboxItem) -> None:
        """Handle the press of a menu choice, a Stop button, or an approval's button."""
        press = item.inbound
        if press.text.startswith(COMMAND_BUTTON_PREFIX):
            self._press_menu_choice(conversation, item)
        elif press.text.startswith(STOP_BUTTON_PREFIX):
            self._press_stop(conversation, item)
        elif late_answer := self._approvals.press(press):
            item.inbound = late_answer
            self._store.save_item(item)
            conversation.add(item)
        else:
            self._store.settle([item])

    def _press_menu_choice(self, conversation: Conversation, item: InboxItem) -> None:
        press = item.inbound
        self._approvals.toast(press, "")
        text = press.text.removeprefix(COMMAND_BUTTON_PREFIX)
        unknown = unknown_command(f"/{text}", self._commands)
        item.inbound = replace(
            press, kind=Kind.COMMAND, text=text, addressed=True, unknown_command=unknown
        )
        self._store.save_item(item)
        conversation.dispatch()
        self.run(conversation, item)

    def _press_stop(self, conversation: Conversation, item: InboxItem) -> None:
        press, turn = item.inbound, conversation.turn
        if not (
            turn and conversation.has_active_turn and press.text == f"{STOP_BUTTON_PREFIX}{turn.id}"
        ):
            self._approvals.toast(press, "That turn is over.")
            self._store.settle([item])
        elif not conversation.may_stop_turn(item):
            self._approvals.toast(press, "A guest can stop only their own turn.")
            self._store.settle([item])
        else:
            self._approvals.toast(press, "Stopping.")
            conversation.stop(item)

    def _call_handler(
        self, conversation: Conversation, item: InboxItem
    ) -> Answer | Awaitable[Answer] | Blocking:
        name, arguments, *_ = *item.inbound.text.split(maxsplit=1), "", ""
        ctx = CommandContext(conversation, item, arguments, self._services, self._router)
        if unknown := item.inbound.unknown_command:
            # A channel does not know the built-in commands that the profile leaves out.
            name = unknown.split()[0].lower()
            if name not in BUILT_IN_COMMAND_NAMES or not item.inbound.addressed:
                return Blocking(self._unknown.handle(ctx))
        offered = ctx.offered
        if name not in offered and (name in self._commands or name in BUILT_IN_COMMAND_NAMES):
            return notices.plain("no_such_command", name=name)
        command = offered.get(name) or offered["help"]
        if not ctx.may_use(command):
            needed = command.required_role(private=ctx.is_private)
            return notices.needs_role(f"/{command.name}", needed)
        return command.handler(ctx)

    def _spawn(self, finish: Coroutine[Any, Any, None], pending: Awaitable[Answer]) -> None:
        """Run `finish`. A shutdown may cancel it before it has begun to await `pending`."""
        task = self._services.tasks.spawn(finish)
        if isinstance(pending, Coroutine):
            task.add_done_callback(lambda _: pending.close())

    def _route_first(self, item: InboxItem) -> None:
        """Put an unknown command that turned out to be a message ahead of the input it held up."""
        self._held[item.inbound.conversation].insert(0, item)

    async def _finish_blocking(
        self, conversation: Conversation, item: InboxItem, pending: Awaitable[Answer]
    ) -> None:
        await self._finish(conversation, item, pending)
        self._router.route(self._held.pop(conversation.address))

    async def _finish(
        self, conversation: Conversation, item: InboxItem, pending: Awaitable[Answer]
    ) -> None:
        try:
            self._reply(conversation, item, await pending)
        except AgentError as error:
            self._reply(conversation, item, notices.plain("request_failed", reason=error))
        except Exception:
            log.exception("A command failed.", extra={"conversation": conversation.address})
            self._reply(conversation, item, notices.BUG)
        self.under_way -= Counter([conversation.address])

    def _reply(self, conversation: Conversation, item: InboxItem, answer: Answer) -> None:
        if isinstance(answer, Menu):
            ctx = CommandContext(conversation, item, "", self._services, self._router)
            usable = [choice for choice in answer.choices if ctx.may_run(choice.command)]
            answer = replace(answer, choices=usable).as_send(ctx.channel.abilities)
        if answer is not None:
            message = Send(answer) if isinstance(answer, str) else answer
            self._services.outbox.reply([item], message, for_visitors=self._is_for_visitors(item))

    def _is_for_visitors(self, item: InboxItem) -> bool:
        """Return whether a visitor may read the answer to this command.

        A name that is no command gets only the list of commands, or a suggestion from that list.
        """
        name, *_ = *item.inbound.text.split(maxsplit=1), ""
        return name not in self._commands or name in self._services.visitor_commands
