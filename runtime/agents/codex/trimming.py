"""Leaves out the parts of Codex's prompt and tools for which a chat has no use.

Every request repeats them, so they cost tokens. This applies only where tools are namespaced: the
prompt for plain tools was tuned on a real model as it is.
"""

from .schema import Json


def thread_config(config: Json) -> Json:
    """Return the overrides for a thread of the coding profile, given Codex's own `config`."""
    features = config.get("features") or {}
    excluded = (features.get("code_mode") or {}).get("excluded_tool_namespaces") or ()
    overrides: Json = {
        # Lastword never changes Codex's mode. A plan has its own note and sandbox.
        "include_collaboration_mode_instructions": False,
        # The input has the time, in the bot's time zone, and `schedule` is the way to wait.
        "include_environment_context_time": False,
        "features.sleep_tool": False,
        "features.code_mode.excluded_tool_namespaces": [*excluded, "clock"],
    }
    if features.get("multi_agent_v2") is None:
        # This is a list of models for sub-agents. Without it, they use the conversation's model.
        overrides["features.multi_agent_v2.expose_spawn_agent_model_overrides"] = False
    return overrides
