"""The steps of `lastword init` that all channels share: the workspace, the file and the login."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, Generic

import tomlkit

from ..bootstrap.sandbox import Sandbox
from ..channels.descriptor import ChannelDescriptor, Options
from ..runtime.utils.console import ask, ask_yes_no, confirm, say
from ..runtime.utils.errors import LastwordError
from ..runtime.utils.home import Home
from . import settings, validation

_VOICE_URL = "https://api.openai.com/v1"
_VOICE_EXAMPLE = f"""
# For voice notes, an OpenAI-compatible transcription endpoint:
# [voice]
# url = "{_VOICE_URL}"
# api_key = "sk-..."
"""


@dataclass(kw_only=True)
class Wizard(Generic[Options]):
    """One run of `lastword init`. The channel's descriptor drives it, in this order:

    with wizard.editing_config():
        options = wizard.from_environment(answers)
        wizard.ask_workspace()
        wizard.offer_voice()
        wizard.write_config(values)
    wizard.log_agent_in()
    wizard.finish(how_to_write)
    """

    channel: ChannelDescriptor[Options]
    home: Home
    flags: Mapping[str, str]  # those of the channel's `init_flags` that were given
    owner: str | None
    workspace: str | None
    agent: str | None
    profile: str | None
    force: bool
    set_up_agent: Callable[[str], None]  # takes the agent's name
    offer_service: Callable[[], bool]  # returns whether the bot now runs as a service
    _is_extending: bool = field(default=False, init=False)
    _settings: settings.Settings = field(init=False)
    _agent_section: dict[str, str] = field(init=False)
    _voice_section: dict[str, str] = field(default_factory=dict, init=False)

    def parse(self, values: Mapping[str, Any]) -> Options:
        """Validate answers as the channel's section. Raises `LastwordError`."""
        return self._section_of(settings.parse(**{self.channel.name: values}))

    def from_environment(self, values: Mapping[str, Any] | None = None) -> Options:
        """Return the channel's section, with environment variables overriding `values`."""
        self._settings = settings.from_environment(**{self.channel.name: dict(values or {})})
        return self._section_of(self._settings)

    @contextmanager
    def editing_config(self, *, may_extend: bool = False) -> Iterator[None]:
        """Lock the home against a running bot, and get consent to replace an existing config.

        With `may_extend`, a config that lacks the channel's section only gains that section,
        unless `--force` is given. The workspace and the agent's login are then left alone.
        """
        config, name = self.home.config, self.channel.name
        with self.home.locked():
            if may_extend and not self.force and (existing := settings.read(config)):
                self._is_extending = name not in existing
            if self._is_extending and (self.workspace or self.agent or self.profile):
                raise LastwordError(
                    f"{config} exists, and only gains [{name}]. "
                    "Leave out --workspace, --agent and --profile, or give --force to replace it."
                )
            if config.exists() and not (self.force or self._is_extending):
                confirm(f"{config} exists. Replace it?", instead="Give --force to replace it.")
            yield

    def ask_workspace(self) -> None:
        """Ask where the agent should work, unless the flags or the variables settle that."""
        if self._is_extending:
            return
        self._agent_section = {"name": str(self.agent)} if self.agent else {}
        if self._is_assistant:
            if self.workspace:
                raise LastwordError("An assistant works in no folder. Leave out --workspace.")
            self._agent_section["profile"] = "assistant"
            return
        hidden = Sandbox(self._settings, self.home, os.environ).policy.hidden
        default = str(Path.cwd()) if Path(".git").exists() else ""

        def parse(answer: str) -> Path:
            folder = settings.parse(agent={"workspace": answer or default}).agent.workspace
            assert folder
            validation.check_workspace(folder, hidden, "name another")
            return folder

        if given := self.workspace or self._settings.agent.workspace:
            folder = parse(str(given))
        else:
            hint = f" [{default}]" if default else ""
            question = f"Which folder should the agent work in?{hint}"
            folder = ask(question, parse, instead="Give --workspace.")
        self._agent_section["workspace"] = str(folder)

    def offer_voice(self) -> None:
        """Offer to set up voice notes, except to a script that pipes input or gives --owner."""
        if self._is_extending or self._settings.voice or self.owner or not sys.stdin.isatty():
            return
        instead = "Give --owner to skip it."
        question = "Set up voice notes? They need OpenAI's API or a server like it."
        if not ask_yes_no(question, instead=instead):
            return

        def parse_url(answer: str) -> str:
            settings.parse(voice={"url": answer or _VOICE_URL})
            return answer or _VOICE_URL

        def parse_key(answer: str) -> dict[str, str]:
            if not answer and url == _VOICE_URL:
                say("OpenAI needs a key, so voice notes stay off. config.toml has an example.")
                return {}
            section = {"url": url, "api_key": answer} if answer else {"url": url}
            settings.parse(voice=section)
            return section

        url = ask(f"The transcription endpoint? [{_VOICE_URL}]", parse_url, instead=instead)
        question = "Its API key, if it needs one (not shown):"
        self._voice_section = ask(question, parse_key, instead=instead, secret=True)

    def write_config(
        self, values: Mapping[str, Any], comments: Mapping[str, str] | None = None
    ) -> None:
        """Write config.toml with `values` as the channel's section, leaving out those of None.

        `comments` maps a key to the comment that goes above it.
        """
        section = tomlkit.table()
        for key, value in values.items():
            if comments and key in comments:
                section.add(tomlkit.comment(comments[key]))
            if value is not None:
                section.add(key, value)
        if self._is_extending:
            existing = self.home.config.read_text("utf-8-sig").rstrip()
            text = f"{existing}\n\n{tomlkit.dumps({self.channel.name: section})}"
        else:
            sections = {self.channel.name: section, "agent": self._agent_section}
            if self._voice_section:
                text = tomlkit.dumps(sections | {"voice": self._voice_section})
            else:
                text = tomlkit.dumps(sections) + _VOICE_EXAMPLE
        _replace_file(self.home.config, text)

    def log_agent_in(self) -> None:
        """Run the default agent's set-up step, such as Codex's login."""
        if not self._is_extending:
            self.set_up_agent(self.agent or self._settings.agent.name)

    def finish(self, how_to_write: str) -> None:
        """Offer to run the bot as a service, and say what to do next."""
        if self._is_assistant:
            # An assistant is of little use without its own tools, which `init` does not know.
            say(f"Ready. Start your bot with `lastword run --app MODULE:NAME`, and {how_to_write}")
        elif self.offer_service():
            say(f"Ready. Now {how_to_write}")
        else:
            say(f"Ready. Start the bot with `lastword run`, and {how_to_write}")

    @property
    def _is_assistant(self) -> bool:
        return (self.profile or self._settings.agent.profile) == "assistant"

    def _section_of(self, parsed: settings.Settings) -> Options:
        options: Options = getattr(parsed, self.channel.name)
        return options


def _replace_file(config: Path, text: str) -> None:
    """Write the config atomically and with mode 0600, keeping the old one under a new name."""
    try:
        with tempfile.NamedTemporaryFile(dir=config.parent, delete=False) as draft:
            draft.write(text.encode())
        if config.exists():
            names = (config.with_suffix(f".old{number}.toml") for number in count(1))
            old = config.rename(next(name for name in names if not name.exists()))
            say(f"The old config is now {old}.")
        Path(draft.name).replace(config)
    except OSError as error:
        raise LastwordError(f"Cannot write {config}: {error.strerror}.") from None
    say(f"Wrote {config}.")
