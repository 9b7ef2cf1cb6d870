"""Checks the settings against the machine and against each other, before anything starts."""

import logging
import os
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from ..bootstrap.sandbox import Sandbox
from ..registry import channel_descriptors
from ..runtime.utils.errors import LastwordError, MissingExtra
from ..runtime.workspace.safe_paths import is_inside
from .settings import Settings

log = logging.getLogger(__name__)


def check(settings: Settings, sandbox: Sandbox) -> None:
    """Check the folders and the channels before a start, and log any warnings."""
    warnings = check_folders(settings, sandbox)
    check_channels(settings)
    check_access(settings)
    for warning in warnings:
        log.warning("%s", warning)


def check_channels(settings: Settings) -> None:
    """Check that the other settings give each channel what it needs, such as a port."""
    for name, options in settings.channel_sections().items():
        channel_descriptors()[name].validate(options, has_http=bool(settings.http))


def check_access(settings: Settings) -> None:
    """Refuse to open a bot to anyone unless its model is kept away from the machine."""
    if settings.access.open and not settings.agent.is_assistant:
        raise LastwordError(
            "access.open would give every stranger a shell and the files of this machine. "
            'Set agent.profile = "assistant" and start the bot again, or remove access.open.'
        )


def check_workers(settings: Settings) -> None:
    """Check `[workers]` in a bot's settings. A worker's own settings have other rules."""
    if not (options := settings.workers):
        return
    require_workers_extra()
    if not settings.http:
        raise LastwordError("[workers] needs a port that workers can reach. Set http.port.")
    if not options.projects:
        raise LastwordError('Name what workers serve, as in workers.projects = ["site"].')
    local = {name.casefold() for name in ("default", *settings.projects)}
    for name in (name for name in options.projects if name.casefold() in local):
        raise LastwordError(
            f"workers.projects: the bot has a project {name} of its own. Rename one of the two."
        )


def require_workers_extra() -> None:
    """Raise `MissingExtra` unless Temporal's client library is installed."""
    if not find_spec("temporalio"):
        raise MissingExtra("[workers]", "workers")


def check_folders(settings: Settings, sandbox: Sandbox) -> list[str]:
    """Check the configured folders, and return warnings for problems that need not stop the bot."""
    if settings.agent.is_assistant:
        for name in (name for name in ("workers", "projects") if getattr(settings, name)):
            raise LastwordError(
                f"[{name}] gives the agent folders to work in, and the assistant profile works in "
                f"none. Remove [{name}], or agent.profile."
            )
        return []
    hidden = sandbox.policy.hidden
    if not settings.agent.workspace:
        raise LastwordError("No workspace is set. Run `lastword init`, or set agent.workspace.")
    check_workspace(settings.agent.workspace, hidden, "change agent.workspace")
    sandbox.check_links(settings)
    warnings = list(sandbox.warnings(settings))
    folders = [("workspace", f"projects.{name}", path) for name, path in settings.projects.items()]
    folders += [("path", "agent.writable", path) for path in settings.agent.writable]
    for noun, setting, folder in folders:
        _refuse_hidden(noun, folder, hidden, f"change {setting}")
        if problem := _folder_problem(noun, folder, f"change {setting}"):
            warnings.append(problem)
    for path in settings.agent.readable:
        _refuse_hidden("path", path, hidden, "change agent.readable")
        if not os.path.exists(path):  # noqa: PTH110
            warnings.append(f"{path} does not exist. Create it, or change agent.readable.")
    return warnings


def check_workspace(folder: Path, hidden: Sequence[Path], fix: str) -> None:
    """Raise unless the folder exists and lies outside `hidden`. `fix` ends the error's advice."""
    if problem := _folder_problem("workspace", folder, fix):
        raise LastwordError(problem)
    _refuse_hidden("workspace", folder, hidden, fix)


def _folder_problem(noun: str, folder: Path, fix: str) -> str | None:
    try:
        if not folder.is_dir():
            return f"The {noun} {folder} is not a folder. Create it, or {fix}."
    except OSError as error:
        return f"Cannot open {folder}: {error.strerror}. Fix that, or {fix}."
    return None


def _refuse_hidden(noun: str, folder: Path, hidden: Sequence[Path], fix: str) -> None:
    for hidden_path in hidden:
        if is_inside(folder, hidden_path):
            raise LastwordError(
                f"The {noun} {folder} is in {hidden_path}, which is hidden from the agent. "
                f"Move it, or {fix}."
            )
