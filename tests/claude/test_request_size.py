"""Claude Code's long description of its sandbox is not added to the history without need."""

import pytest

from lastword.runtime.agents.claude.pool import IDLE_S
from tests.sandbox.helpers import output

pytestmark = pytest.mark.slow


async def descriptions_after_a_command(chat):
    assert "ran" in await output(chat, "echo ran")
    return chat.model.last.text.count("How the sandbox is configured")


async def close_the_idle_process(chat):
    pool = chat.app.engine.agents["claude"].agent.dispatcher.pool
    await chat.settle()
    chat.clock.elapse(2 * IDLE_S)
    await chat.until(lambda: not pool.sessions)


async def test_neither_a_first_command_nor_a_new_process_repeats_it(claude):
    assert await descriptions_after_a_command(claude) == 1
    # The second process protects a file that the first one created, so its sandbox does differ.
    await close_the_idle_process(claude)
    before = await descriptions_after_a_command(claude)
    await close_the_idle_process(claude)
    assert await descriptions_after_a_command(claude) == before
