"""Lists the built-in channels and agents, and holds the parts that a developer adds to a bot.

To add a built-in channel or agent, write its folder with a `descriptor.py` and add its name here.
The descriptors are imported on first use, so that `lastword --help` stays quick.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .channels.descriptor import ChannelDescriptor
    from .runtime.agents.descriptor import AgentDescriptor
    from .runtime.types.agent_base import Agent
    from .runtime.types.channel import Channel
    from .runtime.types.extensions import BotCommand, BotInstructions, BotTool

CHANNELS = ("telegram", "matrix")  # folders in channels/
AGENTS = ("codex", "claude")  # folders in runtime/agents/

DEFAULT_CHANNEL = CHANNELS[0]  # A bot with no other channel serves it even without its section.
DEFAULT_AGENT = AGENTS[0]
TERMINAL = "terminal"  # Every bot serves this channel. It has no settings, and so no descriptor.

BUILT_IN_CHANNEL_NAMES = (*CHANNELS, TERMINAL)
# These are the sources of the input that Lastword makes itself.
RESERVED_CHANNEL_NAMES = (*BUILT_IN_CHANNEL_NAMES, "lastword", "background", "schedule", "event")
# /healthz lists the agents by name, beside these parts.
RESERVED_AGENT_NAMES = (*AGENTS, "intake", "outbox", "store", "temporal")


@cache
def channel_descriptors() -> dict[str, ChannelDescriptor[Any]]:
    """Return the descriptor of each built-in channel, by name."""
    return {name: _load_descriptor("channels", name) for name in CHANNELS}


@cache
def agent_descriptors() -> dict[str, AgentDescriptor]:
    """Return the descriptor of each built-in agent, by name."""
    return {name: _load_descriptor("runtime.agents", name) for name in AGENTS}


def reserved_source_names(channel_names: Iterable[str] = ()) -> list[str]:
    """Return the channel names that no event source may take, in a bot with these channels."""
    return [DEFAULT_CHANNEL, TERMINAL, *channel_names]


def _load_descriptor(package: str, name: str) -> Any:
    return import_module(f".{package}.{name}.descriptor", __package__).DESCRIPTOR


@dataclass(frozen=True)
class Extensions:
    """What a developer has added to a `Bot`. All except the instructions are kept by name."""

    tools: dict[str, BotTool] = field(default_factory=dict)
    commands: dict[str, BotCommand] = field(default_factory=dict)
    instructions: list[BotInstructions] = field(default_factory=list)
    channels: dict[str, Channel] = field(default_factory=dict)
    agents: dict[str, Agent] = field(default_factory=dict)
    hidden: tuple[Path, ...] = ()  # folders to hide from commands, as the bot's own home is
