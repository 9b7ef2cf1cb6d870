"""A small HTTP and SOCKS5 proxy on loopback, which forwards every connection to one local port."""

import asyncio
import base64
import re
from contextlib import asynccontextmanager, suppress

USER, PASSWORD = "ann", "p@ss/word-123"
LOGIN = "ann:p%40ss%2Fword-123"


class Proxy:
    def __init__(self, port):
        self.port = port
        self.hosts = []  # as the clients named them
        self.address = ""
        self.writers = []

    async def serve(self, reader, writer):
        self.writers.append(writer)
        with suppress(OSError, EOFError):
            first = await reader.readexactly(1)
            greet = self._socks5 if first == b"\5" else self._http
            if (sent := await greet(first, reader, writer)) is not None:
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.port)
                far_writer.write(sent)
                await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))
        writer.close()

    async def _socks5(self, _, reader, writer):
        async def counted():
            return await reader.readexactly((await reader.readexactly(1))[0])

        await counted()
        writer.write(b"\5\2")
        await reader.readexactly(1)
        if (await counted(), await counted()) != (USER.encode(), PASSWORD.encode()):
            return writer.write(b"\1\1")
        writer.write(b"\1\0")
        assert await reader.readexactly(4) == b"\5\1\0\3"  # connect, by name
        self.hosts.append((await counted()).decode())
        await reader.readexactly(2)
        writer.write(b"\5\0\0\1" + bytes(6))
        return b""

    async def _http(self, first, reader, writer):
        head = first + await reader.readuntil(b"\r\n\r\n")
        if base64.b64encode(f"{USER}:{PASSWORD}".encode()) not in head:
            return writer.write(b"HTTP/1.1 407 Who is it\r\nContent-Length: 0\r\n\r\n")
        self.hosts.append(re.search(rb"Host: ([^:\r]+)", head)[1].decode())
        if head.startswith(b"CONNECT"):
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            return b""
        return head


async def _copy(reader, writer):
    try:
        while data := await reader.read(65536):
            writer.write(data)
    finally:
        writer.close()


@asynccontextmanager
async def proxy_to(port):
    proxy = Proxy(port)
    async with await asyncio.start_server(proxy.serve, "127.0.0.1", 0) as server:
        proxy.address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        try:
            yield proxy
        finally:
            for writer in proxy.writers:
                writer.close()
