"""How a running bot's settings differ from those in the file."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel, SecretStr

from ..runtime.utils.home import Home
from .settings import Settings

Digests = Mapping[str, str]  # of each setting's value, by the setting's name

PROMPTS = "prompts"  # stands for the text of the files in `agent.prompts`


def digests(settings: Settings) -> dict[str, str]:
    files = sorted(settings.agent.prompts.glob("*.md")) if settings.agent.prompts else []
    texts = [(each.name, each.read_bytes()) for each in files]
    return {
        name: hashlib.sha256(json.dumps(value, default=_plain, sort_keys=True).encode()).hexdigest()
        for name, value in (*_each_setting(settings), (PROMPTS, texts))
    }


def between(ours: Digests, theirs: Digests) -> list[str]:
    return sorted(name for name in {*ours, *theirs} if ours.get(name) != theirs.get(name))


def publish(home: Home, running: Digests) -> None:
    """For `doctor`. Not in the database, since a password can be guessed from its digest."""
    draft = home.running.with_suffix(".new")
    draft.touch(0o600)
    draft.write_text(json.dumps(running))
    draft.replace(home.running)


def published(home: Home) -> Digests | None:
    """None unless a bot is running."""
    try:
        return json.loads(home.running.read_text()) if home.wake_bot() else None
    except FileNotFoundError:
        return None


def _each_setting(settings: Settings) -> Iterator[tuple[str, Any]]:
    """A section that is off has none."""
    for section, values in settings:
        for key, value in dict(values or {}).items():
            yield f"{section}.{key}", value


def _plain(value: object) -> object:
    if isinstance(value, SecretStr):
        return value.get_secret_value()
    return dict(value) if isinstance(value, BaseModel) else str(value)
