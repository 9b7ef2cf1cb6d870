"""Defines the sections of config.toml that the engine reads, and the field types they share.

docs/reference/settings.md describes each setting.
"""

import re
from datetime import tzinfo
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    SecretStr,
    model_validator,
)

from .types.messages import CHANNEL_NAME, Address, Role
from .utils import secrets, times


def _folder(path: Any) -> Path:
    if not (isinstance(path, str | Path) and str(path).strip()):
        raise ValueError('must name a folder, such as "~/src/app"')
    try:
        return Path(str(path).strip()).expanduser().resolve()
    except RuntimeError:
        raise ValueError("starts with an unknown ~user, or leads round a loop of links") from None


def _secret(value: Any) -> Any:
    """Register the value as a secret, so that it is masked from now on."""
    if isinstance(value, str | int):
        value = str(value).strip()
        secrets.hide(value)
    return value


def _variables(values: Any) -> Any:
    """Convert a table's values to text, and register those that look like secrets."""
    if isinstance(values, dict):
        values = {
            name: str(value).strip() if isinstance(value, str | int) else value
            for name, value in values.items()
        }
        for name, value in values.items():
            secrets.hide_setting(str(name), str(value))
    return values


def _headers(values: dict[str, SecretStr]) -> dict[str, SecretStr]:
    """Register the last word of each secret header too, which is the token in "Bearer TOKEN"."""
    for name, value in values.items():
        secrets.hide_setting(name, value.get_secret_value().rpartition(" ")[2])
    return values


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise ValueError('must list names of variables, such as "GH_TOKEN"')
    return name


def _host(entry: str) -> str:
    """Return the entry as the proxy spells a host: in lower case and ASCII, with no final dot."""
    match = re.fullmatch(r"(\*\.)?([\w.-]+?)\.?(:\d{1,5})?", entry.lower())
    if not match:
        raise ValueError(
            'must list hosts with no scheme or path, such as "api.example.org", '
            '"*.example.org" or "localhost:5432"'
        )
    wildcard, name, port = match.groups("")
    if name in ("localhost", "127.0.0.1"):
        if not port:
            raise ValueError('must name a port of this machine, such as "localhost:5432"')
        name = "localhost"
    return f"{wildcard}{name.encode('idna').decode()}{port}"


def _zone(name: str) -> str:
    return times.named_zone(name).key


def _person(value: Any) -> str:
    if not re.fullmatch(rf"{CHANNEL_NAME.pattern}:\S+", person := str(value).strip()):
        raise ValueError('must list people as "CHANNEL:ID". /people shows their ids')
    return person


def _url(text: str) -> str:
    if not text.startswith(("http://", "https://")):
        raise ValueError("must start with http:// or https://")
    return text


Folder = Annotated[Path, BeforeValidator(_folder)]
Secret = Annotated[SecretStr, BeforeValidator(_secret)]
Variables = Annotated[dict[str, SecretStr], BeforeValidator(_variables)]
Url = Annotated[str, AfterValidator(_url)]
PersonId = Annotated[str, BeforeValidator(_person)]
Target = Annotated[Address, PlainValidator(lambda value: Address.parse(str(value)))]


class Section(BaseModel):
    """The base of every section of the settings. It is immutable, and refuses unknown keys."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, str_strip_whitespace=True, defer_build=True
    )


class DeliveryMode(StrEnum):
    """Whether only the message tool reaches the chat, or the model's closing text does too."""

    MESSAGE_TOOL_ONLY = "message_tool_only"
    AUTOMATIC = "automatic"


class AgentOptions(Section):
    name: str
    profile: Literal["coding", "assistant"] = "coding"
    workspace: Folder | None = None
    instructions: str = ""
    delivery: DeliveryMode = DeliveryMode.MESSAGE_TOOL_ONLY
    omitted_final: Literal["final", "progress"] = "final"
    while_busy: Literal["steer", "queue"] = "steer"
    sandbox: Literal["workspace", "read-only", "off"] = "workspace"
    network: bool = False
    hosts: tuple[Annotated[str, AfterValidator(_host)], ...] = ()
    readable: tuple[Folder, ...] = ()
    writable: tuple[Folder, ...] = ()
    pass_env: tuple[Annotated[str, AfterValidator(_variable_name)], ...] = ()
    stall_timeout_s: float = Field(600, gt=0)
    approval_timeout_s: float = Field(3600, gt=0)
    status_after_s: float = Field(5, gt=0)
    prompts: Folder | None = None
    timezone: Annotated[str, AfterValidator(_zone)] | None = None

    @property
    def is_assistant(self) -> bool:
        """Whether the model has only the bot's own tools: no shell and no files."""
        return self.profile == "assistant"

    @property
    def zone(self) -> tzinfo:
        return times.named_zone(self.timezone) if self.timezone else times.machine_zone()


class AccessOptions(Section):
    owners: tuple[PersonId, ...] = ()
    guests: tuple[PersonId, ...] = ()
    tokens_per_day: int | None = Field(None, gt=0)
    # The rest are about visitors, who are the people that only `open` lets in.
    open: bool = False
    messages_per_hour: int = Field(60, gt=0)
    visitor_tokens_per_day: int = Field(250_000, gt=0)
    open_tokens_per_day: int = Field(5_000_000, gt=0)
    visitor_file_bytes: int = Field(5_000_000, ge=0)
    visitor_turns: int = Field(8, gt=0)

    @model_validator(mode="after")
    def _refuse_two_roles(self) -> Self:
        for person in {*self.owners} & {*self.guests}:
            raise ValueError(f"{person} is among both the owners and the guests")
        return self


class EventOptions(Section):
    turns_per_hour: int = Field(60, gt=0)


class VoiceOptions(Section):
    url: Url
    model: str | None = None
    api_key: Secret | None = None


class SourceOptions(Section):
    command: str | None = None
    args: tuple[str, ...] = ()
    env: Variables = {}
    cwd: Folder | None = None
    url: Url | None = None
    headers: Annotated[Variables, AfterValidator(_headers)] = {}
    target: Target | None = None
    surface_notifications: bool = False
    role: Role = Role.MEMBER

    @model_validator(mode="after")
    def _require_one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("set either command or url")
        return self


class ScheduleOptions(Section):
    cron: str
    timezone: str = "UTC"
    target: Target | None = None
    prompt: str = Field(min_length=1)
