"""`lastword init`, `login` and `doctor`."""

from typing import Annotated

import typer

from .agent_name import AgentName
from .login_method import Method
from .own_bot import AppOption, find_bot

commands = typer.Typer()


@commands.command()
def init(
    token: Annotated[
        str | None, typer.Option(help="From @BotFather. Or set TELEGRAM_BOT_TOKEN.")
    ] = None,
    workspace: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="Where the agent works.")
    ] = None,
    owner: Annotated[
        int | None, typer.Option(metavar="ID", min=1, help="Your user id, in place of pairing.")
    ] = None,
    login: Annotated[
        Method | None, typer.Option(help="How to log Codex in, if it needs that.")
    ] = None,
    api_url: Annotated[
        str | None, typer.Option(metavar="URL", help="A Bot API server of your own.")
    ] = None,
    agent: Annotated[
        AgentName | None, typer.Option(help="The default agent. Claude Code needs no login.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Replace a config, or remove a webhook, unasked.")
    ] = False,
) -> None:
    """Set up the bot: its token, workspace, owner and Codex's login."""
    from . import wizard

    wizard.run(token, workspace, owner, login, api_url, agent, force=force)


@commands.command()
def login(
    method: Annotated[
        Method | None,
        typer.Argument(help="A ChatGPT plan, or an API key, which is read from standard input."),
    ] = None,
) -> None:
    """Log Codex in, with a device code or an API key."""
    from runtime.support.home import Home

    from . import account

    account.log_in(Home.from_environment(), method, again=True)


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
