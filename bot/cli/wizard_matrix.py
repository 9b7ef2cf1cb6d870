"""`lastword init --channel matrix`: logs the bot in, and writes `[matrix]`."""

import asyncio
import os
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ..channels import matrix
from ..channels.matrix.config import MatrixOptions, MatrixUser
from ..config import settings
from ..runtime.config import Secret, Url
from ..runtime.utils.console import ask, say
from ..runtime.utils.errors import LastwordError
from ..runtime.utils.home import Home
from . import wizard
from .login_method import Method

_SECTION = """\
[matrix]
homeserver = {homeserver}
user = {user}
password = {password}
allow_users = [{users}]
# Direct chats need no entry. To add a shared room, invite the bot and send !allow there.
allow_rooms = []
"""


def run(
    homeserver: str | None,
    user: str | None,
    workspace: str | None,
    owner: str | None,
    login: Method | None,
    agent: str | None,
    *,
    force: bool,
) -> None:
    """A config that has no `[matrix]` gains it, unless `force` replaces the whole."""
    matrix.require_extra()
    from ..channels.matrix import diagnostics

    home = Home.from_environment()
    with home.locked():  # a running bot may be using the device
        before = {} if force else settings.read(home.config)
        adds = bool(before) and "matrix" not in before
        if adds and (workspace or agent):
            raise LastwordError(
                f"{home.config} exists, and only gains [matrix]. "
                "Leave out --workspace and --agent, or give --force to replace it."
            )
        if not adds:
            wizard.confirm_replacing(home, force)
        given = settings.from_environment(matrix=_answers(homeserver, user, owner))
        assert given.matrix
        if adds:
            config = f"{home.config.read_text('utf-8-sig').rstrip()}\n\n{_render(given.matrix)}"
        else:
            config = _render(given.matrix) + wizard.agent_section(workspace, agent, given, home)
        problem = asyncio.run(diagnostics.set_up(given.matrix, home.channel("matrix")))
        say(f"Logged in as {given.matrix.user}.")
        wizard.write(home.config, config)
    if not adds:
        wizard.log_agent_in(agent or given.agent.name, home, login)
    if problem:
        raise LastwordError(problem)
    say(
        f"Ready. Start the bot with `lastword run`, and open a direct chat with {given.matrix.user}"
    )


def _answers(homeserver: str | None, user: str | None, owner: str | None) -> dict[str, Any]:
    """To the questions that the environment leaves open."""
    questions = [
        ("homeserver", Url, homeserver, "The server, such as https://matrix.org:", "--homeserver"),
        ("user", MatrixUser, user, "The bot's own account, such as @bot:matrix.org:", "--user"),
        ("password", Secret, None, "Its password (not shown):", "LASTWORD_MATRIX__PASSWORD"),
        ("allow_users", MatrixUser, owner, "Your own id, such as @you:matrix.org:", "--owner"),
    ]
    answers = {}
    for key, kind, flag, question, instead in questions:
        if not os.environ.get(variable := f"LASTWORD_MATRIX__{key.upper()}"):
            answers[key] = _answer(key, kind, flag, question, instead)
        elif flag:
            raise LastwordError(f"{variable} would override {instead}. Unset it.")
    return answers


def _answer(key: str, kind: Any, flag: str | None, question: str, instead: str) -> Any:
    def take(answer: str) -> Any:
        try:
            return TypeAdapter(kind).validate_python(answer)
        except ValidationError as error:
            why = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise LastwordError(f"matrix.{key}: {why}.") from None

    if flag:
        return take(flag)
    return ask(question, take, instead=f"Give {instead}.", secret=kind is Secret)


def _render(options: MatrixOptions) -> str:
    assert options.password
    return _SECTION.format(
        homeserver=wizard.text(options.homeserver),
        user=wizard.text(options.user),
        password=wizard.text(options.password.get_secret_value()),
        users=", ".join(map(wizard.text, options.allow_users)),
    )
