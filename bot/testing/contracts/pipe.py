"""Wraps an agent in a JSON pipe, to test that it would also work on another machine."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import closing

from ...agents import (
    Agent,
    Order,
    Reports,
    decode_order,
    decode_report,
    encode_order,
    encode_report,
)

_LINE_BYTES = 64 << 20


class JsonPipeAgent(Agent):
    """Forwards orders and reports as JSON lines, and duplicates reports as a reconnect would.

    Each report is sent twice, and a third time after the next report.
    """

    name = "piped"

    def __init__(self, remote: Agent) -> None:
        self.abilities, self.prompt = remote.abilities, remote.prompt
        self._remote = remote

    async def run(self, orders: AsyncIterator[Order], reports: Reports) -> None:
        (local_in, local_out), (remote_in, remote_out) = [
            await asyncio.open_connection(sock=end, limit=_LINE_BYTES)
            for end in socket.socketpair()
        ]
        remote_reports = Reports()

        async def send_orders() -> None:
            async for order in orders:
                local_out.write(f"{encode_order(order)}\n".encode())

        async def send_reports() -> None:
            last = ""
            while line := f"{encode_report(await remote_reports.next())}\n":
                remote_out.write((line + last + line).encode())
                last = line

        async def read_reports() -> None:
            async for line in local_in:
                reports.forward(decode_report(line))

        with closing(local_out), closing(remote_out):
            async with asyncio.TaskGroup() as group:
                for pump in (send_orders, send_reports, read_reports):
                    group.create_task(pump())
                await self._remote.run(
                    (decode_order(line) async for line in remote_in), remote_reports
                )
                raise RuntimeError(f"The agent {self._remote.title} stopped by itself.")
