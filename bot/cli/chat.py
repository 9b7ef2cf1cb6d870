"""`lastword chat`: joins the bot that is running, or else runs one for as long as it lasts."""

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


async def chat(bot: Bot, workspace: str | None) -> None:
    settings = bot.read_settings()
    logs.configure(settings.log, quiet=True)
    folder = _folder(workspace) if workspace else settings.agent.workspace
    if connected := connect(bot.home.socket):
        await (await _client(connected, folder)).talk()
    else:
        await _chat_alone(bot, settings, folder or _folder("."))


async def _chat_alone(bot: Bot, settings: Settings, folder: Path) -> None:
    """Nothing that belongs to the other channels is started."""
    from ..app import App

    def kept(settings: Settings) -> Settings:
        off, defaults = {*CHANNELS, "http", "sources", "schedules"}, Settings.model_construct()
        if settings.workers:  # they come in at the port
            off = off - {"http"} if settings.http else off | {"workers"}
        return settings.model_copy(update={key: value for key, value in defaults if key in off})

    def read() -> Settings:
        return kept(bot.read_settings())

    app = App(
        kept(settings), bot.home, [], bot.extensions, env=os.environ, read=read, workspace=folder
    )
    bot.bind_app(app)
    near, far = socket.socketpair()
    app.terminal.server.serve(await Connection.over(far))
    talk = asyncio.create_task((await _client(near, folder)).talk())
    talk.add_done_callback(lambda _: app.stop())
    try:
        await app.run()
    finally:  # the bot's own error says more than the client's
        talk.cancel()
        await asyncio.gather(talk, return_exceptions=True)
    if not talk.cancelled():
        talk.result()


async def _client(connected: socket.socket, folder: Path | None) -> TerminalClient:
    client = TerminalClient(await Connection.over(connected), folder)
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGINT, client.interrupt)
    loop.add_signal_handler(signal.SIGTERM, client.leave)
    return client


def _folder(name: str) -> Path:
    folder = parse(agent={"workspace": name}).agent.workspace
    assert folder
    return folder
