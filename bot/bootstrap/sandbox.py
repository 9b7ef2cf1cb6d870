"""Builds the sandbox policy from the settings, and finds the layouts that it cannot guard."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ..config.settings import Settings, is_bot_variable
from ..registry import agent_descriptors
from ..runtime.utils.errors import LastwordError
from ..runtime.utils.home import DEFAULT_PATH, Home
from ..runtime.workers import temporal_keys
from ..runtime.workspace import protected_files
from ..runtime.workspace.policy import Policy
from ..runtime.workspace.safe_paths import current_folder, links_along


class Sandbox:
    """Holds the one policy that all of a bot's agents share, which widens as workspaces are added.

    Creating it also registers every built-in agent's keys as secrets, because they must be masked
    even if that agent never starts. `extra_workspaces` are those that the settings do not name,
    and `extra_hidden` are folders to hide besides the bot's and the agents' homes.
    """

    def __init__(
        self,
        settings: Settings,
        home: Home,
        env: Mapping[str, str],
        extra_workspaces: Iterable[Path] = (),
        extra_hidden: Sequence[Path] = (),
    ) -> None:
        self._home = home
        self._extra_hidden = extra_hidden
        self._full_env = env
        self.env = {name: value for name, value in env.items() if not is_bot_variable(name)}
        self.policy = _build_policy(settings, home, self.env, extra_workspaces, extra_hidden)
        # The environment of programs that run outside the sandbox, such as MCP servers.
        self.outside_env = self.policy.outside_environment(self.env)

    def check_links(self, settings: Settings) -> None:
        """Refuse a configured path that passes through a link which a command could replace.

        A link cannot be made read-only, so a command could have chosen where it leads.
        """
        lastword_home = Path(self._full_env.get("LASTWORD_HOME") or DEFAULT_PATH)
        homes = {"LASTWORD_HOME": lastword_home.expanduser().absolute()}
        for descriptor in agent_descriptors().values():
            homes |= descriptor.home_folders(self.env)
        for setting, path in (*homes.items(), *settings.unresolved_folders):
            for link in filter(self.policy.can_write, links_along(path)):
                raise LastwordError(
                    f"{path} is reached through the link {link}, which the agent could replace. "
                    f"Set {setting} to the real folder. The link leads to {path.resolve()}: "
                    "check that you meant that one."
                )
        config = self._home.config
        for link in filter(self.policy.can_write, links_along(config)):
            raise LastwordError(
                f"{config} leads through the link {link}, which the agent could replace. "
                "Link it to the real file."
            )

    def add_workspace(self, folder: Path, settings: Settings) -> list[str]:
        """Add a workspace while the bot runs, and return any new warnings.

        Processes that are running already keep their sandbox and environment. Raises
        `LastwordError` if the folder would be safe only after they restart.
        """
        fix = "Name it under [projects], and restart the bot."
        if self.policy.can_write(folder.parent):
            raise LastwordError(
                f"{folder} is inside a folder where the running bot's commands write, so they "
                f"could swap it for a link. {fix}"
            )
        workspaces = (*self.policy.workspaces, folder)
        wider = Sandbox(settings, self._home, self._full_env, workspaces, self._extra_hidden)
        wider.check_links(settings)
        exposed = {
            name for name, value in self.outside_env.items() if wider.outside_env.get(name) != value
        }
        if not any(source.command and not source.cwd for source in settings.sources.values()):
            exposed.discard("PWD")  # Only such a source runs in the bot's working directory.
        if exposed:
            raise LastwordError(
                f"The running bot's {' and '.join(sorted(exposed))} leads into {folder}, so what "
                f"the agent writes there could run outside the sandbox. {fix}"
            )
        known = set(self.warnings(settings))
        self.policy = replace(wider.policy, workspaces=workspaces)
        return [warning for warning in wider.warnings(settings) if warning not in known]

    def warnings(self, settings: Settings) -> Iterator[str]:
        """Yield a warning for each way that the agent could change code that runs unsandboxed.

        These are the cases that making a folder read-only cannot prevent.
        """
        policy = self.policy
        if policy.can_write(policy.user_home):
            yield (
                f"The agent can write in {policy.user_home}. Its dotfiles are read-only, but a "
                "command can add one, which your own programs would obey. Choose a smaller folder."
            )
        code_paths = [
            (f"sources.{name}", path) for name, path in _source_files(settings, policy, self.env)
        ]
        for name, source in settings.sources.items():
            if source.command and source.cwd:
                code_paths.append((f"sources.{name}", source.cwd))
            elif source.command and policy.can_write(current_folder()):
                yield (
                    f"sources.{name} starts in /, since the agent can write in {current_folder()}, "
                    "where the bot runs. It will not find a module or a file by a relative name. "
                    f'Set sources.{name}.cwd to the folder that it needs, or to "/" if it needs '
                    "none."
                )
        code_paths += [("The bot's own program", Path(entry).absolute()) for entry in sys.path]
        exposed = {
            program: path
            for program, path in code_paths
            if os.path.lexists(path) and policy.can_change(path)
        }
        for program, path in exposed.items():
            yield (
                f"{program} runs outside the sandbox, and can load code from {path}, which the "
                "agent can change. Move it out of the workspace."
            )


def _build_policy(
    settings: Settings,
    home: Home,
    env: Mapping[str, str],
    extra_workspaces: Iterable[Path],
    extra_hidden: Iterable[Path],
) -> Policy:
    hidden = [*extra_hidden]
    for descriptor in agent_descriptors().values():
        descriptor.mask_secrets(env)
        hidden += descriptor.hidden_paths(env)
    if settings.workers:
        hidden += temporal_keys.hide(env)
    projects = [*settings.projects.values(), *extra_workspaces]
    policy = Policy.build(settings.agent, home, env, projects=projects, hidden=hidden)
    bot_files = [*protected_files.installation_paths(), settings.agent.prompts]
    policy = policy.with_read_only(filter(None, bot_files))
    policy = policy.with_read_only(path for _, path in _source_files(settings, policy, env))
    return policy.with_toolchains(env)


def _source_files(
    settings: Settings, policy: Policy, env: Mapping[str, str]
) -> Iterator[tuple[str, Path]]:
    """Yield each program or script that an MCP source runs, with the source's name."""
    search_path = policy.outside_environment(env)["PATH"]
    for name, source in settings.sources.items():
        if source.command:
            command = [source.command, *source.args]
            for path in protected_files.program_files(
                command, source.cwd or current_folder(), search_path
            ):
                yield name, path
