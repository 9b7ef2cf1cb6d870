"""Applies changed settings to a running bot, for `/reload` and SIGHUP.

Only some settings can change without a restart, and the report names the others. If any setting is
invalid, nothing is changed.
"""

import copy
import logging
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from .. import event_targets
from ..bootstrap.sandbox import Sandbox
from ..runtime.access.roles import AccessControl
from ..runtime.channels import ChannelManager
from ..runtime.prompting.templates import PromptTemplates
from ..runtime.utils.errors import LastwordError
from ..runtime.utils.home import Home
from ..runtime.utils.secrets import scrub
from ..runtime.workspace.projects import Projects
from . import diff, validation
from .diff import PROMPTS
from .settings import Settings

log = logging.getLogger(__name__)


@runtime_checkable
class Reloadable(Protocol):
    """A built-in channel whose `allow_*` settings can change while it runs."""

    def update_allowlists(self, options: Any) -> None: ...


@dataclass(kw_only=True)
class Reloader:
    """Rereads the settings and applies them. It never awaits, so no input sees half a change."""

    settings: Settings  # the settings in force
    read: Callable[[], Settings]
    # Validates the settings that the app itself applies, such as schedules, and returns the
    # function that applies them. Raises `LastwordError`.
    prepare: Callable[[Settings], Callable[[], None]]
    home: Home
    env: Mapping[str, str]
    sandbox: Sandbox
    channels: ChannelManager
    access: AccessControl
    projects: Projects
    templates: PromptTemplates

    def __post_init__(self) -> None:
        self._digests = diff.digests(self.settings)
        self._publish()

    def reload(self) -> str:
        """Reload the settings, and log and return a report in plain text."""
        try:
            report = scrub("\n".join(self._apply_changes()) or "Nothing has changed.")
        except LastwordError as error:
            log.error("%s", report := scrub(f"Nothing was changed. {error}"))
        else:
            log.info("%s", report)
        return report

    def _apply_changes(self) -> list[str]:
        """Validate and apply the new settings, and return the lines of the report."""
        wanted, home, env = self.read(), self.home, self.env
        templates = PromptTemplates(wanted.agent.prompts)
        validation.check_folders(wanted, Sandbox(wanted, home, env))
        validation.check_channels(wanted)
        validation.check_workers(wanted)
        digests = diff.digests(wanted)
        changed = diff.changed_names(self._digests, digests)
        sandbox, warnings = self._with_new_projects(wanted)
        reloadable = [name for name in changed if self._is_reloadable(name, wanted, sandbox)]
        settings = _merge(self.settings, wanted, reloadable)
        validation.check_access(wanted)
        validation.check_access(settings)  # The running profile stays until a restart.
        try:
            apply = self._try_access(settings, wanted)
        except LastwordError:
            self._apply_access(self.settings)
            raise

        # Everything has been validated, so nothing below can fail.
        self.sandbox.policy = sandbox.policy
        self.projects.replace_named(settings.projects)
        if settings.agent.prompts == wanted.agent.prompts:
            self.templates.replace_with(templates)
        self.settings = settings
        apply()
        warnings += self.access.apply_settings()
        kept = {name: digest for name, digest in self._digests.items() if name not in reloadable}
        self._digests = kept | {name: digests[name] for name in reloadable if name in digests}
        self._publish()
        lists = {"Reloaded": reloadable, "What needs a restart": sorted({*changed} - {*reloadable})}
        return [f"{what}: {', '.join(names)}." for what, names in lists.items() if names] + warnings

    def _with_new_projects(self, wanted: Settings) -> tuple[Sandbox, list[str]]:
        """Return a copy of the sandbox with the new projects that need no restart, and warnings."""
        sandbox, warnings = copy.copy(self.sandbox), []
        for folder in wanted.projects.values():
            if folder not in sandbox.policy.workspaces:
                with suppress(LastwordError):
                    warnings += sandbox.add_workspace(folder, self.settings)
        return sandbox, warnings

    def _is_reloadable(self, name: str, wanted: Settings, sandbox: Sandbox) -> bool:
        """Return whether a change to this setting can take effect without a restart."""
        section, _, key = name.partition(".")
        if section == "projects":
            return key not in wanted.projects or wanted.projects[key] in sandbox.policy.workspaces
        if name in ("agent.prompts", PROMPTS):  # Running commands might write to the new folder.
            folder, known = wanted.agent.prompts, self.settings.agent.prompts
            return not folder or folder == known or not sandbox.policy.can_write(folder)
        if section in self._reloadable_channels:
            return key.startswith("allow_") and getattr(wanted, section) is not None
        return section in ("access", "schedules") or name == "agent.instructions"

    def _try_access(self, settings: Settings, wanted: Settings) -> Callable[[], None]:
        """Apply the allowlists and roles, check what depends on them, and return the last step.

        Targets can be checked only against the allowlists in force, so the caller must put the old
        ones back if this raises.
        """
        had_owners = bool(self.access.owners())
        self._apply_access(settings)
        if had_owners and not self.access.owners():
            raise LastwordError(
                "That would leave no owner. Check access.owners and the allowlists."
            )
        event_targets.resolve_targets("sources", wanted.sources, self.channels)
        return self.prepare(settings)

    def _apply_access(self, settings: Settings) -> None:
        self.access.options = settings.access
        for name, channel in self._reloadable_channels.items():
            channel.update_allowlists(getattr(settings, name))

    @property
    def _reloadable_channels(self) -> dict[str, Reloadable]:
        sections = self.settings.channel_sections()
        return {
            channel.name: channel
            for channel in self.channels
            if channel.name in sections and isinstance(channel, Reloadable)
        }

    def _publish(self) -> None:
        try:
            diff.publish(self.home, self._digests)
        except OSError as error:
            log.warning("`doctor` will not know this bot's settings: %s", error)


def _merge(running: Settings, wanted: Settings, names: Iterable[str]) -> Settings:
    """Return `running`, with the named settings taken from `wanted`."""
    for section, key in (name.split(".", 1) for name in names if name != PROMPTS):
        old, new = getattr(running, section), getattr(wanted, section)
        if not isinstance(old, dict):
            values = old.model_copy(update={key: getattr(new, key)})
        elif key in new:
            values = old | {key: new[key]}
        else:
            values = {name: value for name, value in old.items() if name != key}
        running = running.model_copy(update={section: values})
    return running
