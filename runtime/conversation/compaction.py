"""Carries out /compact: has the agent shorten a conversation's thread, between two turns."""

import asyncio
import logging
from pathlib import Path

from .. import notices
from ..store.records import InboxItem
from ..turn.context import TurnScope, TurnServices
from ..turn.factory import TurnFactory
from ..types.agent import AgentError

log = logging.getLogger(__name__)


class Compactor:
    """Runs one conversation's compaction. No turn opens from its request until its end."""

    def __init__(self, scope: TurnScope, turns: TurnFactory, services: TurnServices) -> None:
        self._scope = scope
        self._turns = turns
        self._services = services
        self._request: tuple[InboxItem, Path] | None = None  # the command, and its workspace
        self._task: asyncio.Task[None] | None = None

    @property
    def active(self) -> bool:
        """Whether a compaction is running, or is waiting for the current turn to end."""
        return self._request is not None

    def request(self, command: InboxItem) -> None:
        self._request = command, self._scope.workspaces.of(command)

    def start_if_requested(self) -> None:
        """Start the requested compaction. Call this only while the conversation has no turn."""
        if self._request and not self._task:
            self._task = self._services.tasks.spawn(self._compact_and_report(*self._request))

    def cancel(self) -> None:
        if self._task:
            self._task.cancel()
        self._request = self._task = None

    async def _compact_and_report(self, command: InboxItem, workspace: Path) -> None:
        try:
            await self._compact(command, workspace)
            report = notices.COMPACTED
        except AgentError as error:
            report = notices.plain("compaction_failed", reason=error)
        except Exception:
            log.exception(
                "A compaction failed.", extra={"conversation": command.inbound.conversation}
            )
            report = notices.BUG
        silent = report is notices.COMPACTED
        self._services.outbox.notify(command.inbound.conversation, report, silent=silent)
        self._request = self._task = None
        self._scope.post_changed()

    async def _compact(self, command: InboxItem, workspace: Path) -> None:
        threads, guest = self._scope.threads, self._scope.rights.guest(command)
        self._scope.meter.last_payer = command.inbound
        handle = self._services.agents.pick(threads.state.agent, workspace)
        setup, fingerprint = self._turns.setup(threads.state, handle, workspace, guest)

        def on_opened(thread: str) -> None:
            threads.update(thread=thread, fingerprint=fingerprint)

        timeout_s = self._services.options.stall_timeout_s
        threads.memory_held = None  # The summary may leave out any entry.
        await handle.compact(str(threads.state.address), setup, timeout_s, on_opened)
        threads.update(context=None)
