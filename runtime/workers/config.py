"""Defines and validates the `[workers]` settings, which the bot and each worker share."""

import ipaddress
import re
import socket
from contextlib import suppress
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr, model_validator

from ..config import Secret, Section, Url

NAME = re.compile(r"\w[\w.-]{0,62}", re.ASCII)  # of a worker or a project
NAMING = "a name has up to 63 ASCII letters, digits, dots, dashes and _"
_TOKEN = re.compile(r"[!-~]{16,}")


def _check_name(name: str) -> str:
    if not NAME.fullmatch(name):
        raise ValueError(NAMING)
    return name


def _check_token(token: SecretStr) -> SecretStr:
    if not _TOKEN.fullmatch(token.get_secret_value()):
        raise ValueError("needs 16 or more ASCII characters. `openssl rand -hex 32` makes one")
    return token


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


Name = Annotated[str, AfterValidator(_check_name)]


class WorkerOptions(Section):
    url: Url
    token: Annotated[Secret, AfterValidator(_check_token)]
    temporal: str | None = None
    private_network: bool = False
    projects: tuple[Name, ...] = ()
    name: Name | None = None
    runs: int = Field(4, gt=0)

    @model_validator(mode="after")
    def _check_url(self) -> Self:
        url = urlsplit(self.url)
        if not url.hostname or url.username or url.query or url.fragment:
            raise ValueError('url must be an address such as "https://bot.example.org"')
        if url.scheme == "http" and not (self.private_network or _is_loopback(url.hostname)):
            raise ValueError(
                "url is plain http, so the token and all that is said would cross the network in "
                "the clear. Use https, or set private_network = true if only you can listen there"
            )
        return self

    @property
    def worker_name(self) -> str:
        """The configured name of this worker, or else one made from its host name."""
        host = NAME.search(socket.gethostname().partition(".")[0])
        return self.name or (host[0] if host else "worker")

    def endpoint(self, path: str) -> str:
        return f"{self.url.rstrip('/')}/workers{path}"
