"""Defines `Settings`, reads it from config.toml and the environment, and explains mistakes."""

import difflib
import os
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, get_args

from pydantic import (
    BaseModel,
    Field,
    ModelWrapValidatorHandler,
    ValidationError,
    create_model,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails
from pydantic_settings import (
    BaseSettings,
    InitSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from ..registry import (
    CHANNELS,
    DEFAULT_AGENT,
    DEFAULT_CHANNEL,
    agent_descriptors,
    channel_descriptors,
)
from ..runtime.config import (
    AccessOptions,
    AgentOptions,
    EventOptions,
    Folder,
    ScheduleOptions,
    Secret,
    Section,
    SourceOptions,
    VoiceOptions,
)
from ..runtime.utils.errors import LastwordError
from ..runtime.workers.config import WorkerOptions


def is_bot_variable(name: str) -> bool:
    """Return whether an environment variable configures the bot, so no other program may see it."""
    return name.upper().startswith("LASTWORD_") or any(
        name in channel.variables for channel in channel_descriptors().values()
    )


class AgentSettings(AgentOptions):
    """The `[agent]` section, with the default and the check that only the application knows."""

    name: str = DEFAULT_AGENT

    @field_validator("pass_env")
    @classmethod
    def _refuse_bot_variables(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in filter(is_bot_variable, names):
            raise ValueError(f"{name} is the bot's own, and no command may see it")
        return names


class HttpOptions(Section):
    port: int = Field(ge=1, le=65535)
    host: str = "127.0.0.1"
    token: Secret | None = None


class StoreOptions(Section):
    retention_days: float | None = Field(None, gt=0)


class LogOptions(Section):
    level: Literal["debug", "info", "warning", "error"] = "info"
    format: Literal["text", "json"] = "text"


def _registered_sections() -> dict[str, Any]:
    """Return a pydantic field for each section that a built-in channel or agent declares."""
    fields: dict[str, Any] = {}
    for name, channel in channel_descriptors().items():
        section = channel.options_type
        if name == DEFAULT_CHANNEL:
            fields[name] = (section, Field(default_factory=section))
        else:
            fields[name] = (section | None, None)
    for agent in agent_descriptors().values():
        for name, section in agent.sections.items():
            fields[name] = (section, Field(default_factory=section))
    return fields


if TYPE_CHECKING:

    class _RegisteredSections(Section):
        """A type checker cannot follow `create_model`, so it is shown no fields."""

else:
    _RegisteredSections = create_model(
        "_RegisteredSections", __base__=Section, **_registered_sections()
    )


class Settings(_RegisteredSections):
    """All of a bot's settings, with one attribute for each section of config.toml.

    The sections of the built-in channels and agents, such as `telegram`, come from the registry.
    """

    agent: AgentSettings = Field(default_factory=AgentSettings)
    access: AccessOptions = Field(default_factory=AccessOptions)
    agents: dict[str, dict[str, Any]] = Field(default_factory=dict)
    projects: dict[str, Folder] = Field(default_factory=dict)
    voice: VoiceOptions | None = None
    http: HttpOptions | None = None
    workers: WorkerOptions | None = None
    events: EventOptions = Field(default_factory=EventOptions)
    sources: dict[str, SourceOptions] = Field(default_factory=dict)
    schedules: dict[str, ScheduleOptions] = Field(default_factory=dict)
    store: StoreOptions = Field(default_factory=StoreOptions)
    log: LogOptions = Field(default_factory=LogOptions)
    _unresolved_folders: tuple[tuple[str, Path], ...] = ()

    @model_validator(mode="wrap")
    @classmethod
    def _keep_unresolved_folders(
        cls, values: Any, validate: ModelWrapValidatorHandler[Self]
    ) -> Self:
        settings = validate(values)
        if isinstance(values, dict):
            agent = dict(values.get("agent", {}))
            paths = [(f"agent.{key}", agent.get(key)) for key in ("workspace", "prompts")]
            for key in ("readable", "writable"):
                paths += [(f"agent.{key}", folder) for folder in agent.get(key, ())]
            paths += [(f"projects.{key}", path) for key, path in values.get("projects", {}).items()]
            settings._unresolved_folders = tuple(
                (key, Path(str(path).strip()).expanduser().absolute())
                for key, path in paths
                if path
            )
        return settings

    @property
    def unresolved_folders(self) -> tuple[tuple[str, Path], ...]:
        """Return each folder setting's name and its path as written, before links are followed."""
        return self._unresolved_folders

    def channel_sections(self) -> dict[str, Section]:
        """Return the built-in channels' sections by name. The default channel always has one."""
        return {name: section for name in CHANNELS if (section := getattr(self, name))}

    def configured_channels(self) -> list[str]:
        """Return the names of the built-in channels that the user has turned on with a section."""
        return [
            name
            for name, section in self.channel_sections().items()
            if name != DEFAULT_CHANNEL or section.model_fields_set
        ]


class _SettingsWithEnvironment(BaseSettings, Settings):
    """Lets `LASTWORD_SECTION__KEY` variables override the values that it is given."""

    model_config = SettingsConfigDict(
        env_prefix="LASTWORD_", env_nested_delimiter="__", env_ignore_empty=True
    )

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings


def _with_overrides(overrides: Mapping[str, Any]) -> type[_SettingsWithEnvironment]:
    """Return a settings class in which `overrides` outrank every other source, key by key."""

    class Overridden(_SettingsWithEnvironment):
        @classmethod
        def settings_customise_sources(
            cls, settings_cls: type[BaseSettings], *args: Any, **sources: Any
        ) -> tuple[PydanticBaseSettingsSource, ...]:
            others = super().settings_customise_sources(settings_cls, *args, **sources)
            return InitSettingsSource(settings_cls, dict(overrides)), *others

    return Overridden


def load(config: Path, overrides: Mapping[str, Any] | None = None) -> Settings:
    """Return the settings in a file, which may be absent, overridden by the environment.

    `overrides` outrank both.
    """
    if not overrides:
        return _apply_environment(read(config), f"In {config} or the environment")
    where = f"In {config}, the environment or the bot's overrides"
    return _apply_environment(read(config), where, _with_overrides(overrides))


def from_environment(**values: Any) -> Settings:
    """Return the settings in `values`, overridden by the environment. No file is read."""
    return _apply_environment(values, "In the environment")


def parse(**values: Any) -> Settings:
    """Validate values from code, flags or answers by the file's rules, ignoring the environment."""
    try:
        return Settings(**values)
    except ValidationError as error:
        raise LastwordError(_describe_errors(error)) from None


def read(config: Path) -> dict[str, Any]:
    """Return the TOML file's contents without validating them, or nothing if it is absent."""
    try:
        return tomllib.loads(config.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise LastwordError(f"Cannot read {config}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise LastwordError(f"{config} is not UTF-8 at line {line}. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:  # The line is not quoted, since it may hold a secret.
        raise LastwordError(
            f"{config} is not valid TOML: {error}.\n"
            'Retype or remove that line. It needs plain spaces and straight quotes: key = "text".'
        ) from None


def _apply_environment(
    values: dict[str, Any], where: str, kind: type[Settings] = _SettingsWithEnvironment
) -> Settings:
    for key in values:  # pydantic-settings would take `_env_file` for an option of its own.
        if key not in Settings.model_fields:
            raise LastwordError(f"{where}: {_describe_unknown_key([key])}")
    for name, channel in channel_descriptors().items():
        for variable, key in channel.variables.items():
            value = os.environ.get(variable, "").strip()
            if value and isinstance(section := values.setdefault(name, {}), dict):
                section[key] = value
    _refuse_misspelt_variables()
    try:
        return kind(**values)
    except ValidationError as error:
        raise LastwordError(f"{where}: {_describe_errors(error)}") from None
    except SettingsError as error:
        raise LastwordError(f"In the environment: {error}. Write lists as JSON.") from None


def _refuse_misspelt_variables() -> None:
    """Raise for a variable whose section is misspelt, which pydantic-settings would ignore."""
    for name in os.environ:
        section, nested, _ = name.removeprefix("LASTWORD_").lower().partition("__")
        if not name.startswith("LASTWORD_") or section in Settings.model_fields:
            continue
        if section.partition("_")[0] in Settings.model_fields:
            meant = "LASTWORD_" + name.removeprefix("LASTWORD_").replace("_", "__", 1)
            raise LastwordError(f"In the environment, {name} is unknown. Did you mean {meant}?")
        if nested:
            raise LastwordError(f"In the environment, {name}: {_describe_unknown_key([section])}")


def _describe_errors(error: ValidationError) -> str:
    """Describe the first two errors. Unknown keys come first, since they often cause the rest."""
    errors = sorted(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
    return "\n".join(map(_describe_error, errors[:2]))


def _describe_error(error: ErrorDetails) -> str:
    """Describe one error without quoting the value, which may be a secret."""
    path = [step for step in error["loc"] if isinstance(step, str)]
    if error["type"] == "extra_forbidden":
        return _describe_unknown_key(path)
    return f"{'.'.join(path)}: {error['msg'].removeprefix('Value error, ')}."


def _describe_unknown_key(path: Sequence[str]) -> str:
    """Name an unknown key, and suggest a similar one or the same one in another section."""
    *parents, key = path
    siblings = list(_section_type(parents).model_fields)
    similar = [".".join([*parents, name]) for name in difflib.get_close_matches(key, siblings, 1)]
    elsewhere = [
        f"{name}.{key}"
        for name in Settings.model_fields
        if key in _section_type([name]).model_fields
    ]
    # A key at the top level most likely lacks its section's heading.
    guesses = similar + elsewhere if parents else elsewhere + similar
    hint = f"Did you mean {guesses[0]}?" if guesses else f"Known here: {', '.join(siblings)}."
    return f"unknown key {'.'.join(path)}. {hint}"


def _section_type(path: Sequence[str]) -> type[BaseModel]:
    """Return the model that defines the keys under this path."""
    if not path:
        return Settings
    annotation = Settings.model_fields[path[0]].annotation
    for candidate in (annotation, *get_args(annotation)):
        if isinstance(candidate, type) and issubclass(candidate, Section):
            return candidate
    return Section
