"""Checks Codex's login, sandbox and config, both at the bot's start and for `lastword doctor`."""

import re
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress

from ...types.check_result import Finding
from ...utils.errors import LastwordError
from .. import sandbox_text
from ..process import RpcError
from . import methods, project_config, schema
from .sandbox import CodexSandbox
from .schema import Json
from .server import AppServer

_RULE = re.compile(r"^prefix_rule\((.*?)\)\s*$", re.MULTILINE | re.DOTALL)
_PATTERN = re.compile(r"pattern\s*=\s*\[(.*?)\]\s*(,\s*\w+\s*=|,?\s*$)", re.DOTALL)
_NOT_ALLOWED = re.compile(r"""decision\s*=\s*["'](prompt|forbidden)""")


class NotLoggedIn(LastwordError):
    """Codex's provider needs an OpenAI login, and there is none."""

    def __init__(self) -> None:
        super().__init__("Codex is not logged in. Run `lastword login`.")


async def require_login(
    server: AppServer, sandbox: CodexSandbox
) -> schema.GetAccountResponse | None:
    """Return Codex's account, or None if it cannot be read just now.

    Raises `LastwordError`, with the fix, if Codex has no login or key.
    """
    providers = server.config.get("model_providers") or {}
    variable = (providers.get(server.config.get("model_provider")) or {}).get("env_key")
    if variable and not sandbox.env.get(variable):
        raise LastwordError(f"Codex's provider takes its key from {variable}. Set that variable.")
    # Codex asks OpenAI about a ChatGPT login, and that service may be down.
    with suppress(RpcError):
        account = await server.rpc.call(methods.ACCOUNT_READ, {})
        if account["requiresOpenaiAuth"] and not account["account"]:
            raise NotLoggedIn
        return account
    return None


def describe_login(account: schema.GetAccountResponse | None) -> str:
    """Return a sentence that says how Codex is logged in."""
    if not account:
        return "Codex has a login, but cannot check it just now."
    if not (account["requiresOpenaiAuth"] and account["account"]):
        return "Codex's provider needs no OpenAI login."
    kind = account["account"]["type"]
    how = {"apiKey": "an API key", "chatgpt": "a ChatGPT plan"}.get(kind, kind)
    return f"Codex is logged in with {how}."


async def require_sandbox(server: AppServer, sandbox: CodexSandbox) -> None:
    """Run a trivial command in Codex's sandbox, and raise `LastwordError` if that fails."""
    if sandbox.policy.mode == "off" or sandbox.policy.assistant:
        return
    test_command = {
        "command": ["/bin/sh", "-c", ":"],
        "cwd": "/",
        "sandboxPolicy": {"type": "readOnly"},
    }
    try:
        result = await server.rpc.call(methods.COMMAND_EXEC, test_command)
        cause = result["exitCode"] and (result["stderr"] or f"exit code {result['exitCode']}")
    except RpcError as error:
        cause = str(error)
    if cause:
        raise LastwordError(sandbox_text.cannot_start("Codex", cause))


async def examine(sandbox: CodexSandbox) -> AsyncIterator[Finding]:
    """Start Codex, and yield the result of each check of `lastword doctor`."""
    try:
        async with AppServer.start(sandbox) as server:
            findings = [await _login(server, sandbox), await _sandbox(server, sandbox)]
            if not sandbox.policy.assistant:
                findings += _trust(server.config, sandbox)
                findings += _rules(sandbox)
                hooks = await server.rpc.call(methods.HOOKS_LIST, {"cwds": ["/"]})
                findings += _hooks(hooks, server.config)
    except LastwordError as error:
        findings = [Finding("codex", "fail", str(error))]
        for name in ("login", "sandbox"):
            findings.append(Finding(name, "skipped", "Not checked until Codex starts."))
    for finding in findings:
        yield finding


async def _login(server: AppServer, sandbox: CodexSandbox) -> Finding:
    try:
        return Finding("login", "ok", describe_login(await require_login(server, sandbox)))
    except LastwordError as error:
        return Finding("login", "fail", str(error))


async def _sandbox(server: AppServer, sandbox: CodexSandbox) -> Finding:
    if sandbox.policy.assistant:
        return Finding("sandbox", "ok", sandbox_text.NOT_NEEDED)
    if sandbox.policy.mode == "off":
        text = (
            "It is off, so commands can read the bot's token and Codex's login.\n"
            "Remove agent.sandbox to turn it on."
        )
        return Finding("sandbox", "warn", text)
    try:
        await require_sandbox(server, sandbox)
    except LastwordError as error:
        return Finding("sandbox", "fail", str(error))
    return Finding("sandbox", "ok", "A test command ran in the sandbox.")


def _trust(config: Json, sandbox: CodexSandbox) -> Iterator[Finding]:
    """Warn if Codex's own config trusts one of the bot's workspaces."""
    entries = (
        project_config.trusted_as(config, workspace) for workspace in sandbox.policy.workspaces
    )
    if trusted := ", ".join(map(str, dict.fromkeys(filter(None, entries)))):
        effect = (
            "With codex.trust_projects, their .codex config runs programs outside the sandbox."
            if sandbox.options.trust_projects
            else "The bot ignores that, but your own Codex does not. Lastword 0.1.0 added these."
        )
        fix = (
            f"Unless you meant it, remove them from [projects] in {sandbox.codex_home}/config.toml."
        )
        yield Finding("trust", "warn", f"Codex trusts {trusted}.\n{effect}\n{fix}")


def _rules(sandbox: CodexSandbox) -> Iterator[Finding]:
    """Warn about saved Codex rules that let commands through without an approval."""
    for file in sorted(sandbox.codex_home.glob("rules/*.rules")):
        with suppress(OSError):
            rules = _RULE.findall(file.read_text("utf-8", "replace"))
            patterns = (_PATTERN.search(rule) for rule in rules if not _NOT_ALLOWED.search(rule))
            if allowed := [" ".join(re.sub("[\"',]", " ", p[1]).split()) for p in patterns if p]:
                text = (
                    f"{file} lets these through with no approval: {'; '.join(allowed)}.\n"
                    "They get the network, or any folder, if the agent asks for it. Remove the "
                    "rules that you do not want every allowed person to have."
                )
                yield Finding("rules", "warn", text)


def _hooks(listing: schema.HooksListResponse, config: Json) -> Iterator[Finding]:
    """Warn if the user has hooks or a notify program, which run outside the sandbox."""
    if config.get("notify") or any(entry["hooks"] for entry in listing["data"]):
        text = (
            "Codex has hooks or a notify program of yours, and runs them outside the sandbox.\n"
            "See that none runs anything from a workspace, as `make` or `npm test` would."
        )
        yield Finding("hooks", "warn", text)
