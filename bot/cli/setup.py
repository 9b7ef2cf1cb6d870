"""`lastword init`, `login` and `doctor`."""

from enum import StrEnum
from typing import Annotated

import typer

from ..runtime.utils.errors import LastwordError
from .agent_name import AgentName
from .app_loader import AppOption, find_bot
from .login_method import Method

commands = typer.Typer()


class ChannelName(StrEnum):
    TELEGRAM = "telegram"
    MATRIX = "matrix"


@commands.command()
def init(
    channel: Annotated[
        ChannelName, typer.Option(help="Where people chat with the bot.")
    ] = ChannelName.TELEGRAM,
    token: Annotated[
        str | None, typer.Option(help="From @BotFather. Or set TELEGRAM_BOT_TOKEN.")
    ] = None,
    workspace: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="Where the agent works.")
    ] = None,
    owner: Annotated[
        str | None, typer.Option(metavar="ID", help="Your user id, in place of pairing.")
    ] = None,
    login: Annotated[
        Method | None, typer.Option(help="How to log Codex in, if it needs that.")
    ] = None,
    api_url: Annotated[
        str | None, typer.Option(metavar="URL", help="A Bot API server of your own.")
    ] = None,
    homeserver: Annotated[
        str | None, typer.Option(metavar="URL", help="For Matrix: the server.")
    ] = None,
    user: Annotated[
        str | None, typer.Option(metavar="ID", help="For Matrix: the bot's own account.")
    ] = None,
    agent: Annotated[
        AgentName | None, typer.Option(help="The default agent. Claude Code needs no login.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Replace a config, or remove a webhook, unasked.")
    ] = False,
) -> None:
    """Set up the bot: its account, workspace, owner and Codex's login."""
    from . import wizard, wizard_matrix

    if channel is ChannelName.MATRIX:
        if token or api_url:
            raise LastwordError("--token and --api-url are for Telegram. Leave them out.")
        wizard_matrix.run(homeserver, user, workspace, owner, login, agent, force=force)
    elif homeserver or user:
        raise LastwordError("--homeserver and --user are for Matrix. Add --channel matrix.")
    else:
        wizard.run(token, workspace, owner, login, api_url, agent, force=force)


@commands.command()
def login(
    method: Annotated[
        Method | None,
        typer.Argument(help="A ChatGPT plan, or an API key, which is read from standard input."),
    ] = None,
) -> None:
    """Log Codex in, with a device code or an API key."""
    from ..runtime.utils.home import Home
    from . import codex_login

    codex_login.log_in(Home.from_environment(), method, again=True)


@commands.command()
def doctor(
    app: AppOption = None,
    model: Annotated[
        bool, typer.Option("--model", help="Also run one real turn, which costs tokens.")
    ] = False,
) -> None:
    """Check the set-up, and say how to fix what is wrong."""
    import asyncio

    from .doctor import examine

    if not asyncio.run(examine(find_bot(app), model=model)):
        raise typer.Exit(1)
