"""The commands that set a bot up and check it: `init`, `login` and `doctor`."""

import os
import sys
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from .. import registry
from ..runtime.utils.errors import LastwordError
from .options import AppOption, load_bot

commands = typer.Typer()

LoginMethod = Literal["device-code", "api-key"]
if TYPE_CHECKING:
    ChannelName = str
    AgentName = str
else:  # Typer makes a choice of a `Literal`.
    ChannelName = Literal[registry.CHANNELS]
    AgentName = Literal[registry.AGENTS]


@commands.command()
def init(
    channel: Annotated[
        ChannelName, typer.Option(help="Where people chat with the bot.")
    ] = registry.DEFAULT_CHANNEL,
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
        LoginMethod | None, typer.Option(help="How to log Codex in, if it needs that.")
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
    profile: Annotated[
        Literal["coding", "assistant"] | None,
        typer.Option(help="An assistant has no shell or files, and needs no workspace."),
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Replace a config or remove a webhook without asking.")
    ] = False,
) -> None:
    """Set up the bot's account, workspace, owner and login."""
    from ..config.wizard import Wizard
    from ..runtime.utils.home import Home

    flags = {"token": token, "api_url": api_url, "homeserver": homeserver, "user": user}
    given = {name: value for name, value in flags.items() if value}
    _refuse_flags_of_other_channels(channel, set(given))
    descriptor = registry.channel_descriptors()[channel]
    wizard = Wizard(
        channel=descriptor,
        home=Home.from_environment(),
        flags=given,
        owner=owner,
        workspace=workspace,
        agent=agent,
        profile=profile,
        force=force,
        set_up_agent=partial(_set_up_agent, method=login, replace_login=False),
        offer_service=_offer_service,
    )
    descriptor.set_up(wizard)


def _offer_service() -> bool:
    """Ask a person at a terminal whether to install the service, and return whether it runs."""
    from ..runtime.utils.console import ask_yes_no
    from ..service.systemd import Service, has_user_manager

    if not (sys.stdin.isatty() and has_user_manager()):
        return False
    question = "Start the bot now as a service, so that it keeps running?"
    later = "`lastword service install` does that later."
    if not ask_yes_no(question, instead=later):
        return False
    bot = load_bot(None)
    Service(bot.home).install(bot.read_settings(), None)
    return True


def _refuse_flags_of_other_channels(channel: str, given: set[str]) -> None:
    descriptors = registry.channel_descriptors()
    foreign = given - set(descriptors[channel].init_flags)
    for name, other in descriptors.items():
        if foreign & set(other.init_flags):
            flags = " and ".join(f"--{flag.replace('_', '-')}" for flag in other.init_flags)
            is_default = name == registry.DEFAULT_CHANNEL
            fix = "Leave them out." if is_default else f"Add --channel {name}."
            raise LastwordError(f"{flags} are for {other.title}. {fix}")


@commands.command()
def login(
    method: Annotated[
        LoginMethod | None,
        typer.Argument(help="A ChatGPT plan, or an API key, which is read from standard input."),
    ] = None,
) -> None:
    """Log Codex in, with a device code or an API key."""
    _set_up_agent(registry.DEFAULT_AGENT, method=method, replace_login=True)


def _set_up_agent(name: str, *, method: str | None, replace_login: bool) -> None:
    """Run a built-in agent's set-up step. For a custom agent, run the default agent's."""
    from ..bootstrap.agents import agent_context
    from ..bootstrap.sandbox import Sandbox
    from ..config.settings import Settings, load
    from ..runtime.utils.home import Home

    home, settings = Home.from_environment(), Settings()
    with suppress(LastwordError):  # A mistake in the settings need not hold up the login.
        settings = load(home.config)
    name = name if name in registry.AGENTS else registry.DEFAULT_AGENT
    context = agent_context(name, settings, home, Sandbox(settings, home, os.environ))
    registry.agent_descriptors()[name].set_up(context, method, replace_login=replace_login)


@commands.command()
def doctor(
    app: AppOption = None,
    model: Annotated[
        bool, typer.Option("--model", help="Also run one real turn, which costs tokens.")
    ] = False,
) -> None:
    """Check the setup, and say how to fix what is wrong."""
    import asyncio

    from .doctor import run_checks

    if not asyncio.run(run_checks(load_bot(app), with_model=model)):
        raise typer.Exit(1)
