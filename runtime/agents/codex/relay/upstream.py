"""Finds the URL of Codex's model provider, and builds the config that points Codex at the relay."""

from collections.abc import Mapping
from typing import Any

from yarl import URL

from ....utils.errors import LastwordError
from .. import schema

_API = "https://api.openai.com/v1"
_CHATGPT = "https://chatgpt.com"


def base_url(config: Mapping[str, Any], account: schema.GetAccountResponse | None) -> URL:
    """Return the URL to which Codex would send its model requests. Raises `LastwordError`."""
    name = _provider(config)
    if name == "openai":
        text = _openai(config, account)
    else:
        provider = (config.get("model_providers") or {}).get(name) or {}
        if provider.get("aws"):
            raise _unusable(f"requests to {name} are signed, and a rewrite breaks the signature")
        if not (text := provider.get("base_url", "")):
            raise _unusable(f"Codex's config has no model_providers.{name}.base_url")
    try:
        url = URL(text)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise _unusable(f"the base URL of the provider {name} is not an http or https address")
    return url


def overrides(config: Mapping[str, Any], url: URL) -> dict[str, Any]:
    """Return the thread config that sends model requests to `url`.

    The provider keeps its name and credentials, so the thread can later resume without the relay.
    """
    name = _provider(config)
    plain = {"features.enable_request_compression": False}
    if name == "openai":
        return {"openai_base_url": str(url), **plain}
    # The key is nested, because a provider's name may contain a dot.
    return {
        "model_providers": {name: {"base_url": str(url), "supports_websockets": False}},
        **plain,
    }


def _provider(config: Mapping[str, Any]) -> str:
    return config.get("model_provider") or "openai"


def _openai(config: Mapping[str, Any], account: schema.GetAccountResponse | None) -> str:
    if configured := config.get("openai_base_url"):
        return str(configured)
    if not (account and account["account"]):
        raise _unusable("Codex is not logged in, so its provider is not known")
    if account["account"]["type"] != "chatgpt":
        return _API
    routing = account.get("workspaceRouting") or {}
    if routing.get("accountRoutingOverride", "NO_CONSTRAINT") != "NO_CONSTRAINT":
        raise _unusable("this ChatGPT workspace keeps its requests in one region")
    return f"{routing.get('backendOrigin', _CHATGPT).rstrip('/')}/backend-api/codex"


def _unusable(reason: str) -> LastwordError:
    return LastwordError(f'The relay cannot be used: {reason}. Set relay.late_outputs = "off".')
