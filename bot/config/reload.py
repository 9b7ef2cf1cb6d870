"""/reload and SIGHUP: a running bot takes up what it can of its settings, or else nothing."""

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
class Listing(Protocol):
    """A channel whose section of the settings has its name, and allowlists named `allow_*`."""

    def update_allowlists(self, options: Any) -> None: ...


@dataclass(kw_only=True)
class Reloader:
    """It never waits, so no input meets half of a change."""

    settings: Settings  # those in force
    read: Callable[[], Settings]
    # Checks the settings as far as the rest of the bot uses them, and gives the step that hands
    # them over. Raises `LastwordError`.
    prepare: Callable[[Settings], Callable[[], None]]
    home: Home
    env: Mapping[str, str]
    sandbox: Sandbox
    channels: ChannelManager
    roster: AccessControl
    projects: Projects
    templates: PromptTemplates

    def __post_init__(self) -> None:
        self._digests = diff.digests(self.settings)
        self._publish()

    def __call__(self) -> str:
        """What came of it, as plain text. The log has it too."""
        try:
            report = scrub("\n".join(self._reload()) or "Nothing has changed.")
        except LastwordError as error:
            log.error("%s", report := scrub(f"Nothing was changed. {error}"))
        else:
            log.info("%s", report)
        return report

    def _reload(self) -> list[str]:
        wanted, home, env = self.read(), self.home, self.env
        templates = PromptTemplates(wanted.agent.prompts)
        validation.check_folders(wanted, Sandbox(wanted, home, env))
        validation.check_channels(wanted)
        validation.check_workers(wanted)
        digests = diff.digests(wanted)
        changed = diff.changed_names(self._digests, digests)
        sandbox, warnings = self._widened(wanted)
        live = [name for name in changed if self._is_live(name, wanted, sandbox)]
        settings = _taking(self.settings, wanted, live)
        try:
            hand_over = self._try_people(settings, wanted)
        except LastwordError:
            self._list_people(self.settings)
            raise

        # From here on, nothing is refused.
        self.sandbox.policy = sandbox.policy
        self.projects.replace_named(settings.projects)
        if settings.agent.prompts == wanted.agent.prompts:
            self.templates.replace_with(templates)
        self.settings = settings
        hand_over()
        warnings += self.roster.apply_settings()
        kept = {name: each for name, each in self._digests.items() if name not in live}
        self._digests = kept | {name: digests[name] for name in live if name in digests}
        self._publish()
        lists = {"Reloaded": live, "What needs a restart": sorted({*changed} - {*live})}
        return [f"{what}: {', '.join(names)}." for what, names in lists.items() if names] + warnings

    def _widened(self, wanted: Settings) -> tuple[Sandbox, list[str]]:
        """A copy, with each new project that can be guarded without a restart."""
        sandbox, warnings = copy.copy(self.sandbox), []
        for folder in wanted.projects.values():
            if folder not in sandbox.policy.workspaces:
                with suppress(LastwordError):
                    warnings += sandbox.add_workspace(folder, self.settings)
        return sandbox, warnings

    def _is_live(self, name: str, wanted: Settings, sandbox: Sandbox) -> bool:
        section, _, key = name.partition(".")
        if section == "projects":
            return key not in wanted.projects or wanted.projects[key] in sandbox.policy.workspaces
        if name in ("agent.prompts", PROMPTS):  # commands under way might write in a new folder
            folder, known = wanted.agent.prompts, self.settings.agent.prompts
            return not folder or folder == known or not sandbox.policy.can_write(folder)
        if key.startswith("allow_"):
            return section in self._listings and getattr(wanted, section) is not None
        return section in ("access", "schedules") or name == "agent.instructions"

    def _try_people(self, settings: Settings, wanted: Settings) -> Callable[[], None]:
        """Targets can be checked only against the allowlists that are in force."""
        had_owners = bool(self.roster.owners())
        self._list_people(settings)
        if had_owners and not self.roster.owners():
            raise LastwordError(
                "That would leave no owner. Check access.owners and the allowlists."
            )
        event_targets.resolve_targets("sources", wanted.sources, self.channels)
        return self.prepare(settings)

    def _list_people(self, settings: Settings) -> None:
        self.roster.options = settings.access
        for name, channel in self._listings.items():
            channel.update_allowlists(getattr(settings, name))

    @property
    def _listings(self) -> dict[str, Listing]:
        built_in = (each for each in self.channels if each.name in self.settings.channel_sections())
        return {each.name: each for each in built_in if isinstance(each, Listing)}

    def _publish(self) -> None:
        try:
            diff.publish(self.home, self._digests)
        except OSError as error:
            log.warning("`doctor` will not know this bot's settings: %s", error)


def _taking(running: Settings, wanted: Settings, names: Iterable[str]) -> Settings:
    """`running`, with these settings as they are in `wanted`."""
    for section, key in (name.split(".", 1) for name in names if name != PROMPTS):
        old, new = getattr(running, section), getattr(wanted, section)
        if not isinstance(old, dict):
            values = old.model_copy(update={key: getattr(new, key)})
        elif key in new:
            values = old | {key: new[key]}
        else:
            values = {name: each for name, each in old.items() if name != key}
        running = running.model_copy(update={section: values})
    return running
