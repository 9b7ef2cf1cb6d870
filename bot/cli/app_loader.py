"""`--app MODULE:NAME`: a bot of the user's own, in place of the plain one."""

import importlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..runtime.utils.errors import LastwordError

if TYPE_CHECKING:
    from ..bot import Bot

AppOption = Annotated[
    str | None,
    typer.Option(metavar="MODULE:NAME", help="A Bot of your own, such as support:bot."),
]


def find_bot(app: str | None) -> "Bot":
    """An error in the user's own code keeps its traceback."""
    from ..bot import Bot

    if app is None:
        return Bot()
    module_name, _, name = app.strip().partition(":")
    module_name, name = module_name.removesuffix(".py").replace("/", "."), name or "bot"
    if not all(each.isidentifier() for each in module_name.split(".")):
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
