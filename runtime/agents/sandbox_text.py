"""Builds the sandbox's paragraphs in an agent's instructions, and its start-up error message."""

from ..prompting.templates import PromptTemplates
from ..utils import platform
from ..utils.text import one_line_error
from ..workspace.isolation.network import is_isolated
from ..workspace.policy import Policy

OR_TURN_IT_OFF = 'Or, on a machine that holds nothing else of value, set agent.sandbox = "off".'
NOT_NEEDED = "The assistant profile runs no commands, so it needs no sandbox."


def with_sandbox(instructions: str, policy: Policy, templates: PromptTemplates) -> str:
    """Return an agent's instructions, with the paragraphs that describe this policy."""
    if policy.mode == "off":
        return f"{templates('sandbox.off')}\n\n{instructions}"
    network = "open" if policy.network else "by_host" if is_isolated(policy) else "on_request"
    before = (templates("sandbox.reading"), templates(f"sandbox.network_{network}"))
    return "\n\n".join([*before, instructions, templates("sandbox.credentials")])


def cannot_start(agent: str, cause: str) -> str:
    """Return the error for an agent whose sandbox does not start, with the ways to fix that."""
    return (
        f"{agent}'s sandbox cannot start here: {one_line_error(cause).rstrip('.')}. "
        f"{platform.sandbox_fix()} {OR_TURN_IT_OFF}"
    )
