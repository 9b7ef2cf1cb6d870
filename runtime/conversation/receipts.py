"""Takes the Withdraw button off a receipt once its text has left the queue.

Receipts are remembered only until a restart. The button of an older one answers that the text is no
longer queued.
"""

from collections.abc import Iterable
from functools import partial

from ..store.records import InboxItem, OutboxEntry
from ..turn.context import TurnServices
from ..types.messages import Address, Receipt


class QueueReceipts:
    """The receipts of one conversation's queued input."""

    def __init__(self, address: Address, services: TurnServices) -> None:
        self._address = address
        self._services = services
        self._open: list[tuple[InboxItem, OutboxEntry]] = []

    def add(self, item: InboxItem, receipt: OutboxEntry) -> None:
        self._open.append((item, receipt))

    def clear(self) -> None:
        self._open.clear()

    def close_all_but(self, waiting: Iterable[InboxItem]) -> None:
        """Replace the button of each receipt whose input is not waiting any more."""
        if not self._open:
            return
        waiting_ids, receipts, self._open = {item.id for item in waiting}, self._open, []
        for item, entry in receipts:
            if item.id in waiting_ids:
                self.add(item, entry)
            else:
                label = "✓ Started" if item.handed else "No longer queued"
                self._services.outbox.watch(entry, partial(self._replace_button, label))

    def _replace_button(self, label: str, sent: Receipt) -> None:
        if sent.message_ids:
            self._services.approvals.replace_buttons(self._address, sent.message_ids[-1], label)
