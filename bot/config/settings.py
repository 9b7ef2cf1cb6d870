"""Reads `config.toml` and the environment, and says plainly what is wrong with them."""

import difflib
import os
import re
import tomllib
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self, get_args

from pydantic import (
    BaseModel,
    Field,
    ModelWrapValidatorHandler,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails
from pydantic_settings import (
    BaseSettings,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from ..channels.matrix.config import MatrixOptions
from ..channels.telegram.config import TelegramOptions
from ..runtime.agents.codex.config import CodexOptions
from ..runtime.config import (
    AccessOptions,
    AgentOptions,
    EventOptions,
    Folder,
    RelayOptions,
    ScheduleOptions,
    Secret,
    Section,
    SourceOptions,
    VoiceOptions,
)
from ..runtime.utils.errors import LastwordError
from ..runtime.workers.config import WorkerOptions


def is_own_variable(name: str) -> bool:
    """No other program sees these."""
    return name.upper().startswith("LASTWORD_") or name == "TELEGRAM_BOT_TOKEN"


class AgentSettings(AgentOptions):
    name: str = "codex"

    @field_validator("pass_env")
    @classmethod
    def _none_of_ours(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in filter(is_own_variable, names):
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


class Settings(Section):
    telegram: TelegramOptions = Field(default_factory=TelegramOptions)
    matrix: MatrixOptions | None = None
    agent: AgentSettings = Field(default_factory=AgentSettings)
    access: AccessOptions = Field(default_factory=AccessOptions)
    codex: CodexOptions = Field(default_factory=CodexOptions)
    agents: dict[str, dict[str, Any]] = Field(default_factory=dict)
    projects: dict[str, Folder] = Field(default_factory=dict)
    voice: VoiceOptions | None = None
    http: HttpOptions | None = None
    workers: WorkerOptions | None = None
    events: EventOptions = Field(default_factory=EventOptions)
    sources: dict[str, SourceOptions] = Field(default_factory=dict)
    schedules: dict[str, ScheduleOptions] = Field(default_factory=dict)
    relay: RelayOptions = Field(default_factory=RelayOptions)
    store: StoreOptions = Field(default_factory=StoreOptions)
    log: LogOptions = Field(default_factory=LogOptions)
    _written: tuple[tuple[str, Path], ...] = ()

    @model_validator(mode="wrap")
    @classmethod
    def _keep_written(cls, values: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        settings = validate(values)
        if isinstance(values, dict):
            agent = dict(values.get("agent", {}))
            paths = [(f"agent.{key}", agent.get(key)) for key in ("workspace", "prompts")]
            for key in ("readable", "writable"):
                paths += [(f"agent.{key}", folder) for folder in agent.get(key, ())]
            paths += [(f"projects.{key}", each) for key, each in values.get("projects", {}).items()]
            settings._written = tuple(
                (key, Path(str(each).strip()).expanduser().absolute())
                for key, each in paths
                if each
            )
        return settings

    @property
    def folders_as_written(self) -> tuple[tuple[str, Path], ...]:
        """Each with its setting's name. In the settings themselves, links have been followed."""
        return self._written

    @property
    def further_channels(self) -> tuple[str, ...]:
        """Those that only a section turns on. No source of events may then go by their name."""
        return ("matrix",) if self.matrix else ()


class _WithEnvironment(BaseSettings, Settings):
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


def load(config: Path) -> Settings:
    """The file, which may be absent, under the environment."""
    return _under_environment(read(config), f"In {config} or the environment")


def from_environment(**values: Any) -> Settings:
    return _under_environment(values, "In the environment")


def parse(**values: Any) -> Settings:
    """What a flag or an answer gives, by the same rules as the file."""
    try:
        return Settings(**values)
    except ValidationError as error:
        raise LastwordError(_problems(error)) from None


def _under_environment(values: dict[str, Any], where: str) -> Settings:
    for key in values:  # pydantic-settings would take `_env_file` for an option of its own
        if key not in Settings.model_fields:
            raise LastwordError(f"{where}: {_unknown([key])}")
    if token := os.environ.get("TELEGRAM_BOT_TOKEN", "").strip():
        section = values.setdefault("telegram", {})
        if isinstance(section, dict):
            section["token"] = token
    _check_environment()
    try:
        return _WithEnvironment(**values)
    except ValidationError as error:
        raise LastwordError(f"{where}: {_problems(error)}") from None
    except SettingsError as error:
        raise LastwordError(f"In the environment: {error}. Write lists as JSON.") from None


def read(config: Path) -> dict[str, Any]:
    try:
        text = config.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        return {}
    except UnicodeDecodeError:
        raise LastwordError(f"{config} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise LastwordError(f"Cannot read {config}: {error.strerror}.") from None
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise LastwordError(f"{config} is not valid TOML: {error}.\n{_fix(text, error)}") from None


def _fix(text: str, error: tomllib.TOMLDecodeError) -> str:
    """Names what pasting leaves behind, which may not show. The line itself may hold a secret."""
    if place := re.search(r"line (\d+), column (\d+)", str(error)):
        rest = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :]
        if rest.startswith("```"):
            return "Remove the ``` lines, which came with a paste."
        if not rest[:1].isascii():
            name = unicodedata.name(rest[0], "character").lower()
            return f"That is a {name}. Retype the line with plain spaces and straight quotes."
    return 'Fix that line. Text needs straight quotes, as in token = "123:abc".'


def _check_environment() -> None:
    """pydantic-settings passes over a variable whose section is misspelt."""
    for name in os.environ:
        section, nested, _ = name.removeprefix("LASTWORD_").lower().partition("__")
        if not name.startswith("LASTWORD_") or section in Settings.model_fields:
            continue
        if section.partition("_")[0] in Settings.model_fields:
            meant = "LASTWORD_" + name.removeprefix("LASTWORD_").replace("_", "__", 1)
            raise LastwordError(f"In the environment, {name} is unknown. Did you mean {meant}?")
        if nested:
            raise LastwordError(f"In the environment, {name}: {_unknown([section])}")


def _problems(error: ValidationError) -> str:
    errors = sorted(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    return "\n".join(_explain(each) for each in errors[:2])


def _explain(error: ErrorDetails) -> str:
    """Never quotes the value, which may be a secret."""
    path = [step for step in error["loc"] if isinstance(step, str)]
    if error["type"] == "extra_forbidden":
        return _unknown(path)
    return f"{'.'.join(path)}: {error['msg'].removeprefix('Value error, ')}."


def _unknown(path: Sequence[str]) -> str:
    *parents, key = path
    siblings = list(_section_at(parents).model_fields)
    near = [".".join([*parents, name]) for name in difflib.get_close_matches(key, siblings, 1)]
    elsewhere = [
        f"{name}.{key}" for name in Settings.model_fields if key in _section_at([name]).model_fields
    ]
    guesses = near + elsewhere if parents else elsewhere + near  # a heading may be missing
    hint = f"Did you mean {guesses[0]}?" if guesses else f"Known here: {', '.join(siblings)}."
    return f"unknown key {'.'.join(path)}. {hint}"


def _section_at(path: Sequence[str]) -> type[BaseModel]:
    if not path:
        return Settings
    annotation = Settings.model_fields[path[0]].annotation
    kinds = (annotation, *get_args(annotation))
    return next((k for k in kinds if isinstance(k, type) and issubclass(k, Section)), Section)
