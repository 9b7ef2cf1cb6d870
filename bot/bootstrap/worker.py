"""Builds and runs a worker: a process that runs agents for a bot on another machine."""

import asyncio
import os
import signal
from contextlib import ExitStack

from .. import logs
from ..bot import Bot
from ..config import validation
from ..config.settings import Settings
from ..registry import Extensions
from ..runtime.prompting.templates import PromptTemplates
from ..runtime.utils.clock import Clock
from ..runtime.utils.errors import LastwordError
from ..runtime.workers.config import NAME, NAMING
from ..runtime.workspace.checkpoints import Checkpoints
from ..runtime.workspace.git import Git
from ..runtime.workspace.staging import Staging
from .agents import build_agents, configure_agents
from .sandbox import Sandbox


def is_worker(settings: Settings, extensions: Extensions) -> bool:
    """Return whether these are a worker's settings: `[workers]`, with no port and no channel."""
    has_channel = extensions.channels or settings.configured_channels()
    return bool(settings.workers and not (settings.http or has_channel))


def as_worker(settings: Settings) -> Settings:
    """Check a worker's settings, and return them with its first project as the workspace.

    A worker serves only its `[projects]`, so it needs no `agent.workspace` of its own.
    """
    if not settings.workers:
        raise LastwordError("A worker needs [workers], with the bot's url and token.")
    validation.require_workers_extra()
    if not settings.projects:
        raise LastwordError('A worker needs [projects] to serve, such as site = "~/src/site".')
    if not all(map(NAME.fullmatch, settings.projects)):
        raise LastwordError(f"projects: on a worker, {NAMING}.")
    agent = settings.agent.model_copy(update={"workspace": next(iter(settings.projects.values()))})
    return settings.model_copy(update={"agent": agent})


async def run_worker(bot: Bot) -> None:
    """Run a worker with this bot's settings and agents, until SIGINT or SIGTERM."""
    settings, home, env, clock = as_worker(bot.read_settings()), bot.home, os.environ, Clock()
    from ..runtime.workers.client.folders import WorkerFolders
    from ..runtime.workers.client.worker import Worker

    assert settings.workers
    logs.configure(settings.log)
    sandbox = Sandbox(settings, home, env)
    policy, templates = sandbox.policy, PromptTemplates(settings.agent.prompts)
    validation.check(settings, sandbox)
    agents = build_agents(settings, bot.extensions, home, sandbox, templates, clock)
    configure_agents(agents, settings)
    with home.locked(), ExitStack() as stack:
        stack.callback(policy.remove_temp)
        worker = Worker(
            settings.workers,
            sorted(agents.values(), key=lambda agent: agent.name != settings.agent.name),
            WorkerFolders(settings.workers.worker_name, settings.projects, policy.branches),
            Git(policy, home.git, env),
            Checkpoints(home, lambda: policy, clock),
            Staging(home.outgoing, policy),
            clock,
        )
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(signal_number, worker.stop)
        await worker.run(env)
