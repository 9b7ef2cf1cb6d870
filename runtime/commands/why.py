"""The /why command, which explains a turn from its records and asks no model."""

import asyncio

from ..types.messages import Role
from .base import CommandContext, command


@command("why", "Explain the last turn, or the one that you reply to", role=Role.GUEST)
async def why(ctx: CommandContext) -> str:
    services, replied_to = ctx.services, ctx.item.inbound.meta.get("reply_to")
    guest = ctx.person if ctx.is_guest else None
    await services.store.commit()  # The explanation is read from the disk.
    return await asyncio.to_thread(
        services.explain_turn, str(ctx.address), replied_to, guest, services.clock.now()
    )
