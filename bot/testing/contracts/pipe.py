"""An agent at the far end of a pipe that carries JSON, and repeats reports."""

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
    """Each report comes twice, and once more after the next, as if a connection had been remade."""

    name = "piped"

    def __init__(self, far: Agent) -> None:
        self.abilities, self.prompt = far.abilities, far.prompt
        self._far = far

    async def run(self, orders: AsyncIterator[Order], reports: Reports) -> None:
        (near_in, near_out), (far_in, far_out) = [
            await asyncio.open_connection(sock=end, limit=_LINE_BYTES)
            for end in socket.socketpair()
        ]
        far_reports = Reports()

        async def send_orders() -> None:
            async for order in orders:
                near_out.write(f"{encode_order(order)}\n".encode())

        async def send_reports() -> None:
            last = ""
            while line := f"{encode_report(await far_reports.next())}\n":
                far_out.write((line + last + line).encode())
                last = line

        async def read_reports() -> None:
            async for line in near_in:
                reports.forward(decode_report(line))

        with closing(near_out), closing(far_out):
            async with asyncio.TaskGroup() as group:
                for carry in (send_orders, send_reports, read_reports):
                    group.create_task(carry())
                await self._far.run((decode_order(line) async for line in far_in), far_reports)
                raise RuntimeError(f"The agent {self._far.title} stopped by itself.")
