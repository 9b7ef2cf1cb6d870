"""Finds the settings that differ between a running bot and config.toml, by their digests."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel, SecretStr

from ..runtime.utils.home import Home, replace_private_file
from .settings import Settings

Digests = Mapping[str, str]  # a hash of each setting's value, by a name such as "agent.workspace"

PROMPTS = "prompts"  # the name under which the text of the files in `agent.prompts` is hashed


def digests(settings: Settings) -> dict[str, str]:
    """Return a digest of each setting, and one of the prompt overrides' text."""
    files = sorted(settings.agent.prompts.glob("*.md")) if settings.agent.prompts else []
    prompts = [(file.name, file.read_bytes()) for file in files]
    values = dict(_flatten(settings)) | {PROMPTS: prompts}
    if settings.agent.is_assistant:  # The running bot replaces this setting with its own folder.
        del values["agent.workspace"]
    return {name: _digest(value) for name, value in values.items()}


def changed_names(old: Digests, new: Digests) -> list[str]:
    """Return the names of the settings that were changed, added or removed."""
    return sorted(name for name in {*old, *new} if old.get(name) != new.get(name))


def publish(home: Home, running: Digests) -> None:
    """Write the running bot's digests to a private file, for `lastword doctor` to compare.

    They stay out of the database, because a password can be guessed from its digest.
    """
    replace_private_file(home.running, json.dumps(running).encode())


def read_published(home: Home) -> Digests | None:
    """Return the digests of the running bot's settings, or None if no bot is running."""
    try:
        return json.loads(home.running.read_text()) if home.wake_bot() else None
    except FileNotFoundError:
        return None


def _flatten(settings: Settings) -> Iterator[tuple[str, Any]]:
    """Yield each setting's dotted name and value. A section that is off yields nothing."""
    for section, values in settings:
        for key, value in dict(values or {}).items():
            yield f"{section}.{key}", value


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, default=_to_json, sort_keys=True).encode()).hexdigest()


def _to_json(value: object) -> object:
    if isinstance(value, SecretStr):
        return value.get_secret_value()
    return dict(value) if isinstance(value, BaseModel) else str(value)
