"""Implements the HTTP proxy that connects sandboxed commands to allowed hosts only."""

import asyncio
import ipaddress
import re
import socket
from asyncio import StreamReader, StreamWriter
from collections.abc import Awaitable, Callable, Mapping
from contextlib import closing, suppress
from urllib.parse import urlsplit

from ...utils import proxy
from ...utils.errors import LastwordError
from .hosts import THIS_MACHINE, Destination

Admits = Callable[[Destination], Awaitable[bool]]
Streams = tuple[StreamReader, StreamWriter]

_CONNECT_TIMEOUT_S = 30
_CHUNK_BYTES = 1 << 16
_HOST_NAME = re.compile(r"[a-z0-9_.:-]{1,253}")
_HOP_HEADER = re.compile(rb"(?im)^(proxy-[\w-]+|connection|keep-alive|host):.*\n")


class _Refusal(Exception):
    """A request is refused. The command receives this HTTP status and message."""

    def __init__(self, status: str, message: str) -> None:
        body = f"Lastword's sandbox: {message}\n"
        self.response = f"HTTP/1.1 {status}\r\nContent-Length: {len(body.encode())}\r\n\r\n{body}"


async def serve_port(client: Streams, port: int, admits: Admits) -> None:
    """Pass a connection on to a port of this machine."""
    with suppress(_Refusal):
        await _relay(client, await _connect(Destination(THIS_MACHINE, port), "http", admits, {}))


async def serve_request(client: Streams, admits: Admits, env: Mapping[str, str]) -> None:
    """Answer one CONNECT or plain HTTP request. `env` may name the user's own proxy."""
    reader, writer = client
    request_line, _, headers = (await reader.readuntil(b"\r\n\r\n")).partition(b"\r\n")
    try:
        host, first_bytes = _parse(request_line, headers)
        server = await _connect(host, "http" if first_bytes else "https", admits, env)
    except _Refusal as refusal:
        writer.write(refusal.response.encode())
        await writer.drain()
        return
    if first_bytes:
        server[1].write(first_bytes)
    else:
        writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
    await _relay(client, server)


def _parse(request_line: bytes, headers: bytes) -> tuple[Destination, bytes]:
    """Return the host, and the request to pass on. There is none to pass on for CONNECT."""
    try:
        method, target, version = request_line.decode("ascii").split(" ")
        url = urlsplit(f"//{target}" if method == "CONNECT" else target)
        if url.scheme not in ("", "http") or not _HOST_NAME.fullmatch(url.hostname or ""):
            raise ValueError
        host = Destination.of(url.hostname or "", url.port or 80)
    except ValueError:
        raise _Refusal("400 Bad Request", "this is no request to an HTTP proxy.") from None
    if method == "CONNECT":
        return host, b""
    path = (url.path or "/") + (f"?{url.query}" if url.query else "")
    # The connection serves one request, because the next one may be meant for another host.
    head = f"{method} {path} {version}\r\nHost: {url.netloc.rpartition('@')[2]}\r\n"
    return host, head.encode() + b"Connection: close\r\n" + _HOP_HEADER.sub(b"", headers)


async def _connect(
    host: Destination, scheme: str, admits: Admits, env: Mapping[str, str]
) -> Streams:
    """Connect to a host if it is allowed.

    Its name is looked up only after that check, because a DNS lookup can carry data out.
    """
    if _is_this_machine(host.name):
        return await _connect_to_address(host, [host.name], admits)
    await _require(host, admits)
    try:
        async with asyncio.timeout(_CONNECT_TIMEOUT_S):
            if upstream := proxy.from_environment(f"{scheme}://{host.name}", env):
                return await proxy.tunnel(upstream, host.name, host.port)
            found = await asyncio.get_running_loop().getaddrinfo(
                host.name, host.port, type=socket.SOCK_STREAM
            )
    except (OSError, UnicodeError, LastwordError) as error:
        raise _unreachable(host, error) from None
    return await _connect_to_address(host, [str(entry[4][0]) for entry in found], admits)


async def _connect_to_address(host: Destination, addresses: list[str], admits: Admits) -> Streams:
    """Connect to the first of a host's addresses that answers.

    This machine and link-local addresses need an approval of their own, so that an allowed name
    cannot lead to local ports or to a cloud's metadata service.
    """
    failure: Exception = OSError()
    for address in addresses:
        if _is_this_machine(address):
            await _require(Destination(THIS_MACHINE, host.port), admits)
        elif ipaddress.ip_address(address).is_link_local:
            await _require(Destination(address, host.port), admits)
        try:
            async with asyncio.timeout(_CONNECT_TIMEOUT_S):
                return await asyncio.open_connection(address, host.port)
        except OSError as error:
            failure = error
    raise _unreachable(host, failure)


def _is_this_machine(name: str) -> bool:
    """Return whether a name or address belongs to this machine.

    An address does if the route to it starts at that same address. The check sends no packet.
    """
    try:
        address = ipaddress.ip_address(name)
        address = getattr(address, "ipv4_mapped", None) or address
        if address.is_loopback or address.is_unspecified:
            return True
        family = socket.AF_INET6 if address.version == 6 else socket.AF_INET
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect((str(address), 1))
            return ipaddress.ip_address(probe.getsockname()[0]) == address
    except (ValueError, OSError):
        return name == THIS_MACHINE


async def _require(host: Destination, admits: Admits) -> None:
    if not await admits(host):
        raise _Refusal("403 Forbidden", f"nobody has allowed a connection to {host}.")


def _unreachable(host: Destination, error: Exception) -> _Refusal:
    return _Refusal("502 Bad Gateway", f"cannot reach {host}: {str(error) or 'it timed out'}")


async def _relay(client: Streams, server: Streams) -> None:
    with closing(server[1]):
        sending = asyncio.create_task(_copy(client[0], server[1]))
        try:
            await _copy(server[0], client[1])
            await sending
        finally:
            sending.cancel()


async def _copy(source: StreamReader, target: StreamWriter) -> None:
    try:
        while chunk := await source.read(_CHUNK_BYTES):
            target.write(chunk)
            await target.drain()
        target.write_eof()
    except OSError:
        target.close()
