"""Provides pytest suites that check a custom agent or channel against Lastword's needs."""

import pytest

pytest.register_assert_rewrite(f"{__name__}.agent", f"{__name__}.channel")

from .agent import AgentContract  # noqa: E402
from .channel import ChannelContract  # noqa: E402

__all__ = ["AgentContract", "ChannelContract"]
