"""The parts that every conversation shares. `bot.app` builds them."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from runtime.conversation.asks import Asks
from runtime.events.cap import Cap
from runtime.outbox.outbox import Outbox
from runtime.outbox.presence import Presence
from runtime.prompting.briefing import Briefing
from runtime.prompting.wording import Wording
from runtime.protocols.agent import Agent, Toolbox
from runtime.protocols.channel import Channel
from runtime.store.store import Store
from runtime.support.clock import Clock
from runtime.support.options import AgentOptions
from runtime.support.tasks import Tasks
from runtime.workspace.attachments import Attachments
from runtime.workspace.staging import Staging


@dataclass(frozen=True)
class Services:
    clock: Clock
    options: AgentOptions
    default_workspace: Path
    projects: Mapping[str, Path]
    channel: Channel
    agent: Agent
    toolbox: Toolbox | None
    store: Store
    outbox: Outbox
    presence: Presence
    asks: Asks
    attachments: Attachments
    staging: Staging
    cap: Cap
    briefing: Briefing
    wording: Wording
    tasks: Tasks

    def workspace(self, project: str | None) -> Path:
        return self.projects.get(project or "", self.default_workspace)
