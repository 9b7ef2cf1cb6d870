"""Defines the `[telegram]` section of the settings."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, SecretStr
from pydantic_settings import NoDecode

from ...runtime.config import Secret, Section, Url
from ...runtime.utils import proxy
from ..allowlist import split_ids


def _parse_id(value: Any, *, group: bool) -> int:
    pattern, example = (r"-\d+", "-1001234567890") if group else (r"\d+", "123456789")
    if not re.fullmatch(pattern, str(value).strip()):
        raise ValueError(
            f"each id is a number such as {example}. Write to the bot, and its log gives the id"
        )
    return int(value)


UserId = Annotated[int, BeforeValidator(lambda value: _parse_id(value, group=False))]
GroupId = Annotated[int, BeforeValidator(lambda value: _parse_id(value, group=True))]


def _check_proxy(address: SecretStr) -> SecretStr:
    """Validate the proxy's URL. Only its password is masked, so that errors can name the proxy."""
    proxy.parse(address.get_secret_value())
    return address


class TelegramOptions(Section):
    token: Secret | None = None
    api_url: Url = "https://api.telegram.org"
    proxy: Annotated[SecretStr, AfterValidator(_check_proxy)] | None = None
    allow_users: Annotated[tuple[UserId, ...], NoDecode, BeforeValidator(split_ids)] = ()
    allow_groups: Annotated[tuple[GroupId, ...], NoDecode, BeforeValidator(split_ids)] = ()
    hear_everything: bool = False
    webhook_url: Url | None = None
