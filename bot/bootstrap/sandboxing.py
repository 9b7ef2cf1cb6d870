"""Builds the sandbox from the settings, and says which layouts it cannot guard."""

import os
import sys
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..config.settings import Settings, is_own_variable
from ..runtime.agents.codex.sandbox import CodexSandbox, configured_home
from ..runtime.utils.errors import LastwordError
from ..runtime.utils.home import Home
from ..runtime.workers import temporal_keys
from ..runtime.workspace import protected_files
from ..runtime.workspace.policy import Policy
from ..runtime.workspace.safe_paths import current_folder, links_along
from . import claude_code


def build(
    settings: Settings, home: Home, env: Mapping[str, str], also: Iterable[Path] = ()
) -> CodexSandbox:
    """`also` are workspaces that the settings do not name."""
    env = {name: value for name, value in env.items() if not is_own_variable(name)}
    claude_code.hide_keys(env)
    hidden = [configured_home(env).resolve(), *claude_code.users_own(env)]
    hidden += temporal_keys.hide(env) if settings.workers else ()
    policy = Policy.build(
        settings.agent, home, env, projects=[*settings.projects.values(), *also], hidden=hidden
    )
    own = [*protected_files.installation_paths(), settings.agent.prompts]
    policy = policy.with_read_only(filter(None, own))
    sources = (path for _, path in _source_files(settings, policy, env))
    sandbox, config = (
        CodexSandbox(policy.with_read_only(sources).with_toolchains(env), settings.codex, env),
        {},
    )
    with suppress(OSError, ValueError):  # Codex reports a broken config
        config = tomllib.loads((sandbox.codex_home / "config.toml").read_text("utf-8"))
    sandbox.learn_secrets(config)  # Codex may never start, and its keys must be withheld even so
    return sandbox


def check(settings: Settings, policy: Policy, home: Home, env: Mapping[str, str]) -> None:
    """A link cannot be made read-only, so a command could have chosen where it leads."""
    named = Path(env.get("LASTWORD_HOME") or "~/.lastword").expanduser().absolute()
    homes = (("LASTWORD_HOME", named), ("CODEX_HOME", configured_home(env)))
    for setting, path in (*homes, *settings.folders_as_written):
        for link in filter(policy.can_write, links_along(path)):
            raise LastwordError(
                f"{path} is reached through the link {link}, which the agent could replace. "
                f"Set {setting} to the real folder. The link leads to {path.resolve()}: "
                "check that you meant that one."
            )
    for link in filter(policy.can_write, links_along(home.config)):
        raise LastwordError(
            f"{home.config} leads through the link {link}, which the agent could replace. "
            "Link it to the real file."
        )


def widen(
    sandbox: CodexSandbox, folder: Path, settings: Settings, home: Home, env: Mapping[str, str]
) -> list[str]:
    """Adds a workspace while the bot runs, and gives the warnings. Raises `LastwordError`.

    What is running already cannot be told of it, so a folder that would need that is refused.
    """
    before, fix = sandbox.policy, "Name it under [projects], and restart the bot."
    if before.can_write(folder.parent):
        raise LastwordError(
            f"{folder} is inside a folder where the running bot's commands write, so they could "
            f"swap it for a link. {fix}"
        )
    wider = build(settings, home, env, [*before.workspaces, folder])
    check(settings, wider.policy, home, env)
    exposed = {name for name, value in sandbox.env.items() if wider.env.get(name) != value}
    if not any(each.command and not each.cwd for each in settings.sources.values()):
        exposed.discard("PWD")  # only they run in the bot's own folder
    if exposed:
        raise LastwordError(
            f"The running bot's {' and '.join(sorted(exposed))} leads into {folder}, so what the "
            f"agent writes there could run outside the sandbox. {fix}"
        )
    sandbox.policy = replace(wider.policy, workspaces=(*before.workspaces, folder))
    known = {*doubts(settings, before, env)}
    return [each for each in doubts(settings, wider.policy, env) if each not in known]


def doubts(settings: Settings, policy: Policy, env: Mapping[str, str]) -> Iterator[str]:
    """Code that runs outside the sandbox, and that making a folder read-only cannot protect."""
    if policy.can_write(user_home := Path(env.get("HOME") or Path.home()).resolve()):
        yield (
            f"The agent can write in {user_home}. Its dotfiles are read-only, but a command can "
            "add one, which your own programs would obey. Choose a smaller folder."
        )
    users = [(f"sources.{name}", path) for name, path in _source_files(settings, policy, env)]
    for name, source in settings.sources.items():
        if source.command and source.cwd:
            users.append((f"sources.{name}", source.cwd))
        elif source.command and policy.can_write(current_folder()):
            yield (
                f"sources.{name} starts in /, since the agent can write in {current_folder()}, "
                "where the bot runs. It will not find a module or a file by a relative name. "
                f'Set sources.{name}.cwd to the folder that it needs, or to "/" if it needs none.'
            )
    users += [("The bot's own program", Path(each).absolute()) for each in sys.path]
    exposed = {
        who: path for who, path in users if os.path.lexists(path) and policy.can_change(path)
    }
    for who, path in exposed.items():
        yield (
            f"{who} runs outside the sandbox, and can load code from {path}, which the agent can "
            "change. Move it out of the workspace."
        )


def _source_files(
    settings: Settings, policy: Policy, env: Mapping[str, str]
) -> Iterator[tuple[str, Path]]:
    search_path = policy.outside_environment(env)["PATH"]
    for name, each in settings.sources.items():
        if each.command:
            for path in protected_files.program_files(
                [each.command, *each.args], each.cwd or current_folder(), search_path
            ):
                yield name, path
