"""Answers Codex's approval requests, questions and MCP elicitations by asking a person."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from ...types.agent import Question
from ...types.approval import Approval, Verdict
from ...utils.secrets import scrub_json
from ...utils.text import escape_markdown
from ...workspace.isolation.network import is_isolated
from ..cards import question_text
from ..run_context import Line
from . import approvals, methods, schema
from .schema import Json
from .server import AppServer
from .thread_params import ThreadParams

_SKIP = "Skip"


async def decide(
    request: methods.Message,
    active_items: Mapping[str, schema.ThreadItem],
    line: Line,
    server: AppServer,
) -> Json | None:
    """Ask a person about a request of Codex's, and return the result to send back.

    Return None for a request that Lastword does not know, and for any request in the assistant
    profile. Codex is never told to remember an approval: Lastword remembers it, so that it survives
    a restart.
    """
    if not (thread := server.threads.get(request.thread)) or thread.params.policy.assistant:
        return None
    params, request = thread.params, replace(request, params=scrub_json(request.params))
    match request:
        case methods.CommandApproval():
            approval = approvals.for_command(request.params, params)
            hosts = approvals.named_hosts(request.params, params)
            if allowed := await _allowed(line, approval, params):
                params.hosts.allow(hosts)
                if is_isolated(params.policy) and approvals.reaches_outside(request.params, params):
                    params.scripts.widen(request.params["itemId"])
            return {"decision": _decision(allowed)}
        case methods.FileChangeApproval():
            item = active_items.get(request.params["itemId"])
            changes = scrub_json(item["changes"]) if item and item["type"] == "fileChange" else []
            approval = approvals.for_file_change(request.params, changes)
            allowed = bool(changes) and await _allowed(line, approval, params)
            return {"decision": _decision(allowed)}
        case methods.PermissionsApproval():
            asked = request.params["permissions"].items()
            requested = cast(
                schema.PermissionProfile, {key: value for key, value in asked if value}
            )
            approval = approvals.for_permissions(requested, request.params.get("reason"), params)
            return {
                "permissions": requested if await _allowed(line, approval, params) else {},
                "scope": "turn",
            }
        case methods.UserInput():
            return {"answers": await _answers(request.params["questions"], line)}
        case methods.Elicitation():
            content = await _elicit(request.params, line, params)
            return {"action": _decision(content is not None), "content": content}
    return None


async def _allowed(line: Line, approval: Approval, params: ThreadParams) -> bool:
    verdict = await line.approve(approval)
    if verdict is Verdict.GRANTED:
        params.granted.add(approval.grant.key)
    return verdict is not Verdict.DENIED


def _decision(allowed: bool) -> str:
    return "accept" if allowed else "decline"


async def _answers(questions: Sequence[schema.UserInputQuestion], line: Line) -> Json:
    """Ask the model's questions one by one, until one goes unanswered."""
    answers = {}
    for question in questions:
        if question.get("isSecret"):
            continue  # What is typed in a chat is stored, so it would not stay secret.
        options = question.get("options") or ()
        text = question_text(question["question"], options)
        labels = tuple(option["label"] for option in options)
        answer = await line.ask(Question(text, labels, question.get("isOther") or not labels))
        if answer is None:
            break
        answers[question["id"]] = {"answers": [answer]}
    return answers


async def _elicit(
    request: schema.ElicitationParams, line: Line, params: ThreadParams
) -> Json | None:
    """Fill in an MCP server's form by asking for each field. Return None to decline."""
    server = request["serverName"]
    form = request.get("requestedSchema") or {}
    if request["mode"] not in ("form", "url"):
        return None
    if not (fields := form.get("properties")):
        arguments = (request.get("_meta") or {}).get("tool_params")
        details = [
            ("Request", request["message"]),
            ("Link", request.get("url")),
            ("Arguments", arguments and json.dumps(arguments, indent=1, ensure_ascii=False)),
        ]
        label = f"{server}: {request['message']}"
        approval = approvals.exact_match(f"The MCP server {server} asks", details, details, label)
        return {} if await _allowed(line, approval, params) else None
    content = {}
    for name, field in fields.items():
        label = " ".join(filter(None, [field.get("title") or name, field.get("description")]))
        text = escape_markdown(f"{server} asks: {request['message']}\n\n{label}")
        choices = _choices(field)
        optional = name not in (form.get("required") or ())
        question = Question(text, (*choices, _SKIP if optional else "Decline"), not choices)
        while (answer := await line.ask(question)) not in (None, question.options[-1]):
            try:
                content[name] = _value(field, choices, answer or "")
                break
            except ValueError:
                question = Question(f"{text}\n\nThat must be a number.", question.options)
        else:
            if answer != _SKIP:
                return None
    return content


def _choices(field: Json) -> dict[str, Any]:
    """Return the values that a form field allows, by button label. Free text has none."""
    if field["type"] == "boolean":
        return {"Yes": True, "No": False}
    item_schema = field.get("items") or field
    titled = item_schema.get("oneOf") or item_schema.get("anyOf") or ()
    return {option["title"]: option["const"] for option in titled} or {
        value: value for value in item_schema.get("enum") or ()
    }


def _value(field: Json, choices: dict[str, Any], answer: str) -> Any:
    """Convert an answer to a form field's type. Raises `ValueError`."""
    match field["type"]:
        case "integer":
            return int(answer)
        case "number":
            return json.loads(json.dumps(float(answer), allow_nan=False))
        case "array":
            return [choices.get(answer, answer)]
    return choices.get(answer, answer)
