"""The terminal dialogue that logs Codex in, for `lastword init` and `lastword login`."""

import asyncio
import re

from ...utils.console import ask, say
from ...utils.errors import LastwordError
from ...utils.home import Home
from . import auth, diagnostics
from .login import LoginServer
from .sandbox import CodexSandbox

_DEVICE_CODE, _API_KEY = "device-code", "api-key"
_METHOD_BY_ANSWER = {"": _DEVICE_CODE, "1": _DEVICE_CODE, "2": _API_KEY}
_ENABLE_FIRST = (
    "Device-code login must first be enabled in ChatGPT's settings, under Security. "
    "In a workspace, its admin does that."
)


def log_in(sandbox: CodexSandbox, home: Home, method: str | None, *, replace_login: bool) -> None:
    """Log Codex in if its provider needs a login and it has none, or `replace_login` is set."""
    if not asyncio.run(_needs_login(sandbox, replace_login)):
        return
    if not method:
        say("Log Codex in with:\n  1. a ChatGPT plan, by device code\n  2. an OpenAI API key")
        say(f"For 1: {_ENABLE_FIRST}")
        instead = "Run `lastword login device-code` or api-key."
        method = ask("Which? [1]", _parse_method, instead=instead)
    elif method == _DEVICE_CODE:
        say(_ENABLE_FIRST)
    key = None
    if method == _API_KEY:
        instead = "Pipe the key into `lastword login api-key`."
        key = ask("API key (not shown):", _parse_key, instead=instead, secret=True)
    asyncio.run(_log_in(sandbox, key))
    say("Codex has the key. Your first message will try it." if key else "Codex is logged in.")
    try:
        auth.renew_login_stamp(sandbox.codex_home)
        advice = "The running bot takes this login up as soon as no turn is under way."
    except OSError:
        advice = "Restart the running bot, so that it uses this login."
    if home.wake_bot():
        say(advice)


async def _needs_login(sandbox: CodexSandbox, replace_login: bool) -> bool:
    async with LoginServer.start(sandbox) as server:
        try:
            account = await diagnostics.require_login(server, sandbox)
        except diagnostics.NotLoggedIn:
            return True
    needed = replace_login and (not account or account["requiresOpenaiAuth"])
    note = " A new login replaces that one." if needed else ""
    say(diagnostics.describe_login(account) + note)
    return needed


async def _log_in(sandbox: CodexSandbox, key: str | None) -> None:
    async with LoginServer.start(sandbox) as server:
        if key:
            await server.with_api_key(key)
        else:
            await server.with_device_code(
                lambda page, code: say(f"Open {page} and enter the code {code}\nWaiting…")
            )


def _parse_method(answer: str) -> str:
    if answer not in _METHOD_BY_ANSWER:
        raise LastwordError("Answer 1 or 2.")
    return _METHOD_BY_ANSWER[answer]


def _parse_key(answer: str) -> str:
    if not re.fullmatch(r"[!-~]+", answer):
        raise LastwordError("That is not an API key. Paste the key alone, such as sk-abc123.")
    return answer
