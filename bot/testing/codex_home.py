"""Writes a `CODEX_HOME` that points Codex at the scripted model and at nothing else."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any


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
    (path / "config.toml").write_text(toml(merged(codex_config(model_url), config or {})), "utf-8")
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


def toml(table: Mapping[str, Any]) -> str:
    return "".join(f"{pair}\n" for pair in _pairs(table))


def _pairs(table: Mapping[str, Any]) -> Iterator[str]:
    return (f"{_value(key)} = {_value(value)}" for key, value in table.items())


def _value(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(_pairs(value)) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_value, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=str)
