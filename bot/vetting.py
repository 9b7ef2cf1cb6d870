"""Checks the settings against the machine and against each other, before anything starts."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from runtime.protocols.channel import Channel
from runtime.support.errors import LastwordError
from runtime.support.options import ScheduleOptions, SourceOptions

from .settings import Settings

Targeted = TypeVar("Targeted", SourceOptions, ScheduleOptions)


def check(settings: Settings, private: Sequence[Path]) -> None:
    check_workspaces(settings, private)
    check_webhook(settings)


def check_webhook(settings: Settings) -> None:
    if settings.telegram.webhook_url and not settings.http:
        raise LastwordError("telegram.webhook_url needs a port to listen on. Set http.port.")


def check_workspaces(settings: Settings, private: Sequence[Path]) -> None:
    if not settings.agent.workspace:
        raise LastwordError("No workspace is set. Run `lastword init`, or set agent.workspace.")
    check_workspace(settings.agent.workspace, private, "change agent.workspace")
    for name, folder in settings.projects.items():
        check_workspace(folder, private, f"change projects.{name}")


def check_workspace(folder: Path, private: Sequence[Path], fix: str) -> None:
    try:
        if not folder.is_dir():
            raise LastwordError(f"The workspace {folder} is not a folder. Create it, or {fix}.")
    except OSError as error:
        raise LastwordError(
            f"Cannot open {folder}: {error.strerror}. Fix that, or {fix}."
        ) from None
    for hidden in private:
        if folder.is_relative_to(hidden):
            raise LastwordError(
                f"The workspace {folder} is in {hidden}, which is hidden from the agent. "
                f"Move it, or {fix}."
            )


def resolved(
    section: str, options: Mapping[str, Targeted], channel: Channel
) -> dict[str, Targeted]:
    """With each target in the channel's own spelling."""
    result = dict(options)
    for name, each in options.items():
        if each.target:
            if not (target := channel.resolve(each.target)):
                raise LastwordError(
                    f"{section}.{name}.target: {each.target} is not allowed. "
                    "Add it to telegram.allow_users or allow_groups."
                )
            result[name] = each.model_copy(update={"target": target})
    return result
