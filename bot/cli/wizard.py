"""`lastword init`: asks for what no flag or variable gives, and writes `config.toml`."""

import asyncio
import json
import os
import secrets
import tempfile
from itertools import count
from pathlib import Path

from pydantic import SecretStr

from ..bootstrap import claude_code, sandboxing
from ..channels.telegram import diagnostics, setup
from ..channels.telegram.channel import TelegramChannel
from ..channels.telegram.config import TelegramOptions
from ..channels.telegram.diagnostics import BotProfile
from ..channels.telegram.errors import TokenRejected
from ..config import settings, validation
from ..config.settings import Settings
from ..runtime.utils.clock import Clock
from ..runtime.utils.console import ask, confirm, say
from ..runtime.utils.errors import LastwordError
from ..runtime.utils.home import Home
from . import codex_login
from .login_method import Method

_TELEGRAM = """\
[telegram]
token = {token}
{api_url}{proxy}allow_users = {users}
# To add a group, write to the bot there. The log then gives the group's id.
allow_groups = []
"""
_AGENT = """
[agent]
{agent}workspace = {workspace}

# For voice notes, an OpenAI-compatible transcription endpoint:
# [voice]
# url = "https://api.openai.com/v1"
# api_key = "sk-..."
"""


def run(
    token: str | None,
    workspace: str | None,
    owner: str | None,
    login: Method | None,
    api_url: str | None,
    agent: str | None,
    *,
    force: bool,
) -> None:
    home, given = Home.from_environment(), settings.from_environment()
    users = (
        settings.parse(telegram={"allow_users": [owner]}) if owner else given
    ).telegram.allow_users
    with home.locked():  # a running bot would take the pairing code
        confirm_replacing(home, force)
        if not token and given.telegram.token:
            token = given.telegram.token.get_secret_value()
        telegram, bot = _bot(token, api_url or given.telegram.api_url, given.telegram.proxy)
        say(f"The bot is @{bot.username}.")
        rest = agent_section(workspace, agent, given, home)
        write(home.config, _render(telegram, [*users] or [_pair(telegram, bot, force)]) + rest)
    if given.telegram.token not in (None, telegram.token):
        say("The environment holds another bot token, which overrides this one. Unset it.")
    log_agent_in(agent or given.agent.name, home, login)
    say(f"Ready. Start the bot with `lastword run`, and write to https://t.me/{bot.username}")


def confirm_replacing(home: Home, force: bool) -> None:
    if home.config.exists() and not force:
        confirm(f"{home.config} exists. Replace it?", instead="Give --force to replace it.")


def agent_section(workspace: str | None, agent: str | None, given: Settings, home: Home) -> str:
    private = sandboxing.build(given, home, os.environ).policy.hidden
    folder = _workspace(workspace or str(given.agent.workspace or ""), private)
    return _AGENT.format(agent=f"name = {text(agent)}\n" if agent else "", workspace=text(folder))


def log_agent_in(agent: str, home: Home, login: Method | None) -> None:
    if agent != claude_code.NAME:
        codex_login.log_in(home, login, again=False)
    elif not claude_code.key_variable(os.environ):
        say("Claude Code takes its key from the bot's environment. Set ANTHROPIC_API_KEY there.")


def _bot(
    token: str | None, api_url: str, proxy: SecretStr | None
) -> tuple[TelegramOptions, BotProfile]:
    def take(answer: str) -> tuple[TelegramOptions, BotProfile]:
        if not answer:
            raise LastwordError("The token is empty. Paste the one that @BotFather gave you.")
        options = settings.parse(
            telegram={"token": answer, "api_url": api_url, "proxy": proxy}
        ).telegram
        try:
            return options, asyncio.run(diagnostics.read(options))
        except TokenRejected:
            raise LastwordError("Telegram rejected that token. Copy it from @BotFather.") from None

    if token:
        return take(token)
    say("In Telegram, send /newbot to @BotFather. It answers with a token.")
    return ask("Bot token (not shown):", take, instead="Give --token.", secret=True)


def _workspace(given: str, private: tuple[Path, ...]) -> Path:
    default = str(Path.cwd()) if Path(".git").exists() else ""

    def take(answer: str) -> Path:
        folder = settings.parse(agent={"workspace": answer or default}).agent.workspace
        assert folder
        validation.check_workspace(folder, private, "name another")
        return folder

    if given:
        return take(given)
    question = "Which folder should the agent work in?" + (f" [{default}]" if default else "")
    return ask(question, take, instead="Give --workspace.")


def _pair(options: TelegramOptions, bot: BotProfile, force: bool) -> int:
    if bot.webhook_url and not force:
        confirm(
            f"This bot's messages go to a webhook at {bot.webhook_host}. Remove that, to pair?",
            instead="Give --force to remove it, or --owner.",
        )
    code = f"{secrets.randbelow(10**8):08}"

    async def wait() -> tuple[int, str]:
        async with TelegramChannel(options) as channel:
            return await setup.pair(
                channel.client, code, lambda name: say(f"{name} wrote, but not the code."), Clock()
            )

    say(
        f"To become the owner, send the code {code} to @{bot.username}, or open\n"
        f"  https://t.me/{bot.username}?start={code}\nWaiting…"
    )
    user, name = asyncio.run(wait())
    say(f"Paired with {name} (id {user}).")
    return user


def text(value: object) -> str:
    return json.dumps(str(value), ensure_ascii=False)  # a JSON string is a TOML one


def _render(telegram: TelegramOptions, users: list[int]) -> str:
    assert telegram.token
    own_server = telegram.api_url != TelegramOptions().api_url
    return _TELEGRAM.format(
        token=text(telegram.token.get_secret_value()),
        api_url=f"api_url = {text(telegram.api_url)}\n" if own_server else "",
        proxy=f"proxy = {text(telegram.proxy.get_secret_value())}\n" if telegram.proxy else "",
        users=users,
    )


def write(config: Path, content: str) -> None:
    """Whole or not at all, and with mode 0600 from its first byte on."""
    try:
        with tempfile.NamedTemporaryFile(dir=config.parent, delete=False) as draft:
            draft.write(content.encode())
        if config.exists():
            names = (config.with_suffix(f".old{n}.toml") for n in count(1))
            old = config.rename(next(name for name in names if not name.exists()))
            say(f"The old config is now {old}.")
        Path(draft.name).replace(config)
    except OSError as error:
        raise LastwordError(f"Cannot write {config}: {error.strerror}.") from None
    say(f"Wrote {config}.")
