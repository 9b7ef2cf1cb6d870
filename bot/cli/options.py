"""The options that several commands share, and the functions that interpret them."""

import importlib
import re
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..runtime.utils.errors import LastwordError

if TYPE_CHECKING:
    from ..bot import Bot

UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}

AppOption = Annotated[
    str | None,
    typer.Option(metavar="MODULE:NAME", help="A Bot of your own, such as support:bot."),
]
Database = Annotated[
    Path | None, typer.Option(metavar="PATH", help="Another database, such as a backup.")
]


def parse_time(text: str) -> float:
    """Return the Unix time that an age such as "7d", or an ISO time in UTC, refers to."""
    if age := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", text.strip()):
        return max(0, time.time() - float(age[1]) * UNITS[age[2]])
    with suppress(ValueError):
        moment = datetime.fromisoformat(text.strip())
        if 1970 <= moment.year < 9999:
            return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    raise typer.BadParameter(
        f"{text!r} is neither an age (30m, 12h, 7d) nor a UTC time (2026-03-01, 2026-03-01T14:30)"
    )


def database_path(given: Path | None) -> Path:
    from ..runtime.utils.home import Home

    return given or Home.from_environment().database


def load_bot(app: str | None) -> "Bot":
    """Import the bot that `--app MODULE:NAME` names, or return a plain one if there is none.

    An error inside the user's module is not caught, so that it keeps its traceback.
    """
    from ..bot import Bot

    if app is None:
        return Bot()
    module_name, _, name = app.strip().partition(":")
    module_name, name = module_name.removesuffix(".py").replace("/", "."), name or "bot"
    if not all(part.isidentifier() for part in module_name.split(".")):
        raise LastwordError(f"--app {app}: give MODULE:NAME, as in support:bot for ./support.py.")
    sys.path.insert(0, str(Path.cwd()))
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise
        raise LastwordError(
            f"--app {app}: there is no module {module_name} in {Path.cwd()}, and none is installed."
        ) from None
    if not isinstance(bot := getattr(module, name, None), Bot):
        raise LastwordError(f"--app {app}: {module.__file__} has no Bot called {name}.")
    return bot
