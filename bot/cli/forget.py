"""Forgets a person for `lastword forget`: through the running bot, or else in this process."""

import asyncio
import os
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack

from ..bootstrap.agents import build_agents, configure_agents
from ..bootstrap.channels import build_channels
from ..bootstrap.sandbox import Sandbox
from ..bot import Bot
from ..runtime.access.invitations import InvitationService
from ..runtime.access.roles import AccessControl
from ..runtime.channels import ChannelManager
from ..runtime.erasure.eraser import Eraser
from ..runtime.prompting.templates import PromptTemplates
from ..runtime.store import erasures, recovery, schema
from ..runtime.store.erasures import ROWS, Erasure
from ..runtime.store.store import Store
from ..runtime.store.writer import Writer
from ..runtime.types.channel import Host
from ..runtime.types.messages import Inbound
from ..runtime.utils.clock import Clock, to_timestamp
from ..runtime.utils.errors import LastwordError, Stopped
from ..runtime.utils.home import Home
from ..runtime.workspace.checkpoints import Checkpoints

_POLL_S = 0.1


def forget(bot: Bot, person: str) -> Erasure:
    """Record an erasure, and return it once each of its steps has been tried."""
    home = bot.home
    schema.require_file(home.database)
    if not home.has_bot():
        with home.locked():
            schema.migrate(home.database)
            _require_known(home, person)
            return asyncio.run(_erase_here(bot, Erasure(person, to_timestamp(time.time()))))
    schema.require_current(home.database)
    _require_known(home, person)
    erasure = erasures.add_from_outside(home.database, person, time.time())
    home.wake_bot()
    while erasure.remaining and not erasure.problem:
        if not home.has_bot():
            erasure.problem = "The bot has stopped meanwhile."
            break
        time.sleep(_POLL_S)
        erasure = erasures.get(home.database, erasure.id)
    return erasure


def _require_known(home: Home, person: str) -> None:
    if not erasures.is_known(home.database, person):
        raise LastwordError(
            f"Nothing was deleted, because the bot has no record of {person[:80]!r}. Name the "
            "person as CHANNEL:ID, such as telegram:123456789. /people shows the ids."
        )


async def _erase_here(bot: Bot, erasure: Erasure) -> Erasure:
    """Carry out a new erasure, and any that is left over, with no channel or agent running."""
    async with AsyncExitStack() as stack:
        writer, clock = Writer(bot.home.database), Clock()
        stack.push_async_callback(writer.close)
        recovered = await writer.call(lambda db: recovery.read(db, clock.now()))
        store = Store(writer, recovered, clock)
        eraser = _build_eraser(bot, store, clock, stack)
        erasure.chats = await eraser.private_chats(erasure.person)
        erasure.last_input = await writer.call(erasures.newest_input)
        store.save_erasure(erasure)
        erasure = await eraser.delete_rows(erasure)
        left_over = (other for other in recovered.erasures if ROWS not in other.remaining)
        await eraser.delete_elsewhere([*left_over, erasure])
        await store.commit()
        return erasure


def _build_eraser(bot: Bot, store: Store, clock: Clock, stack: AsyncExitStack) -> Eraser:
    settings, home = bot.read_settings(), bot.home
    sandbox = Sandbox(settings, home, os.environ)
    stack.callback(sandbox.policy.remove_temp)
    templates = PromptTemplates(settings.agent.prompts)
    agents = build_agents(settings, bot.extensions, home, sandbox, templates, clock)
    configure_agents(agents, settings)
    channels = ChannelManager(build_channels(settings, bot.extensions, home), clock)
    access = AccessControl(channels, settings.access, store.access, clock)
    invitations = InvitationService(access, store.access, clock, handles_allow=False)
    channels.attach(Host(_refuse_input, {}, store.memos, clock, invitations))
    return Eraser(
        home=home,
        store=store,
        channels=channels,
        access=access,
        agents=agents,
        checkpoints=Checkpoints(home, lambda: sandbox.policy, clock),
        workers=None,
        workspaces=lambda: [*sandbox.policy.workspaces],
        clock=clock,
    )


async def _refuse_input(inbounds: Sequence[Inbound]) -> None:
    raise Stopped
