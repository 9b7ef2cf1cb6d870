"""Decides which parts of the user's bot an eval may use, and replaces the rest."""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..bot import Bot
from ..config.settings import Settings
from ..decorators import as_tool
from ..registry import Extensions
from ..runtime.types.extensions import BotTool, Context, ToolOutput
from ..runtime.utils.errors import LastwordError
from ..runtime.utils.home import Home
from .scenario import FixedTool, Scenario

# Only these settings are copied, so a setting that is added later cannot open anything to an eval.
_COPIED: dict[str, Any] = {
    "agent": {
        "name",
        "profile",
        "instructions",
        "delivery",
        "omitted_final",
        "stall_timeout_s",
        "prompts",
        "timezone",
    },
    "agents": True,
    "codex": {"tools"},
    "relay": True,
}
_APPROVAL_TIMEOUT_S = 0.1  # Nobody is there to approve, so each request expires.
_NO_RESULT = FixedTool(result="This tool is not available now. It did nothing.")


@dataclass(frozen=True)
class Subject:
    """The bot and model under evaluation.

    `home` is the real bot's, which holds its token and its chats, and so stays hidden.
    `real` names the tools and instruction functions that the user allows to run.
    """

    settings: Settings
    extensions: Extensions
    home: Home
    env: Mapping[str, str]
    model: str | None = None
    real: frozenset[str] = frozenset()

    def check(self, scenarios: Sequence[Scenario]) -> None:
        """Raise `LastwordError` for a tool that cannot be offered, before any token is spent."""
        known = {*self.extensions.tools, *(each.name for each in self.extensions.instructions)}
        for name in sorted(self.real - known):
            raise LastwordError(f"--call {name}: the bot has no such function. Is --app right?")
        for scenario in scenarios:
            for name, fixed in scenario.tools.items():
                if fixed.description:
                    _define(name, fixed)
                elif name not in self.extensions.tools:
                    raise LastwordError(
                        f"The scenario {scenario.name} gives a result for {name}, and the bot has "
                        "no such tool. Give --app, or give the tool a description."
                    )

    def sections(self, scenario: Scenario) -> dict[str, Any]:
        """Return the settings that a scenario's bot takes from the user's."""
        sections = self.settings.model_dump(include=_COPIED, mode="json")
        instructions = filter(None, (self.settings.agent.instructions, scenario.instructions))
        sections["agent"] |= {
            "instructions": "\n\n".join(instructions),
            "approval_timeout_s": _APPROVAL_TIMEOUT_S,
            "sandbox": "read-only" if self.settings.agent.sandbox == "read-only" else "workspace",
        }
        sections["codex"]["mcp_servers"] = False
        return sections

    def bot(self, scenario: Scenario, during_call: Callable[[], Awaitable[None]]) -> Bot:
        """Return a bot whose tools return fixed results, after they await `during_call`."""
        defined = {
            name: _define(name, fixed)
            for name, fixed in scenario.tools.items()
            if fixed.description
        }
        tools = {
            name: tool
            if name in self.real and name not in scenario.tools
            else _with_result(tool, scenario.tools.get(name, _NO_RESULT).result, during_call)
            for name, tool in (self.extensions.tools | defined).items()
        }
        bot = Bot()
        bot.extensions = Extensions(
            tools=tools,
            instructions=[each for each in self.extensions.instructions if each.name in self.real],
            agents=self.extensions.agents,
            hidden=(self.home.path,),
        )
        return bot


def _define(name: str, fixed: FixedTool) -> BotTool:
    """Return a tool with the description and string parameters that a scenario gives it."""

    def function(**arguments: str) -> str:
        return fixed.result

    keyword = inspect.Parameter.KEYWORD_ONLY
    try:
        signature = inspect.Signature([inspect.Parameter(key, keyword) for key in fixed.parameters])
    except ValueError as error:
        raise LastwordError(f"The tool {name} cannot be defined: {error}.") from None
    function.__doc__ = fixed.description
    function.__annotations__ = dict.fromkeys(fixed.parameters, str)
    vars(function)["__signature__"] = signature
    return as_tool(function, name, approval=False, timeout_s=60, role="member", repeatable=True)


def _with_result(tool: BotTool, result: str, during_call: Callable[[], Awaitable[None]]) -> BotTool:
    async def call(context: Context, arguments: dict[str, Any]) -> ToolOutput:
        await during_call()
        return ToolOutput(result)

    return replace(tool, call=call, approval=False, cancellable=True, timeout_s=60)
