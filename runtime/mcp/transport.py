"""Reaches an MCP server, as a child process or over streamable HTTP."""

import os
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING

from ..config import SourceOptions
from ..utils.clock import Clock
from ..workspace import protected_files
from ..workspace.safe_paths import current_folder
from . import http, stdio

if TYPE_CHECKING:
    from mcp.client._transport import TransportStreams


def connect(
    name: str, options: SourceOptions, env: Mapping[str, str], clock: Clock
) -> AbstractAsyncContextManager["TransportStreams"]:
    if options.command:
        own = {key: value.get_secret_value() for key, value in options.env.items()}
        command = os.path.expanduser(options.command)  # noqa: PTH111 (Path would drop a "./")
        words, folder = [command, *options.args], None
        if options.cwd:
            folder = str(options.cwd)
        elif env.get("PWD") == "/":  # Lastword runs in a workspace, where `python -m x` is not safe
            words, folder = protected_files.with_absolute_paths(words, current_folder()), "/"
        return stdio.connect(name, words, {**env, **own}, folder, clock)
    headers = {key: value.get_secret_value() for key, value in options.headers.items()}
    return http.connect(str(options.url), headers, clock)
