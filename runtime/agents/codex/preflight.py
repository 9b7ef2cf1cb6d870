"""What must hold before Codex can do any work. Each check raises `LastwordError` with the fix."""

from contextlib import suppress

from ...utils import platform
from ...utils.errors import LastwordError
from ...utils.text import one_line_error
from . import methods, schema
from .rpc import RpcError
from .sandbox import CodexSandbox
from .server import AppServer


class NotLoggedIn(LastwordError):
    def __init__(self) -> None:
        super().__init__("Codex is not logged in. Run `lastword login`.")


async def login(server: AppServer, sandbox: CodexSandbox) -> schema.GetAccountResponse | None:
    """The account, if it can be read."""
    providers = server.config.get("model_providers") or {}
    variable = (providers.get(server.config.get("model_provider")) or {}).get("env_key")
    if variable and not sandbox.env.get(variable):
        raise LastwordError(f"Codex's provider takes its key from {variable}. Set that variable.")
    with suppress(RpcError):  # it asks the backend about a ChatGPT login, and that may be down
        account = await server.rpc.call(methods.ACCOUNT_READ, {})
        if account["requiresOpenaiAuth"] and not account["account"]:
            raise NotLoggedIn
        return account
    return None


def describe(account: schema.GetAccountResponse | None) -> str:
    if not account:
        return "Codex has a login, but cannot check it just now."
    if not (account["requiresOpenaiAuth"] and account["account"]):
        return "Codex's provider needs no OpenAI login."
    kind = account["account"]["type"]
    how = {"apiKey": "an API key", "chatgpt": "a ChatGPT plan"}.get(kind, kind)
    return f"Codex is logged in with {how}."


async def sandbox_starts(server: AppServer, sandbox: CodexSandbox) -> None:
    if sandbox.policy.mode == "off":
        return
    trial = {"command": ["/bin/sh", "-c", ":"], "cwd": "/", "sandboxPolicy": {"type": "readOnly"}}
    try:
        result = await server.rpc.call(methods.COMMAND_EXEC, trial)
        cause = result["exitCode"] and (result["stderr"] or f"exit code {result['exitCode']}")
    except RpcError as error:
        cause = str(error)
    if cause:
        raise LastwordError(
            f"Codex's sandbox cannot start here: {one_line_error(cause).rstrip('.')}. "
            f"{platform.sandbox_fix()} Or, on a machine that holds nothing else of value, "
            'set agent.sandbox = "off".'
        )
