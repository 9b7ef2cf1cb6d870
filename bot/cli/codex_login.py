"""Codex's login, as a dialogue."""

import asyncio
import os
import re
from contextlib import suppress

from ..bootstrap import sandboxing
from ..config.settings import Settings, load
from ..runtime.agents.codex import auth, diagnostics
from ..runtime.agents.codex.login import LoginServer
from ..runtime.agents.codex.sandbox import CodexSandbox
from ..runtime.utils.console import ask, say
from ..runtime.utils.errors import LastwordError
from ..runtime.utils.home import Home
from .login_method import Method

_ENABLE_FIRST = (
    "Device-code login must first be enabled in ChatGPT's settings, under Security. "
    "In a workspace, its admin does that."
)
_CHOICES = {"": Method.DEVICE_CODE, "1": Method.DEVICE_CODE, "2": Method.API_KEY}


def log_in(home: Home, method: Method | None, *, again: bool) -> None:
    """If Codex needs a login. `again` replaces the one that it has."""
    settings = Settings()
    with suppress(LastwordError):  # a mistake in them need not hold up the login
        settings = load(home.config)
    sandbox = sandboxing.build(settings, home, os.environ)
    if not asyncio.run(_is_due(sandbox, again)):
        return
    if not method:
        say("Log Codex in with:\n  1. a ChatGPT plan, by device code\n  2. an OpenAI API key")
        say(f"For 1: {_ENABLE_FIRST}")
        method = ask("Which? [1]", _method, instead="Run `lastword login device-code` or api-key.")
    elif method is Method.DEVICE_CODE:
        say(_ENABLE_FIRST)
    key = None
    if method is Method.API_KEY:
        instead = "Pipe the key into `lastword login api-key`."
        key = ask("API key (not shown):", _key, instead=instead, secret=True)
    asyncio.run(_log_in(sandbox, key))
    say("Codex has the key. Your first message will try it." if key else "Codex is logged in.")
    try:
        auth.renew_login_stamp(sandbox.codex_home)
        advice = "The running bot takes this login up as soon as no turn is under way."
    except OSError:
        advice = "Restart the running bot, so that it uses this login."
    if home.wake_bot():
        say(advice)


async def _is_due(sandbox: CodexSandbox, again: bool) -> bool:
    async with LoginServer.start(sandbox) as server:
        try:
            account = await diagnostics.require_login(server, sandbox)
        except diagnostics.NotLoggedIn:
            return True
    due = again and (not account or account["requiresOpenaiAuth"])
    say(diagnostics.describe_login(account) + (" A new login replaces that one." if due else ""))
    return due


async def _log_in(sandbox: CodexSandbox, key: str | None) -> None:
    async with LoginServer.start(sandbox) as server:
        if key:
            await server.with_api_key(key)
        else:
            await server.with_device_code(
                lambda page, code: say(f"Open {page} and enter the code {code}\nWaiting…")
            )


def _method(answer: str) -> Method:
    if answer not in _CHOICES:
        raise LastwordError("Answer 1 or 2.")
    return _CHOICES[answer]


def _key(answer: str) -> str:
    if not re.fullmatch(r"[!-~]+", answer):
        raise LastwordError("That is not an API key. Paste the key alone, such as sk-abc123.")
    return answer
