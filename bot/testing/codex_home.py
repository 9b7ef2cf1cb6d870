"""Writes a `CODEX_HOME` that points Codex at the scripted model and at nothing else."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomlkit


def codex_config(model_url: str) -> dict[str, Any]:
    """Return Codex's settings for the scripted model.

    Settings that Lastword passes to Codex are left out, so that tests notice if it stops doing so.
    """
    return {
        "model": "mock-model",
        "model_provider": "mock",
        "check_for_update_on_startup": False,
        "model_providers": {
            "mock": {
                "name": "mock",
                "base_url": model_url,
                "wire_api": "responses",
                "request_max_retries": 0,
                "stream_max_retries": 0,
            }
        },
        "analytics": {"enabled": False},
        "feedback": {"enabled": False},
        "features": {"plugins": False, "apps": False},
    }


def write_codex_home(path: Path, model_url: str, config: Mapping[str, Any] | None = None) -> Path:
    """Write Codex's `config.toml` in `path`, with `config` overriding the kit's settings.

    `{"model": None}` selects Codex's default model.
    """
    path.mkdir(parents=True, exist_ok=True)
    write_toml(path / "config.toml", merged(codex_config(model_url), config or {}))
    return path


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` with `changes` merged in recursively. A value of None removes its key."""
    result = dict(base)
    for key, value in changes.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, Mapping):
            result[key] = merged(result.get(key) or {}, value)
        else:
            result[key] = value
    return result


def write_toml(path: Path, settings: Mapping[str, Any]) -> None:
    """Write settings as TOML, converting values such as paths to strings."""
    plain = json.loads(json.dumps(settings, default=str))
    path.write_text(tomlkit.dumps(plain), "utf-8")
