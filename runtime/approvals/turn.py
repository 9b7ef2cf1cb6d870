"""Decides one turn's requests for approval: from a stored grant, or by asking a person.

A request appears in the chat as a card, which is a message with buttons. A turn that no person is
talking to, such as a job's, must not hold up someone's message while its card is unanswered. So
when a message arrives, the turn continues without an answer, and the card stays open. If someone
allows it later, the turn's input is submitted again together with that permission.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, TypeVar

from ..access.roles import AccessControl
from ..agents.supervisor import new_id
from ..inbox import Inbox
from ..state.threads import Threads
from ..store.access import ProjectGrants
from ..store.records import InboxItem
from ..types.agent import Question
from ..types.approval import Approval, Grant, Verdict
from ..types.messages import Address, Inbound, Permission, Role
from ..utils.secrets import scrub
from ..utils.tasks import Tasks
from ..workspace import read_rules
from ..workspace.git import changes_text
from ..workspace.git.types import GitError
from ..workspace.router import WorkspaceRouter
from .card import Decision, Details, NoAnswer, RequestingTurn, plain_text
from .manager import ApprovalManager

log = logging.getLogger(__name__)

T = TypeVar("T")


class AskingTurn(Protocol):
    """What approvals need to know about the input of the turn that asks. See `TurnInputs`."""

    @property
    def items(self) -> Sequence[InboxItem]: ...
    @property
    def had_last_word(self) -> bool: ...
    @property
    def unattended(self) -> bool: ...
    def requester(self) -> RequestingTurn: ...


class TurnApprovals:
    """The approvals and questions of one turn. It calls `on_wait` as it starts to wait for one."""

    def __init__(
        self,
        turn: AskingTurn,
        threads: Threads,
        on_wait: Callable[[], None],
        *,
        manager: ApprovalManager,
        project_grants: ProjectGrants,
        access: AccessControl,
        workspaces: WorkspaceRouter,
        inbox: Inbox,
        tasks: Tasks,
    ) -> None:
        self.waiting_for = 0  # the number of cards that the turn is waiting for
        self._turn = turn
        self._threads = threads
        self._on_wait = on_wait
        self._manager = manager
        self._project_grants = project_grants
        self._access = access
        self._workspaces = workspaces
        self._inbox = inbox
        self._tasks = tasks
        self._used_permissions: set[int] = set()  # by the inbox id of the input that carried each
        self._message_waiting: asyncio.Future[None] = asyncio.Future()
        self._open_cards: list[asyncio.Task[Any]] = []  # those that the turn no longer waits for

    def grants(self) -> tuple[Grant, ...]:
        """Return the grants that hold for the turn at this moment.

        A guest's turn has none, and a plan's has only those for reading.
        """
        if (requester := self._turn.requester()).guest:
            return ()
        of_project = self._project_grants.of(requester.origin.project_folder)
        grants = (*self._threads.turn_state.grants, *of_project)
        return tuple(filter(read_rules.is_grant, grants)) if requester.origin.planning else grants

    async def approve(self, approval: Approval) -> Decision:
        """Decide a request from a grant or by asking, and store any grant that the person gives."""
        requester = self._turn.requester()
        if self._turn.had_last_word:
            return Decision(Verdict.DENIED)
        if requester.origin.planning and approval.changes_files:
            return Decision(Verdict.DENIED, no_answer=NoAnswer.PLANNING)
        if any(grant.key == approval.grant.key for grant in self.grants()):
            return Decision(Verdict.GRANTED)
        if folder := approval.commits_in:
            # Start again afterwards, because the turn may end or gain the grant while git runs.
            return await self.approve(await self._with_changes(approval, requester.address, folder))

        async def ask() -> Decision:
            decision = await self._manager.approve(requester, approval)
            if decision.for_project:
                person = decision.by.person if decision.by else None
                self._project_grants.add(requester.origin.project_folder, approval.grant, person)
            return decision

        decision = await self._decide(requester, plain_text(approval.title, approval.details), ask)
        if decision.verdict is Verdict.GRANTED and not decision.for_project:
            grants = (*self._threads.turn_state.grants, approval.grant)
            self._threads.update_turn_state(grants=grants)
        return decision

    async def confirm(self, title: str, details: Details) -> Decision:
        """Ask for an approval that is never stored as a grant."""
        requester, request = self._turn.requester(), plain_text(title, details)
        return await self._decide(
            requester, request, lambda: self._manager.confirm(requester, title, details)
        )

    async def ask(self, question: Question) -> str | None:
        """Ask a question in the chat, and return the answer, or None if there is none."""
        requester = self._turn.requester()
        return await self._wait(requester, self._manager.ask(requester, question))

    def stop_waiting(self) -> None:
        """Stop waiting for cards, because a person's message is waiting behind this turn."""
        if not self._message_waiting.done():
            self._message_waiting.set_result(None)

    def forget_permissions(self) -> None:
        """Treat the input's permissions as used, since an interrupted run may have used them."""
        self._used_permissions.update(item.id for item in self._turn.items)

    def withdraw_open_cards(self) -> None:
        for task in self._open_cards:
            task.cancel()

    async def _with_changes(self, approval: Approval, address: Address, folder: Path) -> Approval:
        """Add to the approval of a commit a summary of the uncommitted changes."""
        approval = replace(approval, commits_in=None)
        with suppress(GitError):
            changes = await self._workspaces.git(address, folder).changes(folder)
            if changes and (summary := changes_text.brief_summary(changes)):
                return replace(approval, details=(*approval.details, ("Uncommitted", summary)))
        return approval

    async def _decide(
        self, requester: RequestingTurn, request: str, ask: Callable[[], Awaitable[Decision]]
    ) -> Decision:
        """Use the permission that the turn's input carries for this request, or else ask."""
        request = scrub(request)
        if earlier := self._use_permission(request):
            return earlier

        async def ask_and_follow_up() -> Decision:
            decision = await ask()
            if decision.allowed and decision.by and not requester.waiting:
                self._submit_again(requester, request, decision, decision.by)
            return decision

        decision = await self._wait(requester, ask_and_follow_up())
        return decision or Decision(Verdict.DENIED, no_answer=NoAnswer.LEFT_OPEN)

    async def _wait(self, requester: RequestingTurn, asking: Coroutine[Any, Any, T]) -> T | None:
        """Return a card's answer, or None if the card was left open to let a message through."""
        unattended = self._turn.unattended
        self.waiting_for += 1
        try:
            if not (unattended and self._message_waiting.done()):
                self._on_wait()
            return await (self._wait_unless_message(requester, asking) if unattended else asking)
        finally:
            self.waiting_for -= 1

    async def _wait_unless_message(
        self, requester: RequestingTurn, asking: Coroutine[Any, Any, T]
    ) -> T | None:
        async def isolated() -> T | Exception:
            try:
                return await asking
            except Exception as error:  # if this task raised it, the bot would stop
                log.exception(
                    "An approval request or a question failed.", extra={"turn": requester.turn}
                )
                return error

        task: asyncio.Task[T | Exception] = self._tasks.spawn(isolated())
        task.add_done_callback(lambda _: asking.close())  # it may be cancelled before it starts
        try:
            either: list[asyncio.Future[Any]] = [task, self._message_waiting]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            task.cancel()
            raise
        if task.done():
            if isinstance(answer := task.result(), Exception):
                raise answer
            return answer
        requester.waiting = False
        self._open_cards.append(task)
        return None

    def _submit_again(
        self, requester: RequestingTurn, request: str, decision: Decision, by: Inbound
    ) -> None:
        """Submit the turn's first input again, with the permission that was given too late."""
        remembered = decision.verdict is Verdict.GRANTED and not decision.for_project
        first = self._turn.items[0].inbound
        self._inbox.submit(
            replace(
                first,
                key=f"allowed:{new_id()}",
                repeats=first.request,
                addressed=True,
                origin=requester.origin,
                permission=Permission(request, by.person, by.sender, remembered),
            )
        )

    def _use_permission(self, request: str) -> Decision | None:
        """Use up an earlier Allow for exactly this request, if its giver may still approve."""
        for item in self._turn.items:
            given = item.inbound.permission
            if given and given.request == request and item.id not in self._used_permissions:
                self._used_permissions.add(item.id)
                role = self._access.role(given.person) if given.person else Role.MEMBER
                if role and role.covers(Role.MEMBER):
                    by = replace(item.inbound, person=given.person, sender=given.sender)
                    return Decision(Verdict.GRANTED if given.remembered else Verdict.ONCE, by)
        return None
