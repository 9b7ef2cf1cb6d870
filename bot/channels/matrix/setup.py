"""Runs Matrix's steps of `lastword init`: it logs the bot in, and writes `[matrix]`."""

import asyncio
import os
import time
from contextlib import aclosing
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ...config.wizard import Wizard
from ...runtime.config import Secret, Url
from ...runtime.utils.console import ask, say
from ...runtime.utils.errors import LastwordError
from . import device as devices
from .addresses import NAME
from .client import MatrixClient
from .config import MatrixOptions, MatrixUser
from .diagnostics import check_keys, temporary_login
from .session import connect
from .signing import UNSIGNED

_ROOMS_COMMENT = (
    "Direct chats need no entry. To add a shared room, invite the bot and send !allow there."
)


def set_up(wizard: Wizard[MatrixOptions]) -> None:
    """Ask for whatever no flag or variable supplies, and add `[matrix]` to config.toml."""
    with wizard.editing_config(may_extend=True):  # a running bot may be using the device
        options = wizard.from_environment(_ask_missing(wizard))
        wizard.ask_workspace()
        wizard.offer_voice()
        problem = asyncio.run(_create_device(options, wizard.home.channel(NAME)))
        say(f"Logged in as {options.user}.")
        section = {
            "homeserver": options.homeserver,
            "user": options.user,
            "password": options.password and options.password.get_secret_value(),
            "allow_users": list(options.allow_users),
            "allow_rooms": [],
        }
        wizard.write_config(section, {"allow_rooms": _ROOMS_COMMENT})
    wizard.log_agent_in()
    if problem:
        raise LastwordError(problem)
    wizard.finish(f"open a direct chat with {options.user}")


def _ask_missing(wizard: Wizard[MatrixOptions]) -> dict[str, Any]:
    """Return the options that the environment does not set, from flags or from questions."""
    homeserver, user, owner = wizard.flags.get("homeserver"), wizard.flags.get("user"), wizard.owner
    questions = [
        ("homeserver", Url, homeserver, "The server, such as https://matrix.org:", "--homeserver"),
        ("user", MatrixUser, user, "The bot's own account, such as @bot:matrix.org:", "--user"),
        ("password", Secret, None, "Its password (not shown):", "LASTWORD_MATRIX__PASSWORD"),
        ("allow_users", MatrixUser, owner, "Your own id, such as @you:matrix.org:", "--owner"),
    ]
    answers = {}
    for key, kind, flag, question, instead in questions:
        if not os.environ.get(variable := f"LASTWORD_MATRIX__{key.upper()}"):
            answers[key] = _ask_option(key, kind, flag, question, instead)
        elif flag:
            raise LastwordError(f"{variable} would override {instead}. Unset it.")
    return answers


def _ask_option(key: str, kind: Any, flag: str | None, question: str, instead: str) -> Any:
    def validate(answer: str) -> Any:
        try:
            return TypeAdapter(kind).validate_python(answer)
        except ValidationError as error:
            reason = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise LastwordError(f"matrix.{key}: {reason}.") from None

    if flag:
        return validate(flag)
    return ask(question, validate, instead=f"Give {instead}.", secret=kind is Secret)


async def _create_device(options: MatrixOptions, folder: Path) -> str | None:
    """Log in, and create and cross-sign the device's keys. Return the problem if that fails."""
    async with aclosing(MatrixClient(options.homeserver)) as client:
        # A saved token would not show whether the password is right.
        if devices.load(folder, options.user):
            async with temporary_login(client, options):
                pass
        session = await connect(client, options, folder, time.time())
        session.keys.close()
        if session.signing_problem:
            return f"{UNSIGNED}\n{session.signing_problem}"
        keys = await check_keys(client, session.device, folder)
        return None if keys.verdict == "ok" else keys.text
