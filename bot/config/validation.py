"""Checks the settings against the machine and against each other, before anything starts."""

import logging
import os
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

from ..bootstrap import sandboxing
from ..runtime.utils.errors import LastwordError, MissingExtra
from ..runtime.utils.home import Home
from ..runtime.workspace.policy import Policy
from ..runtime.workspace.safe_paths import is_inside
from .settings import Settings

log = logging.getLogger(__name__)


def check(settings: Settings, policy: Policy, home: Home, env: Mapping[str, str]) -> None:
    doubts = check_folders(settings, policy, home, env)
    check_webhook(settings)
    for each in doubts:
        log.warning("%s", each)


def check_webhook(settings: Settings) -> None:
    if settings.telegram.webhook_url and not settings.http:
        raise LastwordError("telegram.webhook_url needs a port to listen on. Set http.port.")


def check_workers(settings: Settings) -> None:
    """On the bot's end."""
    if not (options := settings.workers):
        return
    require_workers_extra()
    if not settings.http:
        raise LastwordError("[workers] needs a port that workers can reach. Set http.port.")
    if not options.projects:
        raise LastwordError('Name what workers serve, as in workers.projects = ["site"].')
    own = {name.casefold() for name in ("default", *settings.projects)}
    for name in (each for each in options.projects if each.casefold() in own):
        raise LastwordError(
            f"workers.projects: the bot has a project {name} of its own. Rename one of the two."
        )


def require_workers_extra() -> None:
    if not find_spec("temporalio"):
        raise MissingExtra("[workers]", "workers")


def check_folders(
    settings: Settings, policy: Policy, home: Home, env: Mapping[str, str]
) -> list[str]:
    """Gives the warnings: what is wrong, but need not stop the bot."""
    if not settings.agent.workspace:
        raise LastwordError("No workspace is set. Run `lastword init`, or set agent.workspace.")
    check_workspace(settings.agent.workspace, policy.hidden, "change agent.workspace")
    sandboxing.check(settings, policy, home, env)
    doubts = [*sandboxing.doubts(settings, policy, env)]
    others = [("workspace", f"projects.{name}", each) for name, each in settings.projects.items()]
    others += [("path", "agent.writable", each) for each in settings.agent.writable]
    for noun, setting, folder in others:
        _refuse_hidden(noun, folder, policy.hidden, f"change {setting}")
        if problem := _unusable(noun, folder, f"change {setting}"):
            doubts.append(problem)
    for path in settings.agent.readable:
        _refuse_hidden("path", path, policy.hidden, "change agent.readable")
        if not os.path.exists(path):  # noqa: PTH110
            doubts.append(f"{path} does not exist. Create it, or change agent.readable.")
    return doubts


def check_workspace(folder: Path, hidden: Sequence[Path], fix: str) -> None:
    if problem := _unusable("workspace", folder, fix):
        raise LastwordError(problem)
    _refuse_hidden("workspace", folder, hidden, fix)


def _unusable(noun: str, folder: Path, fix: str) -> str | None:
    try:
        if not folder.is_dir():
            return f"The {noun} {folder} is not a folder. Create it, or {fix}."
    except OSError as error:
        return f"Cannot open {folder}: {error.strerror}. Fix that, or {fix}."
    return None


def _refuse_hidden(noun: str, folder: Path, hidden: Sequence[Path], fix: str) -> None:
    for each in hidden:
        if is_inside(folder, each):
            raise LastwordError(
                f"The {noun} {folder} is in {each}, which is hidden from the agent. "
                f"Move it, or {fix}."
            )
