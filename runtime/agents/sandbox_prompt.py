"""What any agent's model is told about the sandbox."""

from ..prompting.templates import PromptTemplates
from ..workspace.isolation.network import is_isolated
from ..workspace.policy import Policy


def with_sandbox(instructions: str, policy: Policy, templates: PromptTemplates) -> str:
    """Return an agent's own instructions, between the paragraphs that hold for this policy."""
    if policy.mode == "off":
        return f"{templates('sandbox.off')}\n\n{instructions}"
    network = "open" if policy.network else "by_host" if is_isolated(policy) else "on_request"
    before = (templates("sandbox.reading"), templates(f"sandbox.network_{network}"))
    return "\n\n".join([*before, instructions, templates("sandbox.credentials")])
