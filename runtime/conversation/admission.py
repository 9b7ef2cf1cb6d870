"""Refuses the input that a conversation cannot take, and tells its sender why."""

from .. import notices
from ..access.budgets import TokenBudget
from ..outbox.outbox import Outbox
from ..prompting.builder import PromptBuilder
from ..store.records import InboxItem, OutboxEntry
from ..store.store import Store
from ..types.messages import Kind, Media
from ..types.notice import Notice
from ..utils import limits
from .visitor_limits import VisitorLimits


class Admission:
    """Checks the input of one conversation. Input that is refused has had its last word."""

    def __init__(
        self,
        budget: TokenBudget,
        visitors: VisitorLimits,
        prompts: PromptBuilder,
        outbox: Outbox,
        store: Store,
        *,
        can_transcribe: bool,
    ) -> None:
        self._budget = budget
        self._visitors = visitors
        self._prompts = prompts
        self._outbox = outbox
        self._store = store
        self._can_transcribe = can_transcribe
        self._queue_full_notice: OutboxEntry | None = None
        self._refused_jobs: set[int | None] = set()  # one notice covers all firings of a job

    def refuse_message(self, item: InboxItem, backlog: int) -> bool:
        """Refuse a message if too many are waiting or no turn could read it. True if refused.

        `backlog` is the number of messages that the model has yet to see.
        """
        inbound = item.inbound
        if backlog < limits.WAITING_MESSAGES:
            self._queue_full_notice = None
        elif not item.handed:
            # One notice covers a whole series of refusals, so that a flood causes no second flood.
            if not self._queue_full_notice:
                self._queue_full_notice = self._outbox.notify(
                    inbound.conversation, notices.TOO_MANY, reply_to=inbound.message_id
                )
            self._store.settle([item], reply=self._queue_full_notice.delivery.id)
            return True
        if reason := self._why_unreadable(item):
            self._outbox.reply([item], reason, reply_to=inbound.message_id)
        return bool(reason)

    def refuse_over_budget(self, item: InboxItem) -> bool:
        """Refuse input whose sender has used up the day's tokens. Return True if refused."""
        inbound = item.inbound
        if not (notice := self._budget.refusal(inbound.person)):
            self._refused_jobs.discard(inbound.job)
            return False
        is_reminder = inbound.kind is Kind.JOB and inbound.addressed  # Its notice quotes it.
        if self._visitors.applies_to(item) and not is_reminder:
            return self._visitors.refuse_over_budget(item)
        overheard = inbound.kind is Kind.MESSAGE and not inbound.addressed
        if overheard or (inbound.job and inbound.job in self._refused_jobs):
            self._store.drop([item], "its sender was past the daily limit of tokens")
        else:
            self._refused_jobs.add(inbound.job)
            notice = notices.about_jobs([inbound], notice)
            self._outbox.reply([item], notice, reply_to=inbound.message_id)
        return True

    def _why_unreadable(self, item: InboxItem) -> Notice | None:
        inbound = item.inbound
        media = {attachment.media for attachment in inbound.attachments}
        only_voice = not inbound.text and media == {Media.VOICE}
        if only_voice and inbound.addressed and not self._can_transcribe:
            return notices.NO_TRANSCRIBER
        limit = limits.MESSAGE_CHARS
        # The first test is the cheap one. The second also counts quotes and the envelope.
        too_long = len(inbound.text) > limit or len(self._prompts.input(item).text) > limit
        return notices.TOO_LONG if too_long else None
