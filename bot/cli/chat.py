"""`lastword chat`: connects the terminal to the running bot, or starts a bot for the session."""

import asyncio
import os
import signal
import socket
from pathlib import Path

from .. import logs
from ..bot import Bot
from ..channels.terminal.client import TerminalClient
from ..channels.terminal.protocol import Connection, connect
from ..config.settings import Settings, parse
from ..registry import CHANNELS
from ..runtime.utils.errors import LastwordError


async def chat(bot: Bot, workspace: str | None) -> None:
    settings = bot.read_settings()
    logs.configure(settings.log, quiet=True)
    if workspace and settings.agent.is_assistant:
        raise LastwordError("An assistant works in no folder. Leave out --workspace.")
    folder = _parse_workspace(workspace) if workspace else settings.agent.workspace
    if connected := connect(bot.home.socket):
        await (await _start_client(connected, folder)).talk()
    else:
        await _chat_with_new_bot(bot, settings, folder or _parse_workspace("."))


async def _chat_with_new_bot(bot: Bot, settings: Settings, folder: Path) -> None:
    """Run a bot that serves only this terminal, until the user leaves."""
    from ..app import App

    def terminal_only(settings: Settings) -> Settings:
        off, defaults = {*CHANNELS, "http", "sources", "schedules"}, Settings.model_construct()
        if settings.workers:  # Workers connect through the HTTP port.
            off = off - {"http"} if settings.http else off | {"workers"}
        return settings.model_copy(update={key: value for key, value in defaults if key in off})

    def read() -> Settings:
        return terminal_only(bot.read_settings())

    app = App(
        terminal_only(settings),
        bot.home,
        [],
        bot.extensions,
        env=os.environ,
        read=read,
        workspace=folder,
    )
    bot.bind_app(app)
    client_socket, server_socket = socket.socketpair()
    app.terminal.server.serve(await Connection.over(server_socket))
    talk = asyncio.create_task((await _start_client(client_socket, folder)).talk())
    talk.add_done_callback(lambda _: app.stop())
    try:
        await app.run()
    finally:  # If both fail, raise the bot's error, which says more than the client's.
        talk.cancel()
        await asyncio.gather(talk, return_exceptions=True)
    if not talk.cancelled():
        talk.result()


async def _start_client(connected: socket.socket, folder: Path | None) -> TerminalClient:
    client = TerminalClient(await Connection.over(connected), folder)
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGINT, client.interrupt)
    loop.add_signal_handler(signal.SIGTERM, client.leave)
    return client


def _parse_workspace(name: str) -> Path:
    """Parse a path by the same rules as the setting `agent.workspace`."""
    folder = parse(agent={"workspace": name}).agent.workspace
    assert folder
    return folder
