"""What `lastword doctor` says about Codex."""

import re
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress

from ...types.check_result import Finding
from ...utils.errors import LastwordError
from . import methods, preflight, projects, schema
from .sandbox import CodexSandbox
from .schema import Json
from .server import AppServer

_RULE = re.compile(r"^prefix_rule\((.*?)\)\s*$", re.MULTILINE | re.DOTALL)
_PATTERN = re.compile(r"pattern\s*=\s*\[(.*?)\]\s*(,\s*\w+\s*=|,?\s*$)", re.DOTALL)
_NOT_ALLOWED = re.compile(r"""decision\s*=\s*["'](prompt|forbidden)""")


async def examine(sandbox: CodexSandbox) -> AsyncIterator[Finding]:
    try:
        async with AppServer.start(sandbox) as server:
            findings = [await _login(server, sandbox), await _sandbox(server, sandbox)]
            findings += _trust(server.config, sandbox)
            findings += _rules(sandbox)
            findings += _hooks(
                await server.rpc.call(methods.HOOKS_LIST, {"cwds": ["/"]}), server.config
            )
    except LastwordError as error:
        findings = [Finding("codex", "fail", str(error))]
        for name in ("login", "sandbox"):
            findings.append(Finding(name, "skipped", "Not checked until Codex starts."))
    for each in findings:
        yield each


async def _login(server: AppServer, sandbox: CodexSandbox) -> Finding:
    try:
        return Finding("login", "ok", preflight.describe(await preflight.login(server, sandbox)))
    except LastwordError as error:
        return Finding("login", "fail", str(error))


async def _sandbox(server: AppServer, sandbox: CodexSandbox) -> Finding:
    if sandbox.policy.mode == "off":
        text = (
            "It is off, so commands can read the bot's token and Codex's login.\n"
            "Remove agent.sandbox to turn it on."
        )
        return Finding("sandbox", "warn", text)
    try:
        await preflight.sandbox_starts(server, sandbox)
    except LastwordError as error:
        return Finding("sandbox", "fail", str(error))
    return Finding("sandbox", "ok", "A command ran in it.")


def _trust(config: Json, sandbox: CodexSandbox) -> Iterator[Finding]:
    entries = (projects.trusted_as(config, each) for each in sandbox.policy.workspaces)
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
    for file in sorted(sandbox.codex_home.glob("rules/*.rules")):
        with suppress(OSError):
            rules = _RULE.findall(file.read_text("utf-8", "replace"))
            patterns = (_PATTERN.search(each) for each in rules if not _NOT_ALLOWED.search(each))
            if allowed := [" ".join(re.sub("[\"',]", " ", p[1]).split()) for p in patterns if p]:
                text = (
                    f"{file} lets these through with no approval: {'; '.join(allowed)}.\n"
                    "They get the network, or any folder, if the agent asks for it. Remove the "
                    "rules that you do not want every allowed person to have."
                )
                yield Finding("rules", "warn", text)


def _hooks(listing: schema.HooksListResponse, config: Json) -> Iterator[Finding]:
    if config.get("notify") or any(entry["hooks"] for entry in listing["data"]):
        text = (
            "Codex has hooks or a notify program of yours, and runs them outside the sandbox.\n"
            "See that none runs anything from a workspace, as `make` or `npm test` would."
        )
        yield Finding("hooks", "warn", text)
