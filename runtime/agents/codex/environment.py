"""The policy's environment, laid over the user's own `shell_environment_policy`."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

from ...utils import secrets
from ...workspace.policy import Policy
from . import credentials
from .schema import Json

_SECTION = "shell_environment_policy"


def overrides(policy: Policy, config: Json, env: Mapping[str, str], restored: Json) -> Json:
    """`restored` are variables that Codex itself has in another form than commands get."""
    own = config.get(_SECTION) or {}
    filters = own.get("filters") or {}
    excluded = [*(own.get("exclude") or ()), *(k for k, v in filters.items() if v == "exclude")]
    telling = (name for name, value in env.items() if secrets.holds_credential(name, value))
    withheld = [*credentials.variables(config), *telling, *policy.withheld]

    # Codex applies `set` after the exclusions, so ours must respect the user's itself.
    inherited = {"all": [*restored], "core": ["PATH"], "none": []}[own.get("inherit") or "all"]
    passed = {name: restored[name] for name in inherited if name not in withheld}
    passed |= {name: env[name] for name in policy.pass_env if name in env and name not in passed}
    values = policy.variables | {
        name: value
        for name, value in passed.items()
        if not any(fnmatchcase(name.upper(), each.upper()) for each in excluded)
    }
    values |= (own.get("set") or {}) | {"TMPDIR": str(policy.temp)}

    result: Json = {"ignore_default_excludes": False, "set": values}
    if filters:  # Codex takes one of the two forms, and drops the other
        known = {name.upper() for name in filters}
        more = {name.upper(): "exclude" for name in withheld if name.upper() not in known}
        result["filters"] = filters | more
    else:
        result["exclude"] = [*excluded, *withheld]
        if own.get("include_only"):
            result["include_only"] = own["include_only"]
    return {f"{_SECTION}.{key}": value for key, value in result.items()}
