"""Defines the `[matrix]` section of the settings."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, model_validator
from pydantic_settings import NoDecode

from ...runtime.config import Secret, Section, Url
from ..allowlist import split_ids


def _parse_id(text: str, *, room: bool = False) -> str:
    if room and not re.fullmatch(r"![!-.0-~]{1,254}", text.strip()):
        raise ValueError(
            "each is a room's id, which starts with !. Invite the bot, and its log has it"
        )
    if not room and not re.fullmatch(r"@[!-.0-9;-~]{1,200}:[\w.:\[\]-]{1,54}", text.strip()):
        raise ValueError("a Matrix id has the form @name:example.org")
    return text.strip()


MatrixUser = Annotated[str, AfterValidator(_parse_id)]
MatrixRoom = Annotated[str, AfterValidator(lambda text: _parse_id(text, room=True))]


class MatrixOptions(Section):
    homeserver: Url
    user: MatrixUser
    password: Secret | None = None
    allow_users: Annotated[tuple[MatrixUser, ...], NoDecode, BeforeValidator(split_ids)] = ()
    allow_rooms: Annotated[tuple[MatrixRoom, ...], NoDecode, BeforeValidator(split_ids)] = ()

    @model_validator(mode="after")
    def _has_its_own_account(self) -> Self:
        if self.user in self.allow_users:
            raise ValueError("user is in allow_users. The bot needs an account of its own")
        return self
