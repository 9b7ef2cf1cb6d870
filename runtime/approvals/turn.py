"""Decides one turn's requests for approval: from a grant, or by asking a person.

A turn that no person is talking to, such as a job's, must not hold up someone's message while its
card waits. When a message arrives, the turn goes on without an answer, and the card stays open. If
someone allows it later, the turn's input is submitted again together with that permission.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import replace
from typing import Any, Protocol, TypeVar

from ..access.roles import AccessControl
from ..agents.supervisor import new_id
from ..store.grants import ProjectGrants
from ..store.records import InboxItem
from ..turn.conflicts import ConflictTracker
from ..types.agent import Question
from ..types.approval import Approval, Grant, Verdict
from ..types.messages import Inbound, Permission, Role
from ..utils.secrets import scrub
from ..utils.tasks import Tasks
from .manager import ApprovalManager, Decision, NoAnswer, Requester
from .text import Details, plain_text

log = logging.getLogger(__name__)

T = TypeVar("T")


class AskingTurn(Protocol):
    @property
    def items(self) -> Sequence[InboxItem]: ...
    @property
    def over(self) -> bool: ...
    @property
    def unattended(self) -> bool: ...
    @property
    def conversation_grants(self) -> tuple[Grant, ...]: ...
    def new_asker(self) -> Requester: ...
    def remember(self, grant: Grant) -> None: ...
    def waits_for_person(self) -> None: ...


class TurnApprovals:
    """`submit` commits new input and has it taken up."""

    def __init__(
        self,
        turn: AskingTurn,
        *,
        asks: ApprovalManager,
        checkouts: ConflictTracker,
        project_grants: ProjectGrants,
        roster: AccessControl,
        submit: Callable[[Inbound], None],
        tasks: Tasks,
    ) -> None:
        self._turn = turn
        self._asks = asks
        self._checkouts = checkouts
        self._project_grants = project_grants
        self._roster = roster
        self._submit = submit
        self._tasks = tasks
        self.blocking = 0  # the number of cards that the turn is waiting for
        self._spent: set[int] = set()  # the inputs whose permission has been used
        self._in_the_way: asyncio.Future[None] = asyncio.Future()
        self._left_open: list[asyncio.Task[Any]] = []

    def grants(self) -> tuple[Grant, ...]:
        """Return the grants that hold for the turn at this moment. A guest has none."""
        if (asker := self._turn.new_asker()).guest:
            return ()
        of_project = self._project_grants.of(asker.origin.project_folder)
        return (*self._turn.conversation_grants, *of_project)

    async def approve(self, approval: Approval) -> Decision:
        asker = self._turn.new_asker()
        if self._turn.over:
            return Decision(Verdict.DENIED)
        if any(grant.key == approval.grant.key for grant in self.grants()):
            return Decision(Verdict.GRANTED)
        if approval.commits_in:  # the turn may end, or get the grant, while git looks
            return await self.approve(await self._checkouts.with_changes(approval, asker.address))

        async def ask() -> Decision:
            decision = await self._asks.approve(asker, approval)
            if decision.for_project:
                folder, person = asker.origin.project_folder, decision.by and decision.by.person
                self._project_grants.add(folder, approval.grant, person or None)
            return decision

        decision = await self._decide(asker, plain_text(approval.title, approval.details), ask)
        if decision.verdict is Verdict.GRANTED and not decision.for_project:
            self._turn.remember(approval.grant)
        return decision

    async def confirm(self, title: str, details: Details) -> Decision:
        """Ask for an approval that is never remembered."""
        asker = self._turn.new_asker()
        return await self._decide(
            asker, plain_text(title, details), lambda: self._asks.confirm(asker, title, details)
        )

    async def ask(self, question: Question) -> str | None:
        asker = self._turn.new_asker()
        return await self._unless_in_the_way(asker, self._asks.ask(asker, question))

    def make_way(self) -> None:
        """Stop waiting for cards, because a person's message is waiting behind this turn."""
        if not self._in_the_way.done():
            self._in_the_way.set_result(None)

    def forget_permissions(self) -> None:
        """Call this at a recovery, since the run that was cut off may have used them."""
        self._spent.update(item.id for item in self._turn.items)

    def withdraw_open_cards(self) -> None:
        for task in self._left_open:
            task.cancel()

    async def _decide(
        self, asker: Requester, request: str, ask: Callable[[], Awaitable[Decision]]
    ) -> Decision:
        request = scrub(request)
        if earlier := self._use_permission(request):
            return earlier

        async def ask_and_follow_up() -> Decision:
            decision = await ask()
            if decision.allowed and decision.by and not asker.waiting:
                self._submit_again(asker, request, decision, decision.by)
            return decision

        decision = await self._unless_in_the_way(asker, ask_and_follow_up())
        return decision or Decision(Verdict.DENIED, no_answer=NoAnswer.LEFT_OPEN)

    async def _unless_in_the_way(
        self, asker: Requester, asking: Coroutine[Any, Any, T]
    ) -> T | None:
        """Return the answer, or None if the card was left open for a message's sake."""
        unattended = self._turn.unattended
        self.blocking += 1
        try:
            if not (unattended and self._in_the_way.done()):
                self._turn.waits_for_person()
            return await (self._until_a_message(asker, asking) if unattended else asking)
        finally:
            self.blocking -= 1

    async def _until_a_message(self, asker: Requester, asking: Coroutine[Any, Any, T]) -> T | None:
        async def contained() -> T | Exception:
            try:
                return await asking
            except Exception as error:  # raised in this task, it would end the bot
                log.exception("A request for an answer met a fault.", extra={"turn": asker.turn})
                return error

        task: asyncio.Task[T | Exception] = self._tasks.spawn(contained())
        task.add_done_callback(lambda _: asking.close())  # it may be cancelled before it starts
        try:
            either: list[asyncio.Future[Any]] = [task, self._in_the_way]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            task.cancel()
            raise
        if task.done():
            if isinstance(answer := task.result(), Exception):
                raise answer
            return answer
        asker.waiting = False
        self._left_open.append(task)
        return None

    def _submit_again(
        self, asker: Requester, request: str, decision: Decision, by: Inbound
    ) -> None:
        remembered = decision.verdict is Verdict.GRANTED and not decision.for_project
        first = self._turn.items[0].inbound
        self._submit(
            replace(
                first,
                key=f"allowed:{new_id()}",
                repeats=first.request,
                addressed=True,
                origin=asker.origin,
                permission=Permission(request, by.person, by.sender, remembered),
            )
        )

    def _use_permission(self, request: str) -> Decision | None:
        """Use up an earlier Allow for this very request, if its giver may still approve."""
        for item in self._turn.items:
            given = item.inbound.permission
            if given and given.request == request and item.id not in self._spent:
                self._spent.add(item.id)
                role = self._roster.role(given.person) if given.person else Role.MEMBER
                if role and role.covers(Role.MEMBER):
                    by = replace(item.inbound, person=given.person, sender=given.sender)
                    return Decision(Verdict.GRANTED if given.remembered else Verdict.ONCE, by)
        return None
