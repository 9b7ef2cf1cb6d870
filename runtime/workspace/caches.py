"""Gives package managers and compilers caches of the agent's own. It could poison the user's."""

import os
from collections.abc import Mapping
from pathlib import Path

# Most tools follow the first. The others do not, or the user may have pointed them elsewhere.
_FOLDERS = {
    "XDG_CACHE_HOME": "",
    "UV_CACHE_DIR": "uv",
    "UV_TOOL_DIR": "uv-tools",
    "PIP_CACHE_DIR": "pip",
    "npm_config_cache": "npm",
    "NPM_CONFIG_CACHE": "npm",
    "YARN_CACHE_FOLDER": "yarn",
    "YARN_GLOBAL_FOLDER": "yarn-berry",
    "BUN_INSTALL_CACHE_DIR": "bun",
    "DENO_DIR": "deno",
    "CARGO_HOME": "cargo",
    "GOPATH": "go",
    "GOMODCACHE": "go/pkg/mod",
    "GOCACHE": "go-build",
    "GRADLE_USER_HOME": "gradle",
    "NUGET_PACKAGES": "nuget",
    "CCACHE_DIR": "ccache",
}


def of_user(env: Mapping[str, str]) -> Path | None:
    """None for a user who has no home to write in, as in some containers."""
    folder = Path(env.get("XDG_CACHE_HOME") or Path(env.get("HOME") or Path.home()) / ".cache")
    return (
        folder if os.access(folder if os.path.lexists(folder) else folder.parent, os.W_OK) else None
    )


def variables(cache: Path, env: Mapping[str, str]) -> dict[str, str]:
    result = {name: str(cache / folder) for name, folder in _FOLDERS.items()}
    if " " not in str(cache):  # Maven splits its arguments at spaces
        result["MAVEN_ARGS"] = (
            f"{env.get('MAVEN_ARGS', '')} -Dmaven.repo.local={cache}/maven".strip()
        )
    # These are installed, not cached: the agent could not fetch them again.
    if (users := of_user(env)) and (browsers := users / "ms-playwright").is_dir():
        result["PLAYWRIGHT_BROWSERS_PATH"] = env.get("PLAYWRIGHT_BROWSERS_PATH", str(browsers))
    return result
