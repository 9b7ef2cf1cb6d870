"""What a bot adds to the plain Lastword."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from .runtime.types.agent_base import Agent
from .runtime.types.channel import Channel
from .runtime.types.extensions import BotCommand, BotTool

if TYPE_CHECKING:
    from .config.settings import Settings


@dataclass(frozen=True)
class Extensions:
    """Each by its name."""

    tools: dict[str, BotTool] = field(default_factory=dict)
    commands: dict[str, BotCommand] = field(default_factory=dict)
    channels: dict[str, Channel] = field(default_factory=dict)
    agents: dict[str, Agent] = field(default_factory=dict)

    def serves_telegram(self, settings: "Settings") -> bool:
        """Always, unless the bot has other channels and the settings leave Telegram out."""
        return not (self.channels or settings.matrix) or bool(settings.telegram.model_fields_set)
