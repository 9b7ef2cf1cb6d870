"""The parts that every conversation shares. `bot.app` builds them."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from runtime.agent import Agent, Toolbox
from runtime.asks import Asks
from runtime.attachments import Attachments
from runtime.briefing import Briefing
from runtime.channel import Channel
from runtime.event_cap import Cap
from runtime.options import AgentOptions
from runtime.outbox import Outbox
from runtime.presence import Presence
from runtime.staging import Staging
from runtime.store.ledger import Ledger
from runtime.tasks import Tasks
from runtime.wording import Wording


@dataclass(frozen=True)
class Services:
    options: AgentOptions
    default_workspace: Path
    projects: Mapping[str, Path]
    channel: Channel
    agent: Agent
    toolbox: Toolbox | None
    ledger: Ledger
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
