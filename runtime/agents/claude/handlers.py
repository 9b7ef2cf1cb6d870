"""Answers Claude Code's control requests: hooks, permission prompts and MCP tool calls."""

import logging
from collections.abc import Sequence

from ...prompting.templates import PromptTemplates
from ...types.agent import ToolCall, Toolset
from ...utils import limits
from ...utils.errors import LastwordError
from ...utils.secrets import scrub_json
from ..process import Json, ProcessExited, RpcError
from . import tool_permissions, translate
from .run import ClaudeRun
from .tool_permissions import ToolDenied, ToolGuard

log = logging.getLogger(__name__)

PROMPT_HOOK, TOOL_HOOK = "UserPromptSubmit", "PreToolUse"
_HOOK_S = 2_000_000  # A hook may wait for a person.
HOOKS = {
    hook: [{"hookCallbackIds": [hook], "timeout": _HOOK_S}] for hook in (PROMPT_HOOK, TOOL_HOOK)
}
_AFTER_COMMAND = "AfterCommand"
HOOKS |= {
    event: [{"matcher": "Bash", "hookCallbackIds": [_AFTER_COMMAND], "timeout": _HOOK_S}]
    for event in ("PostToolUse", "PostToolUseFailure")
}

_QUESTION = "AskUserQuestion"
# Claude Code saves a longer result to a file that the model cannot read. It counts UTF-16 units.
_TOOL_META = {"anthropic/maxResultSizeChars": 3 * limits.TOOL_RESULT_CHARS}


class RequestHandler:
    """Answers the control requests of one Claude Code process."""

    def __init__(
        self, toolsets: Sequence[Toolset], guard: ToolGuard, templates: PromptTemplates
    ) -> None:
        self._toolsets = {toolset.namespace: toolset for toolset in toolsets}
        self._guard = guard
        self._templates = templates
        self._authorized: set[str] = set()

    def turn_ended(self) -> None:
        self._authorized.clear()
        self._guard.finished()

    async def answer(self, request: Json, run: ClaudeRun | None) -> Json:
        """Return the response to a control request.

        `run` is the run whose turn is under way. It is None in a turn that Claude Code began
        itself.
        """
        match request:
            case {"subtype": "mcp_message", "server_name": server, "message": rpc}:
                result = await self._serve(self._toolsets[server], rpc, run)
                return {"mcp_response": {"jsonrpc": "2.0", "id": rpc.get("id"), "result": result}}
            case {"subtype": "hook_callback", "callback_id": hook} if hook == _AFTER_COMMAND:
                # The command may have given up on a host while a person is still deciding.
                await self._guard.hosts_answered()
                return {}
            case {"subtype": "hook_callback", "input": call}:
                decision = await self._decide(call, run)
                return {"hookSpecificOutput": {"hookEventName": TOOL_HOOK, **decision}}
            case {"tool_name": "AskUserQuestion", "input": tool_input} if run and not run.is_over:
                return await self._ask(tool_input, run)
            case {"tool_use_id": id, "input": tool_input} if id in self._authorized:
                try:
                    self._guard.confirm(id)  # The hook has decided the rest.
                except ToolDenied as denial:
                    return {"behavior": "deny", "message": str(denial)}
                return {"behavior": "allow", "updatedInput": tool_input}
        return {"behavior": "deny", "message": self._templates("claude.not_allowed")}

    async def _decide(self, call: Json, run: ClaudeRun | None) -> Json:
        """Return the PreToolUse hook's decision on a tool call.

        Claude Code lets a tool run if its hook fails, so every exception here becomes a denial.
        """
        id, tool, tool_input = call["tool_use_id"], call["tool_name"], call["tool_input"]
        if tool.startswith("mcp__"):
            return {"permissionDecision": "allow"}  # `_call` checks these tools.
        try:
            if run and tool not in (_QUESTION, "Read"):
                await run.line.before_write(id)
            if not run or run.is_over:
                raise ToolDenied(self._templates("claude.over"))
            if tool == _QUESTION:
                return {}
            tool_input = await self._guard.authorize(id, tool, tool_input, run.line)
        except Exception as error:
            return {
                "permissionDecision": "deny",
                "permissionDecisionReason": self._denial_reason(error),
            }
        self._authorized.add(id)
        # With "ask", Claude Code comes back to us once it has resolved the path itself.
        decision = "ask" if tool in tool_permissions.FILE_TOOLS else "allow"
        return {"permissionDecision": decision, "updatedInput": tool_input}

    async def _ask(self, tool_input: Json, run: ClaudeRun) -> Json:
        """Put the model's questions to a person, and return the answers as the tool's input."""
        answers = {}
        for question in tool_input["questions"]:
            if (answer := await run.line.ask(translate.question(question))) is None:
                return {"behavior": "deny", "message": self._templates("claude.unanswered")}
            answers[question["question"]] = answer
        return {"behavior": "allow", "updatedInput": tool_input | {"answers": answers}}

    async def _serve(self, toolset: Toolset, rpc: Json, run: ClaudeRun | None) -> Json:
        """Answer an MCP request. Claude Code sees each toolset as an MCP server."""
        match rpc.get("method"):
            case "initialize":
                return {
                    "protocolVersion": rpc["params"]["protocolVersion"],
                    "capabilities": {"tools": {}},
                    "serverInfo": {"name": toolset.namespace, "version": "1"},
                    "instructions": toolset.description,
                }
            case "tools/list":
                tools = [
                    {
                        "name": tool.name,
                        "description": tool.description,
                        "inputSchema": dict(tool.schema),
                    }
                    for tool in toolset.tools
                ]
                return {"tools": [tool | {"_meta": _TOOL_META} for tool in tools]}
            case "tools/call":
                return await self._call(toolset.namespace, rpc["params"], run)
        return {}

    async def _call(self, namespace: str, params: Json, run: ClaudeRun | None) -> Json:
        """Carry out a call of `request_access`, or pass any other tool's call to the engine."""
        id = params["_meta"]["claudecode/toolUseId"]
        arguments = params.get("arguments") or {}
        if run and not run.is_over and namespace == tool_permissions.NAMESPACE:
            try:
                return translate.tool_result(
                    True, await self._guard.request_access(arguments, run.line)
                )
            except Exception as error:
                return translate.tool_result(False, self._denial_reason(error))
        if not run or id not in run.calls or namespace == tool_permissions.NAMESPACE:
            return translate.tool_result(False, self._templates("claude.not_yours"))
        reply = await run.call(ToolCall(id, namespace, params["name"], scrub_json(arguments)))
        if run.line.aborted:
            return translate.tool_result(False, self._templates("claude.over"), ends=True)
        return translate.tool_result(reply.ok, reply.text, reply.images, ends=reply.releases)

    def _denial_reason(self, error: Exception) -> str:
        """Return what the model is told about a denial, and log an unexpected error."""
        if isinstance(error, ToolDenied | LastwordError):
            return str(error)
        if not isinstance(error, ProcessExited):
            what = "Claude Code refused its sandbox" if isinstance(error, RpcError) else "A fault"
            log.error("%s, so a tool was denied.", what, exc_info=error)
        return self._templates("claude.not_allowed")
