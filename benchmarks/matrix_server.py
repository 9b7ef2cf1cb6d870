"""Runs a real Synapse on loopback, alone or federated, and a proxy that injects faults."""

import asyncio
import hmac
import json
import os
import random
import re
import socket
import subprocess
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from http.client import HTTPException
from ipaddress import IPv4Network
from pathlib import Path
from typing import Self
from urllib.request import ProxyHandler, Request, build_opener

import aiohttp
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from yarl import URL

from lastword.testing.http_server import LoopbackServer, drop

PYTHON = Path(__file__).parents[1] / ".synapse" / "bin" / "python"
INSTALL = "uv venv .synapse && uv pip install --python .synapse matrix-synapse"
LOST_REQUEST, LOST_RESPONSE = "lost request", "lost response"
SERVER_ERROR, LATE_ERROR = "502", "502 after it arrived"

_SECRET = "test"
_FAST = {"per_second": 1000, "burst_count": 1000}
_START_S = 180


def password(user: str) -> str:
    return f"open-sesame-{user[1:].partition(':')[0][::-1]}"


class Synapse:
    """A Synapse process with its rate limits lifted. `limit` sets one for an account."""

    def __init__(self, folder: Path, federation: dict | None = None) -> None:
        """Reuse the server in `folder`, or configure a new one, with `federation` if given."""
        self.folder, self._config = folder, folder / "synapse.yaml"
        if not self._config.exists():
            folder.mkdir(parents=True, exist_ok=True)
            self._config.write_text(json.dumps(_config(federation or {})))
        port = json.loads(self._config.read_text())["listeners"][0]["port"]
        self.url = f"http://127.0.0.1:{port}"

    def start(self) -> None:
        command = [PYTHON, "-m", "synapse.app.homeserver", "-c", self._config]
        began, log = time.monotonic(), self.folder / "synapse.log"
        env = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        with log.open("a") as out:
            self._process = subprocess.Popen(
                command, cwd=self.folder, env=env, stdout=out, stderr=out
            )
        while not self.is_up():
            if self._process.poll() is not None or time.monotonic() - began > _START_S:
                self.kill()
                raise RuntimeError(f"Synapse did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.1)

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def is_up(self) -> bool:
        with suppress(OSError, HTTPException):
            return bool(self.call("GET", "_matrix/client/versions"))
        return False

    def call(self, method: str, where: str, body: object = None, token: str = "") -> dict:
        data = None if body is None else json.dumps(body).encode()
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        request = Request(f"{self.url}/{where}", data, headers, method=method)
        with build_opener(ProxyHandler({})).open(request, timeout=60) as response:
            return json.load(response)

    def register(self, name: str, *, admin: bool = False) -> dict:
        """Create an account whose name starts with `name`, and return its id, device and token."""
        where, name = "_synapse/admin/v1/register", f"{name}{random.randbytes(3).hex()}"
        nonce, secret = self.call("GET", where)["nonce"], password(f"@{name}")
        signed = "\0".join([nonce, name, secret, "admin" if admin else "notadmin"])
        mac = hmac.new(_SECRET.encode(), signed.encode(), "sha1").hexdigest()
        wanted = {"nonce": nonce, "username": name, "password": secret, "admin": admin}
        return self.call("POST", where, wanted | {"mac": mac, "displayname": name[:-6].title()})

    def administer(self, method: str, where: str, body: object = None) -> dict:
        token = self.register("admin", admin=True)["access_token"]
        return self.call(method, f"_synapse/admin/{where}", body, token)

    def limit(self, user: str, *, per_second: int, burst: int) -> None:
        rate = {"messages_per_second": per_second, "burst_count": burst}
        self.administer("POST", f"v1/users/{user}/override_ratelimit", rate)


def federated(folder: Path) -> list[Synapse]:
    """Return two servers that can reach each other and nothing else. They have not started.

    Each is named by its loopback address and port, so no name is looked up.
    """
    folder.mkdir(parents=True, exist_ok=True)
    (pem := folder / "tls.pem").write_bytes(_self_signed())
    listeners = [_listener("federation") | {"tls": True} for _ in range(2)]
    names = [f"127.0.0.1:{listener['port']}" for listener in listeners]
    elsewhere = IPv4Network("0.0.0.0/0").address_exclude(IPv4Network("127.0.0.1/32"))
    shared = {
        "tls_certificate_path": str(pem),
        "tls_private_key_path": str(pem),
        "federation_verify_certificates": False,
        "federation_domain_whitelist": names,
        "ip_range_blacklist": [*map(str, elsewhere), "::/0"],
        "rc_federation": {"sleep_limit": 1000},
    }
    return [
        Synapse(
            folder / str(listener["port"]),
            shared | {"server_name": name, "listeners": [_listener("client", "media"), listener]},
        )
        for name, listener in zip(names, listeners, strict=True)
    ]


def _self_signed() -> bytes:
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=127.0.0.1")
    certificate = x509.CertificateBuilder(
        name, name, key.public_key(), 1, now, now + timedelta(days=1)
    ).sign(key, SHA256())
    secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return certificate.public_bytes(Encoding.PEM) + secret


def _listener(*resources: str) -> dict:
    with socket.create_server(("127.0.0.1", 0)) as free:
        place = {"port": free.getsockname()[1], "bind_addresses": ["127.0.0.1"]}
    return place | {"type": "http", "resources": [{"names": resources}]}


def _config(changes: dict) -> dict:
    return {
        "server_name": "test",
        "report_stats": False,
        "listeners": [_listener("client", "media")],
        "database": {"name": "sqlite3", "args": {"database": "synapse.db"}},
        "signing_key": "ed25519 a_test " + "A" * 43,
        "macaroon_secret_key": _SECRET,
        "registration_shared_secret": _SECRET,
        "federation_domain_whitelist": [],
        "trusted_key_servers": [],
        "bcrypt_rounds": 4,
        "presence": {"enabled": False},
        # Otherwise an initial sync could get a cached response that is up to two minutes old.
        "caches": {"sync_response_cache_duration": 0},
        **dict.fromkeys(["rc_message", "rc_room_creation"], _FAST),
        "rc_login": dict.fromkeys(["address", "account", "failed_attempts"], _FAST),
        "rc_joins": {"local": _FAST, "remote": _FAST},
        "rc_invites": dict.fromkeys(["per_room", "per_user", "per_issuer"], _FAST),
        **changes,
    }


@dataclass
class ProxiedCall:
    line: str  # such as "PUT /_matrix/client/v3/rooms/…"
    fault: str | None
    status: int | None = None  # the server's


class Proxy(LoopbackServer):
    """An HTTP proxy in front of Synapse, which records calls and can make them fail."""

    def __init__(self, upstream: str) -> None:
        super().__init__()
        self.url = f"http://127.0.0.1:{self.port}"
        self.calls: list[ProxiedCall] = []
        self.rule: Callable[[str], str | None] = lambda line: None  # chooses each call's fault
        self.answers: dict[str, tuple[int, dict]] = {}  # by pattern, in place of the server's
        self._upstream = upstream

    async def __aenter__(self) -> Self:
        self._http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        return await self.start()

    async def __aexit__(self, *_: object) -> None:
        await self.close()
        await self._http.close()

    @property
    def faults(self) -> Counter[str]:
        return Counter(call.fault for call in self.calls if call.fault)

    def called(self, pattern: str) -> list[ProxiedCall]:
        return [call for call in self.calls if re.search(pattern, call.line)]

    def fail(self, pattern: str, *faults: str) -> None:
        """Apply these faults to the next calls that match `pattern`, one each."""
        left = [*faults]
        self.rule = lambda line: left.pop(0) if left and re.search(pattern, line) else None

    def fail_randomly(self, chances: dict[str, float], seed: int) -> None:
        rng, weights = random.Random(seed), [*chances.values(), 1 - sum(chances.values())]
        self.rule = lambda _: rng.choices([*chances, None], weights)[0]

    @asynccontextmanager
    async def offline(self) -> AsyncIterator[None]:
        await self._stop_listening()
        try:
            yield
        finally:
            await self.start()

    async def _serve(self, request: web.Request) -> web.StreamResponse:
        line = f"{request.method} {request.raw_path}"
        self.calls.append(call := ProxiedCall(line, self.rule(line)))
        if call.fault == LOST_REQUEST:
            drop(request)
        body, response = await request.read(), web.Response(status=502)
        for pattern, (status, content) in self.answers.items():
            if re.search(pattern, line):
                return web.json_response(content, status=status)
        if call.fault != SERVER_ERROR:
            with suppress(aiohttp.ClientError):
                forwarding = self._forward(request, body, call)
                # A write that has left the client reaches the server, even if the client dies.
                answer = await (
                    forwarding if request.method == "GET" else _uncancellable(forwarding)
                )
                response = response if call.fault == LATE_ERROR else answer
        if call.fault == LOST_RESPONSE:
            drop(request)
        return response

    async def _forward(self, request: web.Request, body: bytes, call: ProxiedCall) -> web.Response:
        url = URL(self._upstream + request.raw_path, encoded=True)
        headers = {k: v for k, v in request.headers.items() if k in _FORWARDED_HEADERS}
        async with self._http.request(request.method, url, data=body, headers=headers) as answer:
            content, call.status = await answer.read(), answer.status
        headers = {k: v for k, v in answer.headers.items() if k in _FORWARDED_HEADERS}
        return web.Response(status=answer.status, body=content, headers=headers)


_FORWARDED_HEADERS = ("Authorization", "Content-Type", "Retry-After")


async def _uncancellable(work):
    task = asyncio.ensure_future(work)
    task.add_done_callback(lambda _: task.cancelled() or task.exception())
    return await asyncio.shield(task)
