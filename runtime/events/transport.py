"""Reaches an MCP server, as a child process or over streamable HTTP."""

import os
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING

from runtime.events import child, remote
from runtime.support.clock import Clock
from runtime.support.options import SourceOptions

if TYPE_CHECKING:
    from mcp.client._transport import TransportStreams


def connect(
    name: str, options: SourceOptions, env: Mapping[str, str], clock: Clock
) -> AbstractAsyncContextManager["TransportStreams"]:
    if options.command:
        own = {key: value.get_secret_value() for key, value in options.env.items()}
        command = os.path.expanduser(options.command)  # noqa: PTH111 (Path would drop a "./")
        return child.connect(name, [command, *options.args], {**env, **own}, clock)
    headers = {key: value.get_secret_value() for key, value in options.headers.items()}
    return remote.connect(str(options.url), headers, clock)
