"""Puts Codex's approvals, questions and MCP elicitations to a person, and words the answer."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol, cast

from ...types.agent import Question
from ...types.approval import Approval, Verdict
from ...utils.secrets import scrub_json
from ...utils.text import escape_markdown
from ...workspace.isolation.network import is_isolated
from . import approvals, methods, schema
from .schema import Json
from .server import AppServer
from .thread_params import ThreadParams

_SKIP = "Skip"


class Approver(Protocol):
    async def approve(self, approval: Approval) -> Verdict: ...

    async def ask(self, question: Question) -> str | None:
        """None if nobody answers."""


async def decide(
    request: methods.Message,
    under_way: Mapping[str, schema.ThreadItem],
    person: Approver,
    server: AppServer,
) -> Json | None:
    """None for a request that Lastword does not know.

    Codex is never told to remember an approval: Lastword does, so that it outlives a restart.
    """
    if not (thread := server.threads.get(request.thread)):
        return None
    terms, request = thread.terms, replace(request, params=scrub_json(request.params))
    match request:
        case methods.CommandApproval():
            approval = approvals.command(request.params, terms)
            hosts = approvals.hosts(request.params, terms)
            if allowed := await _allowed(person, approval, terms):
                terms.hosts.allow(hosts)
                if is_isolated(terms.policy) and approvals.reaches_outside(request.params, terms):
                    terms.scripts.widen(request.params["itemId"])
            return {"decision": _word(allowed)}
        case methods.FileChangeApproval():
            item = under_way.get(request.params["itemId"])
            changes = scrub_json(item["changes"]) if item and item["type"] == "fileChange" else []
            approval = approvals.file_change(request.params, changes)
            allowed = bool(changes) and await _allowed(person, approval, terms)
            return {"decision": _word(allowed)}
        case methods.PermissionsApproval():
            asked = request.params["permissions"].items()
            wanted = cast(schema.PermissionProfile, {key: value for key, value in asked if value})
            approval = approvals.permissions(wanted, request.params.get("reason"), terms)
            return {
                "permissions": wanted if await _allowed(person, approval, terms) else {},
                "scope": "turn",
            }
        case methods.UserInput():
            return {"answers": await _answers(request.params["questions"], person)}
        case methods.Elicitation():
            content = await _elicit(request.params, person, terms)
            return {"action": _word(content is not None), "content": content}
    return None


async def _allowed(person: Approver, approval: Approval, terms: ThreadParams) -> bool:
    verdict = await person.approve(approval)
    if verdict is Verdict.GRANTED:
        terms.granted.add(approval.grant.key)
    return verdict is not Verdict.DENIED


def _word(allowed: bool) -> str:
    return "accept" if allowed else "decline"


async def _answers(questions: Sequence[schema.UserInputQuestion], person: Approver) -> Json:
    answers = {}
    for each in questions:
        if each.get("isSecret"):
            continue  # what is typed in a chat is stored, and is no secret
        options = each.get("options") or ()
        notes = (f"- {o['label']}: {o['description']}" for o in options if o.get("description"))
        text = "\n".join([each["question"], "", *notes]).strip()
        labels = tuple(option["label"] for option in options)
        answer = await person.ask(Question(text, labels, each.get("isOther") or not labels))
        if answer is None:
            break
        answers[each["id"]] = {"answers": [answer]}
    return answers


async def _elicit(
    params: schema.ElicitationParams, person: Approver, terms: ThreadParams
) -> Json | None:
    """The form's content, or None to decline."""
    server, schema = params["serverName"], params.get("requestedSchema") or {}
    if params["mode"] not in ("form", "url"):
        return None
    if not (fields := schema.get("properties")):
        arguments = (params.get("_meta") or {}).get("tool_params")
        details = [
            ("Request", params["message"]),
            ("Link", params.get("url")),
            ("Arguments", arguments and json.dumps(arguments, indent=1, ensure_ascii=False)),
        ]
        label = f"{server}: {params['message']}"
        approval = approvals.plain(f"The MCP server {server} asks", details, details, label)
        return {} if await _allowed(person, approval, terms) else None
    content = {}
    for name, field in fields.items():
        label = " ".join(filter(None, [field.get("title") or name, field.get("description")]))
        text = escape_markdown(f"{server} asks: {params['message']}\n\n{label}")
        choices, optional = _choices(field), name not in (schema.get("required") or ())
        question = Question(text, (*choices, _SKIP if optional else "Decline"), not choices)
        while (answer := await person.ask(question)) not in (None, question.options[-1]):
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
    if field["type"] == "boolean":
        return {"Yes": True, "No": False}
    among = field.get("items") or field
    titled = among.get("oneOf") or among.get("anyOf") or ()
    return {each["title"]: each["const"] for each in titled} or {
        each: each for each in among.get("enum") or ()
    }


def _value(field: Json, choices: dict[str, Any], answer: str) -> Any:
    match field["type"]:
        case "integer":
            return int(answer)
        case "number":
            return json.loads(json.dumps(float(answer), allow_nan=False))
        case "array":
            return [choices.get(answer, answer)]
    return choices.get(answer, answer)
