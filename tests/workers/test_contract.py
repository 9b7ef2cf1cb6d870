"""Codex on a worker, scheduled through Temporal, passes the agent contract."""

from dataclasses import replace

import pytest

from lastword.runtime.workspace.ref import WorkspaceRef
from lastword.testing.contracts import AgentContract
from lastword.testing.contracts.driver import AgentDriver
from tests.workers.helpers import on_site, without


class TestCodexOnAWorker(AgentContract):
    @pytest.fixture
    async def driver(self, bot, machine):
        await on_site(bot, machine("laptop"), inside=without(bot.folder))
        [codex] = bot.app.assembly.worker_server.agents("site")
        async with AgentDriver(codex, bot) as driver:
            driver.setup = replace(driver.setup, workspace=WorkspaceRef("site").encode())
            yield driver
